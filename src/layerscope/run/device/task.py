"""What a driver is asked to do, and what comes of it. Both travel as JSON."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Mapping, NamedTuple, Sequence

from layerscope.errors import LayerscopeError

DEFAULT_TIMEOUT = 120.0


class RunError(LayerscopeError):
    """A runtime refused the model or its inputs, crashed, or stopped responding."""


class MissingRuntimeError(RunError):
    """The device has no runtime that layerscope can drive. There is no message if it is not installed."""


def import_runtime(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise MissingRuntimeError from None
        raise MissingRuntimeError(f"{package} is installed, but cannot be imported ({error})") from None


class Task(NamedTuple):
    """One pass: a new process that loads a model and runs it many times. Paths are the device's own."""

    driver: str
    model: str = ""
    backend: str | None = None
    threads: int | None = None  # None leaves the choice to the runtime
    shapes: Mapping[str, Sequence[int]] = {}  # by the name of an input or of a dimension
    inputs: Sequence[tuple[str, str, Sequence[int], str]] = ()  # name, data type, shape, file of raw values
    profile: bool = False
    through_pipe: bool = False  # a collector receives the profile, so the driver does not save it
    # The pass ends after `runs` inferences, or after `seconds`, or else when the median is steady.
    runs: int | None = None
    seconds: float | None = None
    most_runs: int | None = None
    timeout: float = DEFAULT_TIMEOUT


class PassOutcome(NamedTuple):
    """Times are on the device's monotonic clock. The warm-up of a pass without a profile is left out."""

    version: str
    threads: int | None
    load: Sequence[int]  # start and duration
    runs: int
    starts_ns: Sequence[int]
    durations_ns: Sequence[int]
    end_ns: int  # of the last inference
    inputs: Sequence[tuple[str, str, Sequence[int]]] = ()  # name, data type, shape
    resized: bool = False  # the inputs' shapes are not those in the model file
    notes: Sequence[str] = ()
    machine: str = ""
    pid: int = 0
    # Only from the driver that measures the memory.
    bytes_moved: int = 0
    cache_bytes: int | None = None


class PassResult(NamedTuple):
    outcome: PassOutcome
    profile: bytes  # in the runtime's own format
    system: bytes  # the system's counters, in the pipe's format
