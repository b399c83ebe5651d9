"""The exceptions that layerscope raises on purpose. The command line prints them as one line."""

from __future__ import annotations


class LayerscopeError(Exception):
    """The base of every error that names its own cause."""


class InputError(LayerscopeError):
    """A file is missing, empty, foreign or past a limit."""


class EmptyProfileError(InputError):
    """A profiler made the file, but recorded nothing in it."""


class ModelMismatchError(InputError):
    """A model file is not the one that a run used."""


class EncodeError(LayerscopeError, ValueError):
    """Our side asked to send something that the protocol cannot carry."""


class DecodeError(LayerscopeError):
    """The peer's bytes break the protocol. `offset` counts from the start of the stream."""

    def __init__(self, cause: str, offset: int) -> None:
        super().__init__(cause, offset)
        self.cause = cause
        self.offset = offset

    def __str__(self) -> str:
        return f"{self.cause} at byte {self.offset:,}"


class MissingExtraError(LayerscopeError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: in the checkout, run pip install '.[{extra}]'"
        )
