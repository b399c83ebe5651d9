"""The result of a comparison."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from layerscope.display import ShownInNotebooks
from layerscope.trace.model import Fallback, Problem


class Verdict(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    UNSURE = "unsure"
    ADDED = "added"
    REMOVED = "removed"


class Change(NamedTuple):
    """A time on each side, or None where there is none. `margin_ns` is None with too few inferences."""

    before_ns: int | None
    after_ns: int | None
    margin_ns: int | None = None

    @property
    def change_ns(self) -> int:
        return (self.after_ns or 0) - (self.before_ns or 0)

    @property
    def interval_ns(self) -> tuple[int, int] | None:
        """The 95% confidence interval of `change_ns`."""
        if self.margin_ns is None:
            return None
        return max(self.change_ns - self.margin_ns, -(self.before_ns or 0)), self.change_ns + self.margin_ns

    @property
    def relative(self) -> float | None:
        """0.05 for 5% slower."""
        return self.change_ns / self.before_ns if self.before_ns and self.after_ns is not None else None

    @property
    def relative_interval(self) -> tuple[float, float] | None:
        interval = self.interval_ns
        return (
            (interval[0] / self.before_ns, interval[1] / self.before_ns)
            if interval and self.before_ns
            else None
        )


@dataclass(frozen=True)
class LayerChange:
    """`before_layer` and `after_layer` are rows of `Trace.layers`, in the first input that has the layer."""

    name: str
    verdict: Verdict
    time: Change
    explains: float | None  # its share of the change in the inference, where that change is real
    operator: str | None
    role: str
    before_name: str | None
    before_backend: str | None
    after_backend: str | None
    before_layer: int | None
    after_layer: int | None
    fell_back: bool = False
    note: str | None = None

    @property
    def changed_backend(self) -> bool:
        return bool(self.before_backend and self.after_backend and self.before_backend != self.after_backend)


class NetworkSide(NamedTuple):
    """What one side has of a network. `network` is a row of `Trace.networks`, in the first input with it."""

    network: int
    runs: int
    inferences: int  # whole, and after the warm-up
    has_all_layers: bool  # false where the input was cut short


@dataclass(frozen=True)
class NetworkChange:
    name: str
    verdict: Verdict
    time: Change  # of an undisturbed inference
    median: Change
    before: NetworkSide | None
    after: NetworkSide | None
    layers: tuple[LayerChange, ...] = ()  # in the order in which they run
    note: str | None = None

    @property
    def outside_layers(self) -> Change:
        """What the layers leave unexplained."""
        return Change(
            (self.time.before_ns or 0) - sum(layer.time.before_ns or 0 for layer in self.layers),
            (self.time.after_ns or 0) - sum(layer.time.after_ns or 0 for layer in self.layers),
        )


@dataclass(frozen=True)
class Comparison(ShownInNotebooks):
    before: tuple[str, ...]  # the source of each run
    after: tuple[str, ...]
    networks: tuple[NetworkChange, ...]
    new_fallbacks: tuple[Fallback, ...]  # warnings that only the later logs have
    problems: tuple[tuple[str, Problem], ...]  # each with its source
