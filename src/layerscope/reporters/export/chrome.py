"""The Chrome trace event format: JSON that Perfetto, chrome://tracing and speedscope open."""

import json
import mmap
import re
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, BinaryIO

import polars as pl

from layerscope.reporters.export.tables import CHUNK_ROWS, VERSION
from layerscope.reporters.export.timeline import INSTANT, NO_INFERENCE, ExportTimeline, build_timeline
from layerscope.text import printable
from layerscope.trace.model import Trace

# Readers hold microseconds in doubles, which lose nanoseconds after about 13 days.
LATEST_NS = 2**50

_START = b'{"traceEvents":[\n'
_END_OF_EVENTS = b'\n],"displayTimeUnit":"ns","otherData":{"layerscope":'
_ESCAPE = re.compile(r'(\\\\")|\\.')


def write_chrome(trace: Trace, file: BinaryIO) -> None:
    timeline = build_timeline(trace, LATEST_NS)
    file.write(_START)
    file.write(",\n".join(f"{{{_members(**event)}}}" for event in _names(timeline)).encode())
    for frame, pieces in _events(timeline):
        for chunk in frame.iter_slices(CHUNK_ROWS):
            lines = chunk.select(pl.concat_str(pl.lit(",\n{"), *pieces, ignore_nulls=True))
            text = lines.write_csv(include_header=False, quote_style="never", line_terminator="}")
            file.write(text.encode())
    about = {"version": VERSION, "problems": [printable(problem.message) for problem in trace.problems]}
    file.write(_END_OF_EVENTS + b"{" + _members(**about).encode() + b"}}}\n")


def is_our_chrome(content: mmap.mmap) -> bool:
    """Other profilers write the same format, so only our own closing lines tell the files apart."""
    return content[: len(_START)] == _START and content.rfind(_END_OF_EVENTS) >= 0


def _members(**members: object) -> str:
    """A JSON object without its braces."""
    text = json.dumps(members, ensure_ascii=False, separators=(",", ":"))[1:-1]
    # Perfetto loses the whole file at a string that ends in a backslash, unless that is spelled by number.
    return _ESCAPE.sub(lambda match: r'\u005c"' if match[1] else match[0], text)


def _names(timeline: ExportTimeline) -> Iterator[dict[str, Any]]:
    for pid, name in timeline.processes:
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    for index, (tid, track) in enumerate(zip(_tids(timeline), timeline.tracks, strict=True)):
        thread = {"ph": "M", "pid": timeline.processes[track.process][0], "tid": tid}
        yield thread | {"name": "thread_name", "args": {"name": track.name}}
        yield thread | {"name": "thread_sort_index", "args": {"sort_index": index}}


def _tids(timeline: ExportTimeline) -> list[int]:
    """A tid that equals a pid would be taken for that process's main thread."""
    pids = {pid for pid, _ in timeline.processes}
    return list(islice((tid for tid in count(1) if tid not in pids), len(timeline.tracks)))


def _events(timeline: ExportTimeline) -> Iterator[tuple[pl.DataFrame, list[pl.Expr]]]:
    """Yields tables, each with the pieces that make a row of it into an event."""
    pids = [pid for pid, _ in timeline.processes]
    tracks = zip(_tids(timeline), timeline.tracks, strict=True)
    thread = _by("track", [_members(pid=pids[track.process], tid=tid) for tid, track in tracks])
    start = _microseconds("ts", "start_ns")

    # `args` stays open, so that the inference can be added to it.
    labels = [_members(name=name, cat=cat, args=args) for name, cat, args in timeline.labels]
    label = _by("label", [text.removesuffix("}") for text in labels])
    comma = _by("label", ["," if each.arguments else "" for each in timeline.labels])
    has_inference = pl.col("inference") != NO_INFERENCE
    inference = pl.when(has_inference).then(pl.format('{}"inference":{}', comma, "inference"))
    is_instant = pl.col("duration_ns") == INSTANT
    phase = pl.when(is_instant).then(pl.lit('"ph":"i",')).otherwise(pl.lit('"ph":"X",'))
    duration = pl.when(~is_instant).then(_microseconds("dur", "duration_ns"))
    yield timeline.slices, [phase, thread, start, duration, pl.lit(","), label, inference, pl.lit("}")]

    for side, kind in enumerate(('"ph":"s"', '"ph":"f","bp":"e"')):
        ends = timeline.slices.select("track", "start_ns")[timeline.flows[:, side]].with_row_index("id", 1)
        yield ends, [pl.format(f'{kind},"name":"data","cat":"flow","id":{{}},', "id"), thread, start]

    # Each sample's value takes the place of the 0.
    counters = [
        _members(ph="C", pid=pids[each.process], name=each.name, args={each.units or "value": 0})
        for each in timeline.counter_tracks
    ]
    counter = _by("track", [text.removesuffix("0}") for text in counters])
    yield timeline.samples(), [counter, pl.col("value"), pl.lit("}"), _microseconds("ts", "time_ns")]


def _by(column: str, texts: list[str]) -> pl.Expr:
    return pl.lit(pl.Series(texts, dtype=pl.String)).gather(pl.col(column))


def _microseconds(key: str, nanoseconds: str) -> pl.Expr:
    return pl.format(f',"{key}":{{}}e-3', nanoseconds)
