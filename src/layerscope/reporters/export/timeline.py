"""A Trace as tracks, slices and flows: what the Perfetto and Chrome formats have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.lanes import assign_lanes
from layerscope.analysis.tracks import CounterTrack, Owner, SliceKind, Tracks, counter_tracks, widen
from layerscope.reporters.export.flows import span_flows
from layerscope.text import printable
from layerscope.trace.model import Trace

INSTANT = -1  # as a duration
NO_INFERENCE = -1

_LAYER_ARGUMENTS = (
    *("layer", "network", "guid", "operator", "backend", "role"),
    *("input_shapes", "output_shapes", "data_type", "macs", "weight_bytes", "activation_bytes"),
)
# Each owner has these tracks. An inference shares one with its layers, so that it is drawn around them.
_TRACK_NAMES = (
    "{thread}",
    "{thread}: CPU kernels (estimated starts)",
    "{thread}: GPU kernels (estimated starts)",
    "phases",
    "notes",
)
_TRACK_OF_CATEGORY = {"inference": 0, "layer": 0, "instant": 0, "kernel": 1, "gpu": 2, "phase": 3, "note": 4}


class Track(NamedTuple):
    process: int
    name: str


class SliceLabel(NamedTuple):
    """What all the slices of one layer, kernel or the like share."""

    name: str
    category: str
    arguments: Mapping[str, str | int] = {}


@dataclass(frozen=True)
class ExportTimeline:
    processes: list[tuple[int, str]]  # a pid of its own, and a name
    tracks: list[Track]
    counter_tracks: list[CounterTrack]
    labels: list[SliceLabel]
    # track, label, inference, start_ns, duration_ns and depth. By track and start; none partly overlap.
    slices: pl.DataFrame
    flows: NDArray[np.int64]  # pairs of rows of `slices`

    def samples(self) -> pl.DataFrame:
        """All of `counter_tracks` in one table."""
        frames = [pl.DataFrame(schema={"time_ns": pl.Int64, "value": pl.Float64, "track": pl.Int32})]
        for track, counter in enumerate(self.counter_tracks):
            frame = pl.DataFrame({"time_ns": counter.times, "value": counter.values})
            frames.append(frame.with_columns(track=pl.lit(track, pl.Int32)))
        return pl.concat(frames, rechunk=True)


def build_timeline(trace: Trace, latest_ns: int) -> ExportTimeline:
    """Times outside 0 to `latest_ns`, which the format would lose, are moved to start at 0."""
    source, counters = Tracks(trace), counter_tracks(trace)
    extents = source.extents()
    for counter in counters:
        widen(extents, counter.process, int(counter.times[0]), int(counter.times[-1]))
    origins = _origins(extents, len(trace.processes), latest_ns)

    labels: list[SliceLabel] = []
    frames = {}
    for kind, frame in (*source.slices.items(), ("note", _notes(trace, extents, origins))):
        label, own_labels = _labels(trace, kind, frame)
        frames[kind] = frame.select(
            track=pl.col("owner") * len(_TRACK_NAMES) + _TRACK_OF_CATEGORY[kind],
            label=label.cast(pl.Int32) + len(labels),
            inference=pl.col("inference").cast(pl.Int64).fill_null(NO_INFERENCE),
            start_ns="start_ns",
            duration_ns=pl.col("duration_ns").clip(0).fill_null(INSTANT),
        )
        labels += own_labels
    first_span = frames[SliceKind.PHASE].height + frames[SliceKind.INFERENCE].height

    slices = pl.concat(frames.values(), rechunk=True)
    tracks = [_track(owner, name) for owner in source.owners for name in _TRACK_NAMES]
    start_ns, track = slices["start_ns"].to_numpy(), slices["track"].to_numpy()
    if any(origins):
        start_ns = start_ns - np.array([origins[each.process] for each in tracks])[track]
    lane, depth, order = assign_lanes(track, start_ns, np.maximum(slices["duration_ns"].to_numpy(), 0))
    tracks, track = _track_for_each_lane(tracks, track, lane)
    if lane.any():
        order = order[np.argsort(track[order], kind="stable")]
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    return ExportTimeline(
        processes=_processes(trace),
        tracks=tracks,
        counter_tracks=[each._replace(times=each.times - origins[each.process]) for each in counters],
        labels=labels,
        slices=slices.with_columns(track=track, start_ns=start_ns, depth=depth)[order],
        flows=position[first_span:][span_flows(trace, source.slices[SliceKind.LAYER])],
    )


def _track(owner: Owner, name: str) -> Track:
    if owner.thread is None:
        thread = "unknown thread"
    else:
        thread = "thread" if owner.tid is None else f"thread {owner.tid}"
    return Track(owner.process, name.format(thread=thread))


def _labels(trace: Trace, kind: str, slices: pl.DataFrame) -> tuple[pl.Expr, list[SliceLabel]]:
    """Returns the labels of one kind of slice, and the index of each slice's own."""
    if kind == SliceKind.INFERENCE:
        states = "", " (not whole)", " (failed)"
        labels = [
            SliceLabel(f"inference{state}: {name or f'network {network}'}", kind, {"network": network})
            for network, name in trace.networks.select("network", "name").iter_rows()
            for state in states
        ]
        state = pl.when("whole").then(0).when("failed").then(2).otherwise(1)
        return pl.col("network") * len(states) + state, labels
    if kind == SliceKind.LAYER:
        labels = [SliceLabel("unknown layer", kind)]
        for name, *values in trace.layers.select("name", *_LAYER_ARGUMENTS).iter_rows():
            arguments = {
                key: str(value) if key == "guid" or isinstance(value, list) else value
                for key, value in zip(_LAYER_ARGUMENTS, values, strict=True)
                if value is not None
            }
            labels.append(SliceLabel(name or "unnamed layer", kind, arguments))
        return (pl.col("layer") + 1).fill_null(0), labels
    category = SliceKind.KERNEL if kind == SliceKind.GPU else kind
    names = slices["name"].fill_null(str(category))
    return pl.lit(names.rank("dense") - 1), [SliceLabel(name, category) for name in names.unique().sort()]


