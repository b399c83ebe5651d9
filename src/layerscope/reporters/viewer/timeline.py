"""Puts the tracks of a trace on one time axis, in arrays that are quick to search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.lanes import assign_lanes
from layerscope.analysis.statistics import Ints
from layerscope.analysis.tracks import CounterTrack, Owner, SliceKind, Tracks, counter_tracks, widen
from layerscope.trace.model import ID, Trace

# Some backends stamp samples with no real time. A counter this far from all else does not stretch the axis.
_SAME_CLOCK_NS = 60 * 10**9


@dataclass(frozen=True, eq=False)
class SliceTrack:
    """Slices that do not overlap, so that both their starts and their ends are in order."""

    kind: SliceKind
    process: int
    owner: Owner
    starts: Ints
    ends: Ints
    rows: NDArray[np.intp]  # of `slices`
    slices: pl.DataFrame  # with `name` (a row of `Timeline.names`), `layer` and `inference`


@dataclass(frozen=True, eq=False)
class Timeline:
    """All times are on the axis: a process's own clock, less its entry in `origins`."""

    tracks: list[SliceTrack | CounterTrack]
    names: pl.Series
    origins: list[int]
    length_ns: int
    gpu_kernels: pl.DataFrame  # as in `Tracks.slices`, and so on their own clocks


def numbered(inferences: pl.DataFrame) -> pl.DataFrame:
    """Adds the number that people know each inference by: 1 for its network's first."""
    return inferences.with_columns(number=pl.int_range(1, pl.len() + 1, dtype=ID).over("network"))


def build_timeline(trace: Trace, labels: Mapping[int, str] = {}) -> Timeline:
    """`labels` replace the names of these layers."""
    tracks, counters = Tracks(trace), counter_tracks(trace)
    origins, length_ns = _axis(tracks.extents(), counters, len(trace.processes))
    slices, names = _named(trace, tracks.slices, labels)
    placed: list[SliceTrack] = []
    for kind, frame in slices.items():
        placed += _slice_tracks(kind, frame, tracks.owners, origins)
    placed.sort(key=lambda track: -1 if track.owner.thread is None else track.owner.thread)
    moved = [each._replace(times=each.times - origins[each.process]) for each in counters]
    every: list[SliceTrack | CounterTrack] = [*placed, *moved]
    every.sort(key=lambda track: track.process)
    return Timeline(every, names, origins, length_ns, tracks.slices[SliceKind.GPU])


def _named(
    trace: Trace, slices: dict[SliceKind, pl.DataFrame], labels: Mapping[int, str]
) -> tuple[dict[SliceKind, pl.DataFrame], pl.Series]:
    """Lists all names once, and gives each slice the row of its own. A layer's is its row of `layers`."""
    texts = pl.concat(frame["name"] for frame in slices.values() if "name" in frame)
    texts = texts.drop_nulls().unique(maintain_order=True)
    layer_names = [labels.get(row, name) for row, name in enumerate(trace.layers["name"])]
    names = pl.concat([pl.Series([*layer_names, "Inference", "Unattributed work"]), texts])
    inference_name, unknown_name = trace.layers.height, trace.layers.height + 1
    named = {}
    for kind, frame in slices.items():
        if kind == SliceKind.INFERENCE:
            number = pl.lit(numbered(trace.inferences)["number"]).gather("inference")
            extra = [pl.lit(inference_name).alias("name"), number, pl.col("network", "whole", "failed")]
        elif kind == SliceKind.LAYER:
            extra = [pl.col("layer").fill_null(unknown_name).alias("name")]
        else:
            text = pl.col("name").cast(pl.Enum(texts)).to_physical().cast(pl.Int64)
            extra = [(text + unknown_name + 1).fill_null(unknown_name)]
        if frame.height:
            named[kind] = frame.select("owner", "start_ns", "duration_ns", "layer", "inference", *extra)
    return named, names.fill_null("")


def _axis(
    extents: dict[int, tuple[int, int]], counters: list[CounterTrack], processes: int
) -> tuple[list[int], int]:
    """Processes that ran at the same time keep their distance. Each other one starts at zero."""
    sampled = [(int(each.times[-1]), int(each.times[0]), each.process) for each in counters]
    for end, start, process in sorted(sampled, reverse=True):
        known_start, known_end = extents.get(process, (start, end))
        if start < known_end + _SAME_CLOCK_NS and end > known_start - _SAME_CLOCK_NS:
            widen(extents, process, start, end)

    origins, length_ns = [0] * processes, 1
    origin = reach = None
    for process, (start, end) in sorted(extents.items(), key=lambda item: item[1]):
        if origin is None or reach is None or start > reach:
            origin, reach = start, end
        origins[process], reach = origin, max(reach, end)
        length_ns = max(length_ns, reach - origin)
    return origins, length_ns


def _slice_tracks(
    kind: SliceKind, slices: pl.DataFrame, owners: list[Owner], origins: list[int]
) -> Iterator[SliceTrack]:
    """Makes one track for each owner, lane and depth."""
    owned_by, starts = slices["owner"].to_numpy(), slices["start_ns"].to_numpy()
    durations = np.maximum(slices["duration_ns"].fill_null(0).to_numpy(), 0)
    lane, depth, order = assign_lanes(owned_by, starts, durations)
    keys: list[NDArray[Any]] = [owned_by]
    if lane.any() or depth.any():
        order = order[np.lexsort((depth[order], lane[order], owned_by[order]))]
        keys += [lane, depth]
    breaks = np.flatnonzero(np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])) + 1
    attributes = slices.drop("owner", "start_ns", "duration_ns")
    for rows in np.split(order, breaks):
        owner = owners[owned_by[rows[0]]]
        on_axis = starts[rows] - origins[owner.process]
        yield SliceTrack(kind, owner.process, owner, on_axis, on_axis + durations[rows], rows, attributes)
