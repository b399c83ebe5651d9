"""What the viewer shows: one trace, or two and their comparison."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from layerscope.analysis.explanation import Explainer
from layerscope.analysis.limits import GivenLimits
from layerscope.analysis.summary import NetworkSummary, Summary, summarise
from layerscope.reporters.viewer.timeline import Timeline, build_timeline, numbered
from layerscope.reporters.viewer.usual import NO_GROUP, usual_times
from layerscope.text import listed
from layerscope.trace.model import Trace
from layerscope.trace.source import PathLike


class InferenceState(StrEnum):
    STEADY = "steady"
    WARM_UP = "warm-up"
    DAMAGED = "damaged"
    FAILED = "failed"


class Side:
    """One trace, with what the views need of it."""

    def __init__(self, trace: Trace, warmup: int | None, limits: GivenLimits | None) -> None:
        self.trace = trace
        self._summarise = cache(partial(summarise, trace, warmup, limits=limits))
        self.summary = self._summarise()
        self._explainer = cache(partial(Explainer, for_viewer=True))
        # Each inference, with its `number`, its `state`, and its `group`'s place among those of its network.
        self.inferences = _described_inferences(self.summary)
        self._of_network = self.inferences.partition_by("network", as_dict=True)
        self._group_names = {each.group.name for network in self.summary.networks for each in network.groups}
        self.usual_times = cache(usual_times)

    def summary_of(self, group: str | None) -> Summary:
        """The report in which each network that has a group of this name keeps only that group."""
        return self._summarise(group=group) if group in self._group_names else self.summary

    def explainer(self, group: str | None) -> Explainer:
        return self._explainer(self.summary_of(group))

    def inferences_of(self, network: NetworkSummary) -> pl.DataFrame:
        own = self._of_network.get((network.network,), self.inferences.clear())
        if network.only_group:
            return own.filter(pl.col("inference").is_in(network.samples.inferences))
        return own

    @cached_property
    def timeline(self) -> Timeline:
        """Built on first use, since the first picture does not need it."""
        return build_timeline(self.trace, {layer.layer: layer.label for layer in self.summary.all_layers})

    @property
    def title(self) -> str:
        return listed(list(dict.fromkeys(process.source for process in self.trace.processes)), 1)


def _without_folders(traces: Sequence[Trace], files: Iterable[PathLike]) -> Iterator[Trace]:
    """A page may be attached to a bug report, which should not tell where the files were."""
    sources = dict.fromkeys(process.source for trace in traces for process in trace.processes)
    # Files of one name must stay apart, both for the reader and for the analysis.
    names, uses = {}, Counter[str]()
    for source in sources:
        name = os.path.basename(source)
        uses[name] += 1
        names[source] = name if uses[name] == 1 else f"{name} ({uses[name]})"

    folders = {os.path.dirname(path) for path in (*sources, *files)} - {"", os.sep}
    longest_first = "|".join(re.escape(folder + os.sep) for folder in sorted(folders, key=len, reverse=True))
    any_folder = re.compile(rf"(?<!\S)(?:{longest_first})")
    for trace in traces:
        processes = tuple(each._replace(source=names[each.source]) for each in trace.processes)
        problems = tuple(each._replace(message=any_folder.sub("", each.message)) for each in trace.problems)
        yield replace(trace, processes=processes, problems=problems)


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


class ViewerSubject:
    """One trace, or one from before a change and one from after it.

    `files` are all that were read, since a problem may name one that gave no process.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        warmup: int | None = None,
        limits: GivenLimits | None = None,
        files: Iterable[PathLike] = (),
    ) -> None:
        self.sides = [Side(trace, warmup, limits) for trace in _without_folders(traces, files)]
        self.title = " → ".join(side.title for side in self.sides)
        # The names of the groups of inferences that the user can choose. The page asks by position.
        grouped = (each for side in self.sides for each in side.summary.networks if len(each.groups) > 1)
        self.groups = list(dict.fromkeys(each.group.name for network in grouped for each in network.groups))
        self.comparison = None
        if len(self.sides) == 2:
            from layerscope.analysis.diff import compare

            self.comparison = compare(self.sides[0].trace, self.sides[1].trace, warmup=warmup)
