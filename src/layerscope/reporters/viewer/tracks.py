"""Sorts a trace into the timeline's tracks, on one time axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.lanes import assign_lanes, placed_kernels
from layerscope.trace.model import ID, Trace

Times = NDArray[np.int64]
# Some backends stamp samples with no real time. A counter this far from all else does not stretch the axis.
_SAME_CLOCK_NS = 60 * 10**9
_KINDS = ("phase", "inference", "layer", "kernel", "gpu", "instant")  # from the top of a thread down


@dataclass(frozen=True, eq=False)
class SliceTrack:
    """Slices that do not overlap, so that both their starts and their ends are in order."""

    kind: str
    process: int
    thread: int | None
    starts: Times
    ends: Times
    rows: NDArray[np.intp]  # of `slices`
    slices: pl.DataFrame  # with `name` (a row of `Timeline.names`), `layer` and `inference`


@dataclass(frozen=True, eq=False)
class CounterTrack:
    process: int
    name: str
    units: str
    delta: bool
    times: Times
    values: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Timeline:
    """All times are on the axis: a process's own clock, less its entry in `origins`."""

    tracks: list[SliceTrack | CounterTrack]
    names: pl.Series
    origins: list[int]
    length_ns: int


def numbered(trace: Trace) -> pl.DataFrame:
    """The inferences, each with the number that people know it by: 1 for its network's first."""
    return trace.inferences.with_columns(number=pl.int_range(1, pl.len() + 1, dtype=ID).over("network"))


def build_timeline(trace: Trace) -> Timeline:
    slices, names = _slices(trace)
    origins, length_ns = _axis(trace, slices)
    by_place: list[SliceTrack] = []
    for kind, frame in slices.items():
        by_place += _slice_tracks(trace, kind, frame, origins)
    by_place.sort(key=lambda track: (-1 if track.thread is None else track.thread, _KINDS.index(track.kind)))
    tracks: list[SliceTrack | CounterTrack] = [*by_place, *_counter_tracks(trace, origins)]
    return Timeline(sorted(tracks, key=lambda track: track.process), names, origins, length_ns)


def _slices(trace: Trace) -> tuple[dict[str, pl.DataFrame], pl.Series]:
    """Gives every kind of slice the same columns. `owner` is its thread, or -1 less its process."""
    kernels = placed_kernels(trace)
    texts = pl.concat([kernels["name"], trace.phases["name"], trace.instants["name"]]).drop_nulls()
    texts = texts.unique(maintain_order=True)
    # A layer's number is also its name's.
    names = pl.concat([trace.layers["name"], pl.Series(["Inference", "Unattributed work"]), texts])
    inference_name, unknown_name = trace.layers.height, trace.layers.height + 1
    named = pl.col("name").cast(pl.Enum(texts)).to_physical().cast(pl.Int64) + unknown_name + 1
    of_network = pl.lit(trace.networks["process"]).gather(pl.col("network"))
    of_inference = pl.lit(trace.inferences.select(of_network).to_series()).gather(pl.col("inference"))

    def shaped(frame: pl.DataFrame, name: pl.Expr, process: pl.Expr, *extra: str) -> pl.DataFrame:
        absent = {"thread", "layer", "inference", "duration_ns"} - set(frame.columns)
        frame = frame.with_columns(pl.lit(None, pl.Int64).alias(column) for column in absent)
        owner = pl.col("thread").cast(pl.Int32)
        if frame["thread"].has_nulls():
            owner = owner.fill_null(-1 - process.cast(pl.Int32).fill_null(0))
        return frame.drop_nulls("start_ns").select(
            "start_ns",
            "layer",
            "inference",
            *extra,
            owner=owner,
            name=name.fill_null(unknown_name),
            duration_ns=pl.col("duration_ns").fill_null(0),
        )

    slices = {
        "phase": shaped(trace.phases, named, pl.col("process")),
        "inference": shaped(
            numbered(trace), pl.lit(inference_name), of_network, "network", "number", "whole"
        ),
        "layer": shaped(trace.spans, pl.col("layer"), of_inference),
        "kernel": shaped(kernels.filter(~pl.col("on_gpu")), named, of_inference),
        "gpu": shaped(kernels.filter("on_gpu"), named, of_inference),
        "instant": shaped(trace.instants.rename({"time_ns": "start_ns"}), named, pl.lit(0)),
    }
    return {kind: frame for kind, frame in slices.items() if frame.height}, names.fill_null("")


def _process_of(trace: Trace, owner: int) -> int:
    return int(trace.threads["process"][owner]) if owner >= 0 else -1 - owner


def _axis(trace: Trace, slices: dict[str, pl.DataFrame]) -> tuple[list[int], int]:
    """Processes that ran at the same time keep their distance. Each other one starts at zero."""
    extents: dict[int, tuple[int, int]] = {}
    ends = pl.col("start_ns") + pl.col("duration_ns")
    for frame in slices.values():
        for owner, start, end in frame.group_by("owner").agg(pl.min("start_ns"), end=ends.max()).iter_rows():
            known = extents.setdefault(process := _process_of(trace, owner), (start, end))
            extents[process] = min(known[0], start), max(known[1], end)
    sampled = trace.counters.group_by("process", "uid").agg(pl.min("time_ns"), end=pl.max("time_ns"))
    for process, _, start, end in sampled.sort("end", descending=True).iter_rows():
        known = extents.setdefault(process, (start, end))
        if start < known[1] + _SAME_CLOCK_NS and end > known[0] - _SAME_CLOCK_NS:
            extents[process] = min(known[0], start), max(known[1], end)

    origins, length_ns = [0] * len(trace.processes), 1
    origin = reach = None
    for process, (start, end) in sorted(extents.items(), key=lambda item: item[1]):
        if origin is None or reach is None or start > reach:
            origin, reach = start, end
        origins[process], reach = origin, max(reach, end)
        length_ns = max(length_ns, reach - origin)
    return origins, length_ns


def _slice_tracks(trace: Trace, kind: str, slices: pl.DataFrame, origins: list[int]) -> Iterator[SliceTrack]:
    owners, starts = slices["owner"].to_numpy(), slices["start_ns"].to_numpy()
    durations = np.maximum(slices["duration_ns"].to_numpy(), 0)
    lane, depth, order = assign_lanes(owners, starts, durations)
    keys: list[NDArray[Any]] = [owners]
    if lane.any() or depth.any():
        order = order[np.lexsort((depth[order], lane[order], owners[order]))]
        keys += [lane, depth]
    breaks = np.flatnonzero(np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])) + 1
    attributes = slices.drop("owner", "start_ns", "duration_ns")
    for rows in np.split(order, breaks):
        owner = int(owners[rows[0]])
        process = _process_of(trace, owner)
        on_axis = starts[rows] - origins[process]
        thread = owner if owner >= 0 else None
        yield SliceTrack(kind, process, thread, on_axis, on_axis + durations[rows], rows, attributes)


def _counter_tracks(trace: Trace, origins: list[int]) -> Iterator[CounterTrack]:
    for (process, _), samples in sorted(trace.counters.partition_by("process", "uid", as_dict=True).items()):
        samples = samples.sort("time_ns", maintain_order=True)
        name, units, delta = samples.select("name", "units", "delta").row(0)
        times = samples["time_ns"].to_numpy() - origins[process]
        yield CounterTrack(process, name or "", units or "", bool(delta), times, samples["value"].to_numpy())
