"""Finds a stream's inferences and spans, and builds their tables."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.jit import kernel
from layerscope.trace.model import Problem, ProblemKind, table
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints, Mask, Rows, look_up, null_where
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.link import END, PARENT, RUNS, START, THREAD, TYPE, is_finished
from layerscope.wire.labels import WellKnown

# What `_assign` finds out about the spans of each inference.
_SPANS, _WITH_LAYER, _FIRST_START, _LAST_END = range(4)


@kernel
def _count_runs(parents: Any, workloads: Any, rows: Any, parent_seen: Any, run_counts: Any) -> None:
    """Turns the spans' places in `rows` into rows, and notes each workload's runs and a parent."""
    for span in range(len(parents)):
        parent, workload = rows[parents[span]], rows[workloads[span]]
        parents[span], workloads[span] = parent, workload
        parent_seen[workload] = parent
        run_counts[workload] += 1


@kernel
def _assign(
    parents: Any, workloads: Any, starts: Any, durations: Any, inference_of: Any, layer_of: Any, found: Any
) -> None:
    """Turns the spans' rows into ids. The last row of `found` is for the spans with no inference."""
    for span in range(len(parents)):
        inference, layer = inference_of[parents[span]], layer_of[workloads[span]]
        parents[span], workloads[span] = inference, layer
        found[inference, _SPANS] += 1
        if layer != NONE:
            found[inference, _WITH_LAYER] += 1
        found[inference, _FIRST_START] = min(found[inference, _FIRST_START], starts[span])
        found[inference, _LAST_END] = max(found[inference, _LAST_END], starts[span] + durations[span])


class InferenceColumns(NamedTuple):
    """What arrived of each inference, by network and then by start. `wholeness` corrects the last four."""

    network: Rows
    guid: Ints
    tid: Ints
    spans: Ints
    with_layer: Ints  # spans whose layer is known
    first_start: Ints  # of its spans
    last_end: Ints
    start: Ints
    end: Ints
    timed: Mask
    whole: Mask
    excused: Mask  # it is not whole, but that is no sign of lost packets

    def to_table(self, tids: Ints) -> pl.DataFrame:
        """`tids` are the sorted thread ids of the stream."""
        columns = {
            "network": self.network.view(np.uint32),
            "guid": self.guid.view(np.uint64),
            "thread": null_where(np.searchsorted(tids, self.tid), self.start == NONE),
            "start_ns": null_where(self.start, self.start == NONE),
            "duration_ns": null_where(self.end - self.start, ~self.timed),
            "whole": self.whole,
        }
        return table("inferences", columns)


class Runs:
    """Finds a stream's inferences and executions.

    It works in two steps, because the structure needs to know what ran, and spans need their layers.
    """

    def __init__(self, gathered: GatheredStream, graph: Graph) -> None:
        self._graph = graph
        has_parent, has_target = graph[PARENT] != NONE, graph[RUNS] != NONE
        untyped = graph[TYPE] == NONE
        # Where the packet with an entity's type is lost, its relationships still tell what it is.
        of_network = graph.is_a(WellKnown.NETWORK)[graph[RUNS]]
        is_inference = graph.is_a(WellKnown.INFERENCE) | (untyped & of_network)
        is_execution = graph.is_a(WellKnown.WORKLOAD_EXECUTION) | (untyped & has_target & ~of_network)
        is_execution |= untyped & has_parent & is_inference[graph[PARENT]]
        self.is_run: Mask = is_inference | is_execution
        self.inference_rows = np.flatnonzero(is_inference)

        # Executions that have a name, or were split between chunks, join the spans that were folded.
        executions = np.flatnonzero(is_execution)
        start, end = graph[START][executions], graph[END][executions]
        finished = is_finished(start, end)
        self._unfinished, split = executions[~finished], executions[finished]
        self._split_guids = graph.guid[split]
        self._split_spans = gathered.spans.length + np.arange(len(split))
        places = len(graph.mentioned) + np.arange(len(split))
        gathered.spans.extend([places, places + len(split), start[finished], (end - start)[finished]], 1)
        gathered.threads.extend([graph[THREAD][split], np.ones_like(split)], 1)
        rows = np.concatenate([graph.mentioned, graph[PARENT][split], graph[RUNS][split]], dtype=np.int32)

        self._parents, self._workloads, self._starts, self._durations = gathered.spans.take()
        self._tids, self._streaks = gathered.threads.take()
        parent_seen, self.run_counts = np.full(len(graph), NONE, np.int32), np.zeros(len(graph), np.int64)
        count_runs = _count_runs.sized(len(self._parents))
        count_runs(self._parents, self._workloads, rows, parent_seen, self.run_counts)
        self.run_counts[NONE], parent_seen[NONE] = 0, NONE
        self.network_run: Rows = graph[RUNS][parent_seen].astype(np.int32)

    def spans_with(self, guids: Ints) -> Ints:
        """Returns the rows of those spans, or NONE. Only a span with a name is sure to keep its GUID."""
        return look_up(guids, self._split_guids, self._split_spans)

    def thread_ids(self) -> Ints:
        started = self.inference_rows[self._graph[START][self.inference_rows] != NONE]
        return np.concatenate([self._tids, self._graph[THREAD][started]])

    def assign(self, network_of: Rows, layer_of: Rows) -> list[Problem]:
        """Gives each span its inference and layer. Sets `inferences`, and counts `orphans` with none."""
        graph, rows = self._graph, self.inference_rows
        rows = rows[network_of[graph[RUNS][rows]] >= 0]
        network, start, end = network_of[graph[RUNS][rows]], graph[START][rows], graph[END][rows]
        order = np.lexsort((np.where(start == NONE, end, start), network))
        rows, network, start, end = rows[order], network[order], start[order], end[order]
        inference_of = np.full(len(graph), NONE, np.int32)
        inference_of[rows] = np.arange(len(rows))

        found = np.zeros((len(rows) + 1, 4), np.int64)
        found[:, _FIRST_START] = np.iinfo(np.int64).max
        assign = _assign.sized(len(self._parents))
        assign(self._parents, self._workloads, self._starts, self._durations, inference_of, layer_of, found)
        with_unfinished = inference_of[graph[PARENT][self._unfinished]]
        self.orphans = int(found[NONE, _SPANS] + np.count_nonzero(with_unfinished == NONE))

        timed, restated = is_finished(start, end), np.isin(rows, graph.restated_runs)
        whole = timed & ~restated
        whole[with_unfinished[with_unfinished != NONE]] = False
        identity = network, graph.guid[rows], graph[THREAD][rows]
        columns = *identity, *found[:-1].T, start, end, timed, whole, np.zeros_like(whole)
        self.inferences = InferenceColumns._make(columns)
        message = f"{restated.sum():,} inferences start or end twice, so their GUIDs were reused."
        return [Problem(ProblemKind.REUSED_GUID, message)] if restated.any() else []

    def span_table(self, tids: Ints) -> pl.DataFrame:
        """Call `assign` first."""
        columns = {
            "inference": null_where(self._parents.view(np.uint32), self._parents == NONE),
            "layer": null_where(self._workloads.view(np.uint32), self._workloads == NONE),
            "thread": np.repeat(np.searchsorted(tids, self._tids).astype(np.uint32), self._streaks),
            "start_ns": self._starts,
            "duration_ns": self._durations,
            "cost_ns": self._durations,
        }
        return table("spans", columns)
