"""Answers what a window on the timeline needs, at its resolution.

A time that can pass 2**53 is a string. All others count from the window's `origin`, and are exact
wherever a nanosecond can be seen.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.statistics import Ints
from layerscope.analysis.tracks import CounterTrack
from layerscope.reporters.viewer.timeline import SliceTrack, Timeline

_SEARCH_STEP = 1 << 16


class TimeWindow(NamedTuple):
    start_ns: int
    end_ns: int
    columns: int
    tracks: range
    exact_up_to: int = 0  # a track with no more slices or samples than this in the window is sent whole


def describe_tracks(timeline: Timeline, most: int | None = None) -> dict[str, Any]:
    def described(track: SliceTrack | CounterTrack) -> dict[str, Any]:
        if isinstance(track, SliceTrack):
            _, thread, tid = track.owner
            return {"kind": track.kind, "thread": thread, "tid": None if tid is None else str(tid)}
        limits = {"low": float(track.values.min(initial=0)), "high": float(track.values.max(initial=0))}
        return {"kind": "counter", "name": track.name, "units": track.units, "delta": track.delta, **limits}

    return {
        "length": str(timeline.length_ns),
        "origins": [str(origin) for origin in timeline.origins[:most]],
        "tracks": [{"process": track.process, **described(track)} for track in timeline.tracks[:most]],
    }


def tile(timeline: Timeline, window: TimeWindow) -> dict[str, Any]:
    """At most about two entries for each column of each track, however long the run."""
    length_ns = window.end_ns - window.start_ns
    edges = window.start_ns + (np.arange(1, window.columns) * (length_ns / window.columns)).astype(np.int64)
    names: dict[int, int] = {}  # for a row of `timeline.names`, its number in this tile
    tracks = [
        _slices(track, window, edges, names)
        if isinstance(track, SliceTrack)
        else _samples(track, window, edges)
        for track in timeline.tracks[window.tracks.start : window.tracks.stop]
    ]
    return {
        "origin": str(window.start_ns),
        "length": length_ns,
        "columns": window.columns,
        "first_track": window.tracks.start,
        "tracks": tracks,
        "names": timeline.names.gather(list(names)).to_list(),
    }


def sizes(timeline: Timeline, window: TimeWindow) -> list[int]:
    """How many slices or samples each track has in the window."""
    tracks = timeline.tracks[window.tracks.start : window.tracks.stop]
    return [stop - first for first, stop in (_bounds(track, window) for track in tracks)]


def _bounds(track: SliceTrack | CounterTrack, window: TimeWindow) -> tuple[int, int]:
    if isinstance(track, SliceTrack):
        first = int(track.ends.searchsorted(window.start_ns))
        return first, max(first, int(track.starts.searchsorted(window.end_ns, "right")))
    # One more sample on each side carries the line to the window's edges.
    first = max(int(track.times.searchsorted(window.start_ns)) - 1, 0)
    return first, min(int(track.times.searchsorted(window.end_ns, "right")) + 1, len(track.times))


def _slices(track: SliceTrack, window: TimeWindow, edges: Ints, names: dict[int, int]) -> dict[str, Any]:
    first, stop = _bounds(track, window)
    if stop - first <= max(window.exact_up_to, window.columns):
        cuts = np.arange(first, stop + 1)
    else:
        # Slices that start in one column merge. Its last may reach far beyond it, and then stays itself.
        cuts = np.unique(np.r_[first, np.searchsorted(track.starts, edges).clip(first, stop), stop])
        last = cuts[1:] - 1
        column_ns = (window.end_ns - window.start_ns) / window.columns
        cuts = np.union1d(cuts, last[track.ends[last] - track.starts[last] > column_ns])
    firsts, lasts = cuts[:-1], cuts[1:] - 1
    starts, ends = track.starts[firsts], track.ends[lasts]
    # A merged entry borrows the slice at its middle, so colours keep their shares of the time.
    shown = (np.searchsorted(track.starts, starts + (ends - starts) // 2, "right") - 1).clip(firsts, lasts)
    slices = track.slices[track.rows[shown]]
    return {
        "start": (starts - window.start_ns).tolist(),
        "duration": (ends - starts).tolist(),
        "count": np.diff(cuts).tolist(),
        **slices.to_dict(as_series=False),
        "name": [names.setdefault(name, len(names)) for name in slices["name"].to_list()],
    }


def _samples(track: CounterTrack, window: TimeWindow, edges: Ints) -> dict[str, Any]:
    first, stop = _bounds(track, window)
    times, values = track.times[first:stop], track.values[first:stop]
    if len(times) <= max(window.exact_up_to, window.columns):
        firsts = np.arange(len(times))
    else:
        firsts = np.unique(np.r_[0, 1, np.searchsorted(times, edges), len(times)].clip(max=len(times) - 1))
    return {
        "start": (times[firsts] - window.start_ns).tolist(),
        "count": np.diff(firsts, append=len(times)).tolist(),
        "low": np.minimum.reduceat(values, firsts).tolist(),
        "high": np.maximum.reduceat(values, firsts).tolist(),
    }


def find(timeline: Timeline, text: str, after: tuple[int, int], backwards: bool) -> dict[str, Any] | None:
    """The nearest slice whose name holds `text`, in the order of (start, track), on one side of `after`."""
    matching = timeline.names.str.to_lowercase().str.contains(text.strip().lower(), literal=True)
    found = []
    for number, track in enumerate(timeline.tracks if matching.any() else []):
        if isinstance(track, SliceTrack):
            passed = number < after[1] if backwards else number <= after[1]
            split = int(np.searchsorted(track.starts, after[0], "right" if passed else "left"))
            ahead = range(split - 1, -1, -1) if backwards else range(split, len(track.rows))
            if (index := _first_match(track, ahead, matching)) is not None:
                found.append((int(track.starts[index]), number, int(track.ends[index]), track, index))
    if not found:
        return None
    start, number, end, track, index = max(found) if backwards else min(found)
    ids = track.slices.select("layer", "inference").row(int(track.rows[index]), named=True)
    return {"start": str(start), "duration": end - start, "track": number, **ids}


def _first_match(track: SliceTrack, indexes: range, matching: pl.Series) -> int | None:
    for done in range(0, len(indexes), _SEARCH_STEP):
        part = indexes[done : done + _SEARCH_STEP]
        rows = track.rows[np.arange(part.start, part.stop, part.step)]
        hits = matching.gather(track.slices["name"].gather(rows)).arg_true()
        if len(hits):
            return part[int(hits[0])]
    return None
