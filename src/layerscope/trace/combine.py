"""Puts several traces side by side in one."""

from collections.abc import Sequence

import polars as pl

from layerscope.trace.model import SCHEMAS, Trace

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
    first_row = dict.fromkeys(_REFERS_TO.values(), 0)
    frames: dict[str, list[pl.DataFrame]] = {name: [] for name in SCHEMAS}
    fallbacks, problems = [], []
    for trace in traces:
        for name, frame in trace.tables.items():
            frames[name].append(_renumbered(frame, first_row))
        for fallback in trace.fallbacks:
            fallbacks.append(fallback._replace(process=fallback.process + first_row["processes"]))
        for problem in trace.problems:
            network = None if problem.network is None else problem.network + first_row["networks"]
            process = problem.process + first_row["processes"]
            problems.append(problem._replace(process=process, network=network))
        for name in first_row:
            first_row[name] += len(getattr(trace, name))
    processes = tuple(process for trace in traces for process in trace.processes)
    tables = {name: pl.concat(parts) for name, parts in frames.items()}
    return Trace(processes, **tables, fallbacks=tuple(fallbacks), problems=tuple(problems))


def _renumbered(frame: pl.DataFrame, first_row: dict[str, int]) -> pl.DataFrame:
    if frame.is_empty():
        return frame
    ids = (column for column in frame.columns if column in _REFERS_TO)
    return frame.with_columns(frame[column] + first_row[_REFERS_TO[column]] for column in ids)
