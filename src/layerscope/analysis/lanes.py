"""Lays work out for a timeline: lanes for slices that partly overlap, and times for kernels."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.jit import kernel
from layerscope.trace.model import Timing, Trace

# Later lanes hold one slice at a time, so that a slice costs a bounded search however many overlap.
NESTING_LANES = 16


class Lanes(NamedTuple):
    """Two slices of one track and lane are either apart, or the deeper one lies inside the other."""

    lane: NDArray[np.int32]  # for each slice, as given
    depth: NDArray[np.int32]  # for each slice, as given: those of one track, lane and depth never overlap
    order: NDArray[np.intp]  # the slices by track, then start, the enclosing one first


def assign_lanes(track: NDArray[Any], start_ns: NDArray[np.int64], duration_ns: NDArray[np.int64]) -> Lanes:
    """Puts each slice on the first lane of its track (an integer, such as its thread) where it fits.

    Of two slices with the same times, the one that is given first encloses the other.
    """
    order = _timeline_order(track, start_ns, duration_ns)
    tracks, starts = track[order].astype(np.int64), start_ns[order]
    ends = starts + duration_ns[order]
    lane, depth = np.zeros(len(order), np.int32), np.zeros(len(order), np.int32)
    if np.any((starts[1:] < ends[:-1]) & (tracks[1:] == tracks[:-1])):
        enclosing, innermost = np.empty(len(order), np.int64), np.empty(NESTING_LANES, np.int64)
        _stack.sized(len(order))(tracks, starts, ends, order, enclosing, innermost, lane, depth)
        rest = np.flatnonzero(lane[order] == NESTING_LANES)
        lane[order[rest]] = list(_flat_lanes(*(column[rest].tolist() for column in (tracks, starts, ends))))
    return Lanes(lane, depth, order)


def _timeline_order(
    track: NDArray[Any], start_ns: NDArray[np.int64], duration_ns: NDArray[np.int64]
) -> NDArray[np.intp]:
    # Starts are nearly in order and seldom tie: sorting all by duration too would be most of the cost.
    order = np.lexsort((start_ns, track))
    tracks, starts = track[order], start_ns[order]
    ties = np.flatnonzero((starts[1:] == starts[:-1]) & (tracks[1:] == tracks[:-1]))
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied[np.lexsort((-duration_ns[order[tied]], starts[tied], tracks[tied]))]]
    return order


@kernel
def _stack(
    tracks: NDArray[np.int64],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    order: NDArray[np.intp],
    enclosing: NDArray[np.int64],
    innermost: NDArray[np.int64],
    lane: NDArray[np.int32],
    depth: NDArray[np.int32],
) -> None:
    for index in range(len(order)):
        start, end, row = starts[index], ends[index], order[index]
        if index == 0 or tracks[index] != tracks[index - 1]:
            for candidate in range(NESTING_LANES):
                innermost[candidate] = -1
        for candidate in range(NESTING_LANES):
            outer = innermost[candidate]
            while outer >= 0 and ends[outer] <= start:
                outer = enclosing[outer]
            if outer < 0 or end <= ends[outer]:
                enclosing[index], innermost[candidate] = outer, index
                lane[row] = candidate
                depth[row] = 0 if outer < 0 else depth[order[outer]] + 1
                break
            innermost[candidate] = outer
        else:
            lane[row] = NESTING_LANES


def _flat_lanes(tracks: list[int], starts: list[int], ends: list[int]) -> Iterator[int]:
    for _, slices in groupby(zip(tracks, starts, ends, strict=True), itemgetter(0)):
        busy_until: list[tuple[int, int]] = []
        for _, start, end in slices:
            reuse = busy_until and busy_until[0][0] <= start
            lane = heappop(busy_until)[1] if reuse else NESTING_LANES + len(busy_until)
            heappush(busy_until, (end, lane))
            yield lane


def placed_kernels(trace: Trace) -> pl.DataFrame:
    """Returns `trace.kernels` with `start_ns`, `on_gpu`, and its span's `inference`, `layer` and `thread`.

    Only durations are measured, so the starts are estimates: the earliest possible. A CPU runs a span's
    kernels in turn from its start. A GPU does so too, once it has finished those queued before.
    """
    spans = trace.spans[trace.kernels["span"]]
    on_gpu = (trace.layers["timing"] == Timing.KERNELS.value).gather(spans["layer"]).fill_null(False)
    kernels = trace.kernels.with_columns(
        *spans.select("inference", "layer", "thread", "start_ns"), on_gpu=on_gpu
    ).drop_nulls("start_ns")
    order = np.lexsort((kernels["span"].to_numpy(), kernels["start_ns"].to_numpy()))
    before = pl.col("duration_ns").cum_sum() - pl.col("duration_ns")
    idle = pl.col("start_ns") - before
    first_of_span = pl.col("span").ne_missing(pl.col("span").shift())
    start_ns = (
        pl.when("on_gpu")
        .then((before + idle.cum_max()).over("on_gpu", "thread"))
        .otherwise(before + pl.when(first_of_span).then(idle).forward_fill())
    )
    return kernels[order].with_columns(start_ns=start_ns)[np.argsort(order, kind="stable")]
