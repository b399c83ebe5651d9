"""Puts several traces side by side in one."""

from collections.abc import Sequence
from itertools import accumulate

import polars as pl

from layerscope.trace.model import SCHEMAS, Problem, Trace

_REFERS_TO = {
    "process": "processes",
    "network": "networks",
    "layer": "layers",
    "parent": "layers",
    "producer": "layers",
    "consumer": "layers",
    "thread": "threads",
    "inference": "inferences",
    "span": "spans",
    "track": "counter_tracks",
}


def combine(traces: Sequence[Trace]) -> Trace:
    """Renumbers the rows, so that each process keeps its own networks, layers and threads."""
    if len(traces) == 1:
        return traces[0]
    first_row = {
        name: list(accumulate((len(getattr(trace, name)) for trace in traces), initial=0))
        for name in set(_REFERS_TO.values())
    }

    def renumbered(frame: pl.DataFrame, index: int) -> pl.DataFrame:
        if frame.is_empty():
            return frame
        ids = (column for column in frame.columns if column in _REFERS_TO)
        return frame.with_columns(frame[column] + first_row[_REFERS_TO[column]][index] for column in ids)

    tables = {
        name: pl.concat([renumbered(getattr(trace, name), index) for index, trace in enumerate(traces)])
        for name in SCHEMAS
    }
    shifted = list(zip(traces, first_row["processes"], strict=False))
    return Trace(
        processes=tuple(process for trace in traces for process in trace.processes),
        fallbacks=tuple(f._replace(process=f.process + by) for trace, by in shifted for f in trace.fallbacks),
        problems=tuple(
            _moved(problem, first_row["processes"][index], first_row["networks"][index])
            for index, trace in enumerate(traces)
            for problem in trace.problems
        ),
        **tables,
    )


def _moved(problem: Problem, processes: int, networks: int) -> Problem:
    network = None if problem.network is None else problem.network + networks
    return problem._replace(process=problem.process + processes, network=network)
