"""Sorts a trace into the tracks of a timeline, which the viewer and the exports both draw."""

from collections import Counter
from enum import StrEnum, auto
from typing import NamedTuple

import polars as pl

from layerscope.analysis.lanes import placed_kernels
from layerscope.analysis.statistics import Floats, Ints
from layerscope.trace.model import Trace


class SliceKind(StrEnum):
    """In the order in which their tracks stand under a thread."""

    PHASE = auto()
    INFERENCE = auto()
    LAYER = auto()
    KERNEL = auto()
    GPU = auto()
    INSTANT = auto()


class Owner(NamedTuple):
    """A thread, or a process for the work whose thread is not known."""

    process: int
    thread: int | None
    tid: int | None


class CounterTrack(NamedTuple):
    process: int
    name: str  # no other counter of the process has it
    units: str
    delta: bool
    times: Ints  # in order
    values: Floats


class Tracks:
    """Each frame of `slices` has `owner`, `start_ns`, `duration_ns`, `layer` and `inference`.

    It also keeps the other columns of its table. Work that has no start is left out.
    """

    def __init__(self, trace: Trace) -> None:
        self.owners = [Owner(*row) for row in trace.threads.select("process", "thread", "tid").iter_rows()]
        self.owners += (Owner(process, None, None) for process in range(len(trace.processes)))
        self._first_process = trace.threads.height

        of_network = pl.lit(trace.networks["process"]).gather("network")
        of_inference = pl.lit(trace.inferences.select(of_network).to_series()).gather("inference")
        of_layer = pl.lit(trace.layers.select(of_network).to_series()).gather("layer")
        of_span = pl.coalesce(of_inference, of_layer)
        kernels = placed_kernels(trace)
        self.slices = {
            SliceKind.PHASE: self._owned(trace.phases.sort("depth"), pl.col("process")),
            SliceKind.INFERENCE: self._owned(trace.inferences, of_network),
            SliceKind.LAYER: self._owned(trace.spans, of_span),
            SliceKind.KERNEL: self._owned(kernels.filter(on_gpu=False), of_span),
            SliceKind.GPU: self._owned(kernels.filter(on_gpu=True), of_span),
            SliceKind.INSTANT: self._owned(trace.instants.rename({"time_ns": "start_ns"}), pl.lit(0)),
        }

    def _owned(self, frame: pl.DataFrame, process: pl.Expr) -> pl.DataFrame:
        absent = {"thread", "layer", "inference", "duration_ns"} - set(frame.columns)
        frame = frame.with_columns(pl.lit(None, pl.Int64).alias(column) for column in absent)
        owner = pl.col("thread")
        if frame["thread"].has_nulls():
            owner = owner.fill_null(self._first_process + process.fill_null(0))
        return frame.drop_nulls("start_ns").with_columns(owner=owner.cast(pl.Int32))

    def extents(self) -> dict[int, tuple[int, int]]:
        """The first start and the last end of each process that has a slice."""
        extents: dict[int, tuple[int, int]] = {}
        ends = pl.col("start_ns") + pl.col("duration_ns").fill_null(0)
        for frame in self.slices.values():
            for owner, start, end in frame.group_by("owner").agg(pl.min("start_ns"), end=ends.max()).rows():
                widen(extents, self.owners[owner].process, start, end)
        return extents


def widen(extents: dict[int, tuple[int, int]], process: int, start: int, end: int) -> None:
    known_start, known_end = extents.get(process, (start, end))
    extents[process] = min(known_start, start), max(known_end, end)


def counter_tracks(trace: Trace) -> list[CounterTrack]:
    """The counters that have a sample which can be drawn. Those of the system, such as memory, come first."""
    samples = trace.counters.select("track", "time_ns", "value").filter(pl.col("value").is_finite())
    parts = samples.partition_by("track", as_dict=True, include_key=False)
    rows = [row for row in trace.counter_tracks.iter_rows(named=True) if (row["track"],) in parts]
    rows.sort(key=lambda row: row["uid"] is not None)
    uses = Counter((row["process"], row["name"]) for row in rows)
    counters = []
    for row in rows:
        name = row["name"]
        if not name or uses[row["process"], name] > 1:
            name = f"{name or 'counter'} #{row['track'] if row['uid'] is None else row['uid']}"
        own = parts[row["track"],].sort("time_ns", maintain_order=True)
        times, values = own["time_ns"].to_numpy(), own["value"].to_numpy()
        counters.append(
            CounterTrack(row["process"], name, row["units"] or "", bool(row["delta"]), times, values)
        )
    return counters
