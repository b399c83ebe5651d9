"""What the viewer shows: one trace, or two and their comparison."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import polars as pl

from layerscope.analysis.explanation import Explainer
from layerscope.analysis.lanes import placed_kernels
from layerscope.analysis.limits import GivenLimits
from layerscope.analysis.summary import NetworkSummary, Summary, summarise
from layerscope.reporters.viewer.timeline import Timeline, build_timeline, numbered
from layerscope.reporters.viewer.usual import NO_GROUP, UsualTimes, usual_times, work_of
from layerscope.trace.model import Trace

if TYPE_CHECKING:
    from layerscope.analysis.diff import Comparison


class InferenceState(StrEnum):
    STEADY = "steady"
    WARM_UP = "warm-up"
    DAMAGED = "damaged"
    FAILED = "failed"


class SideNetwork(NamedTuple):
    summary: NetworkSummary
    inferences: pl.DataFrame  # its rows of `Side.inferences`


class Side:
    """One trace, with what the views need of it."""

    def __init__(self, trace: Trace, warmup: int | None, limits: GivenLimits | None) -> None:
        self.trace, self._warmup, self._limits = trace, warmup, limits
        self.summary = summarise(trace, warmup, limits=limits)
        self.explainer = Explainer(self.summary)
        # Each inference, with its `number`, its `state`, and its `group`'s place among those of its network.
        self.inferences = _described_inferences(self.summary)
        parts = self.inferences.partition_by("network", as_dict=True)
        none = self.inferences.clear()
        self.networks = [
            SideNetwork(each, parts.get((each.network,), none)) for each in self.summary.networks
        ]
        self.group_names = [each.group.name for network in self.summary.networks for each in network.groups]
        self._of_group: dict[str, Self] = {}
        self._usual: dict[tuple[int, int, int | None], UsualTimes] = {}

    def of_group(self, name: str | None) -> Self:
        """The same trace, where each network that has a group of this name keeps only that group."""
        if name is None or name not in self.group_names:
            return self
        if name not in self._of_group:
            side = copy(self)
            side.summary = summarise(self.trace, self._warmup, group=name, limits=self._limits)
            side.explainer = Explainer(side.summary)
            side.networks = []
            for summary, (whole, inferences) in zip(side.summary.networks, self.networks, strict=True):
                names = [each.group.name for each in whole.groups]
                own = inferences.filter(group=names.index(name)) if name in names else inferences
                side.networks.append(SideNetwork(summary, own))
            self._of_group[name] = side
        return self._of_group[name]

    def usual_times(self, inference: int) -> UsualTimes:
        network, group = self.inferences.select("network", "group").row(inference)
        summary = self.networks[network].summary
        key = network, *work_of(summary, group, inference)
        if key not in self._usual:
            self._usual[key] = usual_times(summary, *key[1:])
        return self._usual[key]

    @cached_property
    def timeline(self) -> Timeline:
        """Built on first use, since the first picture does not need it."""
        return build_timeline(self.trace, {layer.layer: layer.label for layer in self.summary.all_layers})

    @cached_property
    def gpu_kernels(self) -> pl.DataFrame:
        return placed_kernels(self.trace).filter("on_gpu")

    @property
    def title(self) -> str:
        first, *more = dict.fromkeys(process.source for process in self.trace.processes)
        return f"{first} and {len(more):,} more" if more else first


def _without_folders(trace: Trace) -> Trace:
    """A page may be attached to a bug report, which should not tell where the files were."""
    processes = tuple(each._replace(source=PurePath(each.source).name) for each in trace.processes)
    return replace(trace, processes=processes)


def _described_inferences(summary: Summary) -> pl.DataFrame:
    inferences = summary.trace.inferences
    is_warm_up, group = np.zeros(inferences.height, bool), np.full(inferences.height, NO_GROUP, np.int32)
    for network in summary.networks:
        is_warm_up[network.samples.inferences[: network.samples.warmup]] = True
        for index, each in enumerate(network.groups):
            group[each.group.inferences] = index
    state = (
        pl.when(pl.Series(is_warm_up))
        .then(pl.lit(InferenceState.WARM_UP.value))
        .when("whole")
        .then(pl.lit(InferenceState.STEADY.value))
        .when("failed")
        .then(pl.lit(InferenceState.FAILED.value))
        .otherwise(pl.lit(InferenceState.DAMAGED.value))
    )
    return numbered(inferences).with_columns(state=state, group=group)


@dataclass(frozen=True)
class ViewerSubject:
    sides: tuple[Side, ...]
    comparison: "Comparison | None" = None

    @classmethod
    def of(
        cls, traces: Sequence[Trace], warmup: int | None = None, limits: GivenLimits | None = None
    ) -> Self:
        """Takes one trace, or one from before a change and one from after it."""
        traces = [_without_folders(trace) for trace in traces]
        sides = tuple(Side(trace, warmup, limits) for trace in traces)
        if len(traces) == 1:
            return cls(sides)
        from layerscope.analysis.diff import compare

        before, after = traces
        return cls(sides, compare(before, after, warmup=warmup))

    @cached_property
    def groups(self) -> list[str]:
        """The names of the groups of inferences that the user can choose. The page asks by position."""
        networks = (network for side in self.sides for network in side.summary.networks)
        names = (
            each.group.name for network in networks if len(network.groups) > 1 for each in network.groups
        )
        return list(dict.fromkeys(names))

    @property
    def title(self) -> str:
        return " → ".join(side.title for side in self.sides)
