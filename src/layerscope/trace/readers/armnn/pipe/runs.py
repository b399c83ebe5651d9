"""The tables of inferences and spans."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.jit import kernel
from layerscope.trace.model import ID, table
from layerscope.trace.readers.armnn.pipe.decode import NONE, Ints
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream
from layerscope.trace.readers.armnn.pipe.graph import Graph, Rows
from layerscope.trace.readers.armnn.pipe.link import END, PARENT, RUNS, START, THREAD, TYPE, is_finished
from layerscope.wire.labels import WellKnown

Mask = NDArray[np.bool_]
_NEVER = np.iinfo(np.int64).max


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
    parents: Any, workloads: Any, starts: Any, durations: Any, inference_of: Any, layer_of: Any, counts: Any
) -> None:
    """Turns the spans' rows into ids, and fills the first four of `SpanCounts`."""
    for span in range(len(parents)):
        inference, layer = inference_of[parents[span]], layer_of[workloads[span]]
        parents[span], workloads[span] = inference, layer
        counts[inference, 0] += 1
        counts[inference, 1] += layer >= 0
        counts[inference, 2] = min(counts[inference, 2], starts[span])
        counts[inference, 3] = max(counts[inference, 3], starts[span] + durations[span])


class SpanCounts(NamedTuple):
    """What arrived of each inference's spans. The last row is for the spans with no inference."""

    spans: Ints
    with_layer: Ints
    first_start: Ints
    last_end: Ints
    unfinished: Ints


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

        # Executions that were split between chunks join the spans that were folded.
        executions = np.flatnonzero(is_execution)
        start, end = graph[START][executions], graph[END][executions]
        finished = is_finished(start, end)
        self._unfinished, late = executions[~finished], executions[finished]
        places = len(graph.mentioned) + np.arange(len(late))
        gathered.spans.extend([places, places + len(late), start[finished], (end - start)[finished]], 1)
        gathered.threads.extend([graph[THREAD][late], np.ones_like(late)], 1)
        rows = np.concatenate([graph.mentioned, graph[PARENT][late], graph[RUNS][late]], dtype=np.int32)

        self._parents, self._workloads, self._starts, self._durations = gathered.spans.take()
        self.tids, self._streaks = gathered.threads.take()
        parent_seen, self.run_counts = np.full(len(graph), NONE, np.int32), np.zeros(len(graph), np.int64)
        _count_runs.sized(len(self._parents))(
            self._parents, self._workloads, rows, parent_seen, self.run_counts
        )
        self.run_counts[NONE], parent_seen[NONE] = 0, NONE
        self.network_run: Rows = graph[RUNS][parent_seen].astype(np.int32)

    def tables(
        self, network_of: Rows, layer_of: Rows, tids: Ints
    ) -> tuple[pl.DataFrame, pl.DataFrame, SpanCounts]:
        """Returns the inferences, none of them yet whole, and the spans. `tids` are the sorted thread ids."""
        graph, rows = self._graph, self.inference_rows
        rows = rows[network_of[graph[RUNS][rows]] >= 0]
        start, end = graph[START][rows], graph[END][rows]
        rows = rows[np.lexsort((np.where(start == NONE, end, start), network_of[graph[RUNS][rows]]))]
        self.inference_rows, start, end = rows, graph[START][rows], graph[END][rows]
        inference_of = np.full(len(graph), NONE, np.int32)
        inference_of[rows] = np.arange(len(rows))

        counts = np.zeros((len(rows) + 1, 4), np.int64)
        counts[:, 2] = _NEVER
        assign = _assign.sized(len(self._parents))
        assign(self._parents, self._workloads, self._starts, self._durations, inference_of, layer_of, counts)
        threads = np.repeat(np.searchsorted(tids, self.tids).astype(np.int32), self._streaks)
        unfinished = np.bincount(
            inference_of[graph[PARENT][self._unfinished]] % len(counts), None, len(counts)
        )

        inferences = pl.DataFrame(
            [
                ids_or_null("network", network_of[graph[RUNS][rows]]),
                pl.Series("guid", graph.guid[rows].view(np.uint64)),
                null_where(pl.Series("thread", np.searchsorted(tids, graph[THREAD][rows])), start == NONE),
                null_where(pl.Series("start_ns", start), start == NONE),
                null_where(pl.Series("duration_ns", end - start), ~is_finished(start, end)),
            ]
        )
        durations = pl.Series("duration_ns", self._durations)
        spans = pl.DataFrame(
            [
                *map(
                    ids_or_null, ("inference", "layer", "thread"), (self._parents, self._workloads, threads)
                ),
                pl.Series("start_ns", self._starts),
                durations,
                durations.alias("cost_ns"),
            ]
        )
        found = SpanCounts._make((*counts.T, unfinished))
        return table("inferences", inferences), table("spans", spans), found


def null_where(series: pl.Series, mask: Mask) -> pl.Series:
    return series.scatter(np.flatnonzero(mask), None) if mask.any() else series


def ids_or_null(name: str, ids: Rows) -> pl.Series:
    series = pl.Series(name, ids.view(np.uint32), ID)
    return null_where(series, ids < 0) if len(ids) and ids.min() < 0 else series
