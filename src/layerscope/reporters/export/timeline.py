"""A Trace as tracks, slices and flows: what the Perfetto and Chrome formats have in common."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.lanes import assign_lanes, placed_kernels
from layerscope.reporters.export.flows import span_flows
from layerscope.text import printable
from layerscope.trace.model import Trace

INSTANT = -1  # as a duration
NO_INFERENCE = -1

_LAYER_ARGUMENTS = (
    *("layer", "network", "guid", "operator", "backend", "role"),
    *("input_shapes", "output_shapes", "data_type", "macs"),
)


class Track(NamedTuple):
    process: int
    name: str
    units: str = ""


class Label(NamedTuple):
    """What all the slices of one layer, kernel or the like share."""

    name: str
    category: str
    arguments: Mapping[str, str | int] = {}


@dataclass(frozen=True)
class Timeline:
    processes: list[tuple[int, str]]  # a pid of its own, and a name
    tracks: list[Track]
    counter_tracks: list[Track]
    labels: list[Label]
    # track, label, inference, start_ns, duration_ns and depth. By track and start; none partly overlap.
    slices: pl.DataFrame
    flows: NDArray[np.int64]  # pairs of rows of `slices`
    samples: pl.DataFrame  # track (of `counter_tracks`), time_ns and value


def build_timeline(trace: Trace, latest_ns: int) -> Timeline:
    """Times outside 0 to `latest_ns`, which the format would lose, are moved to start at 0."""
    parts = _Parts(trace)
    parts.add_inferences()  # first, so that an inference encloses a span with the same times
    first_span = parts.height
    parts.add_spans()
    parts.add_kernels()
    parts.add_phases_and_instants()
    counter_tracks, samples = _counters(trace)
    origins = parts.add_notes(samples, latest_ns)

    slices = pl.concat(parts.frames, rechunk=True)
    start_ns = slices["start_ns"].to_numpy()
    track = slices["track"].to_numpy()
    if origins.any():
        start_ns = start_ns - origins[[each.process for each in parts.tracks]][track]
        samples = samples.with_columns(pl.col("time_ns") - origins[samples["process"].to_numpy()])
    lane, depth, order = assign_lanes(track, start_ns, np.maximum(slices["duration_ns"].to_numpy(), 0))
    tracks, track = _track_for_each_lane(parts.tracks, track, lane)
    if lane.any():
        order = order[np.argsort(track[order], kind="stable")]
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    return Timeline(
        processes=_processes(trace),
        tracks=tracks,
        counter_tracks=counter_tracks,
        labels=parts.labels,
        slices=slices.with_columns(track=track, start_ns=start_ns, depth=depth)[order],
        flows=position[first_span:][span_flows(trace)],
        samples=samples.drop("process"),
    )


class _Parts:
    """Collects every kind of slice in one shape. The first tracks are the threads."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.tracks = [
            Track(process, "thread" if tid is None else f"thread {tid}")
            for process, tid in trace.threads.select("process", "tid").iter_rows()
        ]
        self.thread = pl.col("thread").fill_null(len(self.tracks))
        self.tracks.append(Track(0, "unknown thread"))
        self.labels: list[Label] = []
        self.frames: list[pl.DataFrame] = []

    @property
    def height(self) -> int:
        return sum(map(len, self.frames))

    def new_tracks(self, tracks: Iterable[Track]) -> int:
        first = len(self.tracks)
        self.tracks.extend(tracks)
        return first

    def process_tracks(self, name: str) -> pl.Expr:
        return pl.col("process") + self.new_tracks(Track(at, name) for at in range(len(self.trace.processes)))

    def add(self, frame: pl.DataFrame, track: pl.Expr, label: pl.Expr, labels: Iterable[Label]) -> None:
        inference = pl.col("inference") if "inference" in frame else pl.lit(None)
        duration = pl.col("duration_ns") if "duration_ns" in frame else pl.lit(None, pl.Int64)
        self.frames.append(
            frame.select(
                track=track.cast(pl.Int32),
                label=label.cast(pl.Int32) + len(self.labels),
                inference=inference.cast(pl.Int64).fill_null(NO_INFERENCE),
                start_ns="start_ns",
                duration_ns=duration.clip(0).fill_null(INSTANT),
            )
        )
        self.labels.extend(labels)

    def add_named(self, frame: pl.DataFrame, track: pl.Expr, category: str) -> None:
        frame = frame.drop_nulls("start_ns").with_columns(pl.col("name").fill_null(category))
        labels = (Label(name, category) for name in frame["name"].unique().sort())
        self.add(frame, track, pl.col("name").rank("dense") - 1, labels)

    def add_inferences(self) -> None:
        labels = (
            Label(f"inference{state}: {name or f'network {network}'}", "inference", {"network": network})
            for network, name in self.trace.networks.select("network", "name").iter_rows()
            for state in (" (not whole)", "")
        )
        label = (pl.col("network").cast(pl.Int32) * 2 + pl.col("whole") + 1).fill_null(0)
        inferences = self.trace.inferences.drop_nulls("start_ns")
        self.add(inferences, self.thread, label, [Label("inference", "inference"), *labels])

    def add_spans(self) -> None:
        labels = [Label("unknown layer", "layer")]
        for name, *values in self.trace.layers.select("name", *_LAYER_ARGUMENTS).iter_rows():
            arguments = {
                key: str(value) if key == "guid" or isinstance(value, list) else value
                for key, value in zip(_LAYER_ARGUMENTS, values, strict=True)
                if value is not None
            }
            labels.append(Label(name or "unnamed layer", "layer", arguments))
        self.add(self.trace.spans, self.thread, (pl.col("layer") + 1).fill_null(0), labels)

    def add_kernels(self) -> None:
        first = self.new_tracks(
            Track(thread.process, f"{thread.name}: {unit} kernels (estimated starts)")
            for thread in self.tracks[: self.trace.threads.height + 1]
            for unit in ("CPU", "GPU")
        )
        self.add_named(placed_kernels(self.trace), first + self.thread * 2 + pl.col("on_gpu"), "kernel")

    def add_phases_and_instants(self) -> None:
        self.add_named(self.trace.phases.sort("depth"), self.process_tracks("phases"), "phase")
        self.add_named(self.trace.instants.rename({"time_ns": "start_ns"}), self.thread, "instant")

    def add_notes(self, samples: pl.DataFrame, latest_ns: int) -> NDArray[np.int64]:
        """Marks the problems and any change of origin at each process's start. Returns the origins."""
        process_of = pl.Series([track.process for track in self.tracks], dtype=pl.Int64)
        limits = [
            frame.group_by("track")
            .agg(first=pl.min("start_ns"), last=pl.max("start_ns"))
            .select("first", "last", process=pl.lit(process_of).gather("track"))
            for frame in self.frames
        ]
        times = samples.group_by(pl.col("process").cast(pl.Int64))
        limits.append(times.agg(first=pl.min("time_ns"), last=pl.max("time_ns")))
        extents = pl.concat(limits, how="diagonal").group_by("process").agg(pl.min("first"), pl.max("last"))
        origins = np.zeros(len(self.trace.processes), np.int64)
        process, first, last = (column.to_numpy() for column in extents)
        if len(process) and (first.min() < 0 or last.max() > latest_ns):
            one_clock = int(last.max()) - int(first.min()) <= latest_ns
            origins[process] = first.min() if one_clock else first

        starts = np.full(len(origins), (first - origins[process]).min() if len(process) else 0)
        starts[process] = first
        notes = [(problem.process, f"problem: {problem.message}") for problem in self.trace.problems]
        notes += [(at, f"time 0 is {ns} ns on this process's clock") for at, ns in enumerate(origins) if ns]
        frame = pl.DataFrame(
            [(at, printable(note), starts[at]) for at, note in notes],
            schema={"process": pl.Int32, "name": pl.String, "start_ns": pl.Int64},
            orient="row",
        )
        self.add_named(frame, self.process_tracks("notes"), "note")
        return origins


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


def _counters(trace: Trace) -> tuple[list[Track], pl.DataFrame]:
    key = ["process", "uid", "name", "units"]
    samples = trace.counters.filter(pl.col("value").is_finite())
    counters = samples.select(key).unique(maintain_order=True).with_row_index("track")
    uses = Counter(counters.select("process", "name").iter_rows())
    tracks = [
        Track(
            process, name if name and uses[process, name] == 1 else f"{name or 'counter'} #{uid}", units or ""
        )
        for _, process, uid, name, units in counters.iter_rows()
    ]
    samples = samples.join(counters, on=key, nulls_equal=True, maintain_order="left")
    return tracks, samples.select("process", pl.col("track").cast(pl.Int32), "time_ns", "value")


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
