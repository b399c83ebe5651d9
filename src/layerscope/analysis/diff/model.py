"""The result of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from layerscope.analysis.diff.repeats import NetworkSide, RepeatedNetwork
from layerscope.analysis.diff.statistics import MEAN, MEDIAN, Difference
from layerscope.display import ShownInNotebooks
from layerscope.trace.model import Fallback, Problem, Role

# An interval that could hide a change of this many times the real size does not show that there is none.
_WIDEST_SAME = 5
REAL_CHANGE_OF_LAYER = 0.05
# A mean of this many times the undisturbed time is noisy.
_NOISY = 1.25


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
        if not self.interval_ns or not self.before_ns:
            return None
        low_ns, high_ns = self.interval_ns
        return low_ns / self.before_ns, high_ns / self.before_ns

    @property
    def is_clear(self) -> bool:
        """Whether the change is so far beyond the noise that at least half of it is certain."""
        return self.margin_ns is not None and abs(self.change_ns) >= 2 * self.margin_ns

    def verdict(self, real_ns: float, absorbed_ns: int = 0) -> Verdict:
        """A change is real from `real_ns`. A layer may grow by `absorbed_ns`, which was fused into it."""
        if self.margin_ns is None:
            return Verdict.UNSURE
        size_ns = max(self.change_ns - absorbed_ns, -self.change_ns, 0)
        if size_ns >= real_ns and size_ns > self.margin_ns:
            return Verdict.SLOWER if self.change_ns > 0 else Verdict.FASTER
        if size_ns >= real_ns or size_ns + self.margin_ns >= _WIDEST_SAME * real_ns:
            return Verdict.UNSURE
        return Verdict.SAME


def changes(found: Difference, has_enough: bool) -> list[Change]:
    columns = found.before.tolist(), found.after.tolist(), found.margin().tolist()
    return [
        Change(round(before), round(after), round(margin) if has_enough else None)
        for before, after, margin in zip(*columns, strict=True)
    ]


@dataclass(frozen=True)
class LayerChange:
    """`before_layer` and `after_layer` are rows of `Trace.layers`, in the first input that has the layer."""

    name: str
    verdict: Verdict
    time: Change
    explains: float | None = None  # its share of the change in the inference, where that change is real
    operator: str | None = None
    role: str = Role.COMPUTE
    before_name: str | None = None
    before_backend: str | None = None
    after_backend: str | None = None
    before_layer: int | None = None
    after_layer: int | None = None
    fell_back: bool = False
    note: str | None = None

    @property
    def is_negligible(self) -> bool:
        """Whether it did change, but is too small a part of the inference for that to matter."""
        return self.verdict == Verdict.SAME and abs(self.time.relative or 0) >= REAL_CHANGE_OF_LAYER

    @property
    def changed_backend(self) -> bool:
        return bool(self.before_backend and self.after_backend and self.before_backend != self.after_backend)


@dataclass(frozen=True)
class NetworkChange:
    """One group of a network's inferences. Most networks have only one, and then `group` is None."""

    name: str
    group: str | None
    verdict: Verdict
    statistic: str  # the one in `latency` that the verdict is about
    latency: Mapping[str, Change]
    before: NetworkSide | None
    after: NetworkSide | None
    notes: tuple[str, ...] = ()
    layer_statistic: str = MEDIAN
    layers: tuple[LayerChange, ...] = ()  # in the order in which they run
    layer_sets: tuple[LayerChange, ...] = ()  # by operator or by block, if that was asked for
    outside_layers: Change | None = None
    undisturbed: Change | None = None  # the time with no other load, from each layer's fastest executions
    pooled_mean: Change | None = None  # each inference counts once, where in `latency` each run does
    was_quiet: bool = False  # the system's counters show that no run waited for a CPU
    is_unprofiled: bool = False  # the latencies were measured with the profiler off
    input_growth: float = 1  # how many times as large the input is in AFTER
    has_other_groups: bool = False  # no group is on both sides, so all inferences are compared together

    @property
    def title(self) -> str:
        return f"{self.name}, {self.group}" if self.group else self.name

    @property
    def time(self) -> Change:
        return self.latency[self.statistic]

    @property
    def is_noisy(self) -> bool:
        """Whether BEFORE's inferences took much longer than they can, as they do on a busy machine."""
        mean_ns = self.latency[MEAN].before_ns or 0
        if self.undisturbed is None or self.was_quiet:
            return False
        return mean_ns > _NOISY * (self.undisturbed.before_ns or 0)


@dataclass(frozen=True)
class Comparison(ShownInNotebooks):
    before: tuple[str, ...]  # the source of each run
    after: tuple[str, ...]
    networks: tuple[NetworkChange, ...]
    new_fallbacks: tuple[Fallback, ...]  # warnings that only the later logs have
    problems: tuple[tuple[str, Problem], ...]  # each with its source
    by: str | None = None  # what the layers' sets are
    after_networks: Sequence[RepeatedNetwork] = field(default=(), repr=False, compare=False)  # for budgets