def _origins(extents: dict[int, tuple[int, int]], processes: int, latest_ns: int) -> list[int]:
    """What to subtract from the times of each process. They keep their distance if the format has room."""
    origins = [0] * processes
    first = min((start for start, _ in extents.values()), default=0)
    last = max((end for _, end in extents.values()), default=0)
    if first < 0 or last > latest_ns:
        for process, (start, _) in extents.items():
            origins[process] = first if last - first <= latest_ns else start
    return origins


def _notes(trace: Trace, extents: dict[int, tuple[int, int]], origins: list[int]) -> pl.DataFrame:
    """Marks the problems, and any change of origin, at the start of each process."""
    notes = [(problem.process, f"problem: {problem.message}") for problem in trace.problems]
    notes += [(at, f"time 0 is {ns} ns on this process's clock") for at, ns in enumerate(origins) if ns]
    starts = {process: start for process, (start, _) in extents.items()}
    earliest = min((start - origins[process] for process, start in starts.items()), default=0)
    rows = [(trace.threads.height + at, printable(note), starts.get(at, earliest)) for at, note in notes]
    frame = pl.DataFrame(rows, {"owner": pl.Int32, "name": pl.String, "start_ns": pl.Int64}, orient="row")
    return frame.with_columns(inference=None, duration_ns=pl.lit(None, pl.Int64))


def _track_for_each_lane(
    tracks: list[Track], track: NDArray[np.int32], lane: NDArray[np.int32]
) -> tuple[list[Track], NDArray[np.int32]]:
    """Also drops the tracks that hold nothing."""
    lanes = np.minimum(np.bincount(track, minlength=len(tracks)), 1)
    extra = np.flatnonzero(lane)
    np.maximum.at(lanes, track[extra], lane[extra] + 1)
    split = [
        each._replace(name=f"{each.name}, lane {number + 1}") if number else each
        for each, needed in zip(tracks, lanes, strict=True)
        for number in range(needed)
    ]
    return split, (np.cumsum(lanes) - lanes).astype(np.int32)[track] + lane


def _processes(trace: Trace) -> list[tuple[int, str]]:
    """Viewers merge processes that have the same pid, as runs on different boards easily do."""
    real = {process.pid for process in trace.processes}
    spare = (pid for pid in count(1) if pid not in real)
    named: dict[int, str] = {}
    for process in trace.processes:
        pid = process.pid
        if pid is None or not 0 < pid < 2**31 or pid in named:
            pid = next(spare)
        source = PurePath(process.source).name
        named[pid] = printable(f"{process.name} ({source})" if process.name else source)
    return list(named.items())
