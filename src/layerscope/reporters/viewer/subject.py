"""What the viewer shows: one trace, or two and their comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple, Self

import polars as pl

from layerscope.analysis.lanes import placed_kernels
from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.summary import summarise
from layerscope.reporters.viewer.timeline import Timeline, build_timeline, numbered
from layerscope.trace.model import Trace

if TYPE_CHECKING:
    from layerscope.analysis.diff import Comparison


class InferenceState(StrEnum):
    STEADY = "steady"
    WARM_UP = "warm-up"
    DAMAGED = "damaged"


class SideNetwork(NamedTuple):
    samples: NetworkSamples
    inferences: pl.DataFrame  # its rows of `Side.inferences`


class Side:
    """One trace, with what the views need of it."""

    def __init__(self, trace: Trace, warmup: int | None) -> None:
        self.trace = trace
        self.summary = summarise(trace, warmup)
        samples = [network.samples for network in self.summary.networks]
        warming = [int(inference) for each in samples for inference in each.inferences[: each.warmup]]
        self.inferences = numbered(trace.inferences).with_columns(
            state=pl.when(pl.col("inference").is_in(warming))
            .then(pl.lit(InferenceState.WARM_UP.value))
            .when("whole")
            .then(pl.lit(InferenceState.STEADY.value))
            .otherwise(pl.lit(InferenceState.DAMAGED.value))
        )
        parts = self.inferences.partition_by("network", as_dict=True)
        none = self.inferences.clear()
        self.networks = {
            each.network: SideNetwork(each, parts.get((each.network,), none)) for each in samples
        }

    @cached_property
    def timeline(self) -> Timeline:
        """Built on first use, since the first picture does not need it."""
        return build_timeline(self.trace)

    @cached_property
    def gpu_kernels(self) -> pl.DataFrame:
        return placed_kernels(self.trace).filter("on_gpu")

    @property
    def title(self) -> str:
        first, *more = dict.fromkeys(PurePath(process.source).name for process in self.trace.processes)
        return f"{first} and {len(more):,} more" if more else first


@dataclass(frozen=True)
class ViewerSubject:
    sides: tuple[Side, ...]
    comparison: "Comparison | None" = None

    @classmethod
    def of(cls, traces: Sequence[Trace], warmup: int | None = None) -> Self:
        """Takes one trace, or one from before a change and one from after it."""
        sides = tuple(Side(trace, warmup) for trace in traces)
        if len(traces) == 1:
            return cls(sides)
        from layerscope.analysis.diff import compare

        before, after = traces
        return cls(sides, compare(before, after, warmup=warmup))

    @property
    def title(self) -> str:
        return " → ".join(side.title for side in self.sides)
