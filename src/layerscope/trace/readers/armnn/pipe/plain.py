"""Entities and events outside Arm NN's model, such as a backend's own: plain spans and instants."""

import numpy as np
import polars as pl

from layerscope.trace.model import table
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints, Mask
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.link import END, NAME, START, THREAD, TYPE, is_finished
from layerscope.wire.labels import WellKnown
from layerscope.wire.records import RelationshipType

_UNNAMED = "<Unnamed>"


class PlainSpans:
    """An entity that starts and ends is a span. One that only starts, or any other event, is an instant."""

    def __init__(self, graph: Graph, is_run: Mask) -> None:
        self._graph = graph
        start, end = graph[START], graph[END]
        rows = np.flatnonzero(((start != NONE) | (end != NONE)) & ~is_run & ~graph.is_a(WellKnown.NETWORK))
        finished = is_finished(start[rows], end[rows])
        self._span_rows, halves = rows[finished], rows[~finished]
        self._instant_rows = halves[start[halves] != NONE]
        # An end with no start, and a start or an end whose event is missing, show that data was lost.
        self._is_tie = graph.other_links["type"].to_numpy() == RelationshipType.EXECUTION
        classes = graph.other_links["attribute"].to_numpy()[self._is_tie]
        lifelines = [graph.words[WellKnown.START_OF_LIFE], graph.words[WellKnown.END_OF_LIFE]]
        self.strays = len(halves) - len(self._instant_rows) + int(np.isin(classes, lifelines).sum())

    def thread_ids(self) -> Ints:
        threads, events = self._graph[THREAD], self._graph.other_events
        return np.concatenate(
            [threads[self._span_rows], threads[self._instant_rows], events["thread"].to_numpy()]
        )

    def add_spans(
        self, layers: pl.DataFrame, spans: pl.DataFrame, tids: Ints
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Each name gets a row in `layers`, with no network."""
        graph, rows = self._graph, self._span_rows
        if not len(rows):
            return layers, spans
        labels, index = np.unique(self._labels(rows), return_inverse=True)
        names = {"layer": layers.height + np.arange(len(labels)), "name": self._names(labels)}
        new_layers = table("layers", names)
        duration = graph[END][rows] - graph[START][rows]
        columns = {
            "layer": index + layers.height,
            "thread": np.searchsorted(tids, graph[THREAD][rows]),
            "start_ns": graph[START][rows],
            "duration_ns": duration,
            "cost_ns": duration,
        }
        return pl.concat([layers, new_layers]), pl.concat([spans, table("spans", columns)])

    def instants(self, tids: Ints) -> pl.DataFrame:
        """An instant is named after its entity, or else after its event class."""
        graph, rows = self._graph, self._instant_rows
        if not len(rows) and graph.other_events.is_empty():
            return table("instants")
        named = np.flatnonzero(graph[NAME] != NONE)
        names = pl.DataFrame({"head": graph.guid[named], "label": graph[NAME][named]})
        ties = graph.other_links.filter(self._is_tie).unique("tail", keep="first")
        events = graph.other_events.join(ties, left_on="guid", right_on="tail", how="left")
        events = events.join(names, on="head", how="left")
        of_class = events["attribute"].replace_strict(graph.class_names, default=NONE, return_dtype=pl.Int64)
        labels = np.concatenate([self._labels(rows), events["label"].fill_null(of_class).fill_null(NONE)])
        columns = {
            "thread": np.searchsorted(tids, np.concatenate([graph[THREAD][rows], events["thread"]])),
            "time_ns": np.concatenate([graph[START][rows], events["time_ns"]]),
            "name": self._names(labels),
        }
        return table("instants", columns).sort("time_ns", "thread", "name")

    def _labels(self, rows: Ints) -> Ints:
        name = self._graph[NAME][rows]
        return np.where(name == NONE, self._graph[TYPE][rows], name)

    def _names(self, labels: Ints) -> list[str]:
        return [_UNNAMED if text is None else text for text in self._graph.texts(labels)]
