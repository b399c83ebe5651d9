"""Parses a trace of torch.profiler into one table of its timed events."""

import re
from typing import NamedTuple

import msgspec
import polars as pl

from layerscope.errors import InputError
from layerscope.text import counted
from layerscope.trace.json_values import JSON_ERRORS, TIMES_IN_NANOSECONDS
from layerscope.trace.model import LONGEST_NS, Problem, ProblemKind
from layerscope.trace.source import Data, OpenFile

OPERATOR, ANNOTATION, PYTHON, KERNEL = "cpu_op", "user_annotation", "python_function", "kernel"
MODULE = "nn.Module: "

_NO_ARGUMENTS = msgspec.Raw(b"{}")
_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEXT_EVENT = re.compile(rb'\}\s*,\s*\{\s*"(?:ph|name)"')
_PLACE = re.compile(r"\(byte (\d+)\)")
_LONGEST_EVENT = 1 << 22


class TraceEvent(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = -1
    pid: int | str = 0
    tid: int | str = 0
    # Parsed later, and only for the few events that become layers.
    args: msgspec.Raw = _NO_ARGUMENTS


class _Document(msgspec.Struct):
    events: list[TraceEvent] = msgspec.field(name="traceEvents")
    devices: list[msgspec.Raw] = msgspec.field(name="deviceProperties", default_factory=list)


_DOCUMENT = msgspec.json.Decoder(_Document, strict=False)


class TorchEvents(NamedTuple):
    table: pl.DataFrame  # cat, name, thread, start_ns, duration_ns, and `event`, a place in `events`
    events: list[TraceEvent]
    threads: list[tuple[int | str, int | str]]
    has_gpu: bool
    problems: list[Problem]


def read_events(file: OpenFile) -> TorchEvents:
    document, problems = _decode(file)
    events = [
        event
        for event in document.events
        if event.cat in (OPERATOR, ANNOTATION, KERNEL)
        or (event.cat == PYTHON and event.name.startswith(MODULE))
    ]
    threads: dict[tuple[int | str, int | str], int] = {}
    thread = [threads.setdefault((event.pid, event.tid), len(threads)) for event in events]
    columns = [
        pl.Series("cat", [event.cat for event in events], pl.String),
        pl.Series("name", [event.name for event in events], pl.String),
        pl.Series("thread", thread, pl.Int64),
        pl.Series("ts", [event.ts for event in events], pl.Float64),
        pl.Series("dur", [event.dur for event in events], pl.Float64),
    ]
    is_valid = (pl.col("ts").abs() < 2**61 / 1000) & pl.col("dur").is_between(0, LONGEST_NS / 1000)
    valid = pl.DataFrame(columns).with_row_index("event").filter(is_valid)
    if invalid := len(events) - valid.height:
        message = f"The statistics leave out {counted(invalid, 'event')} without a valid time."
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    table = valid.select(pl.exclude("ts", "dur"), **TIMES_IN_NANOSECONDS)
    return TorchEvents(table, events, list(threads), bool(document.devices), problems)


def _decode(file: OpenFile) -> tuple[_Document, list[Problem]]:
    """Keeps the events before any damage, and ignores the text around the trace."""
    data = file.data
    array = _ARRAY.search(data)
    if array is None:
        raise InputError(f'{file.name}: the start of the trace, with its "traceEvents", is missing')
    first_key = data.rfind(b'"schemaVersion"', 0, array.start())
    start = max(data.rfind(b"{", 0, first_key if first_key > 0 else array.start()), 0)
    try:
        try:
            return _DOCUMENT.decode(memoryview(data)[start:]), []
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError as error:
            place = _PLACE.search(str(error))
            end = start + int(place[1]) if place else len(data)
            if "trailing characters" in str(error):
                whole = memoryview(data)[start : data.rfind(b"}", 0, end) + 1]
                return _DOCUMENT.decode(whole), _second_trace(data, end)
        kept = _last_whole_event(data, array.end(), end)
        document = _DOCUMENT.decode(data[start:kept] + b"]}")
    except JSON_ERRORS as error:
        raise InputError(f"{file.name}: the trace of torch.profiler is damaged: {error}") from None
    cause = "is cut short" if end == len(data) else f"is damaged at byte {end:,}"
    message = f"The trace {cause}. The events after byte {kept:,} are missing."
    return document, [Problem(ProblemKind.TRUNCATED, message, kept)]


def _second_trace(data: Data, end: int) -> list[Problem]:
    if another := _ARRAY.search(data, end):
        message = "The file holds a second trace, which is left out. Give each trace as a file of its own."
        return [Problem(ProblemKind.UNREADABLE, message, another.start())]
    return []


def _last_whole_event(data: Data, start: int, end: int) -> int:
    ends = [match.start() + 1 for match in _NEXT_EVENT.finditer(data, max(start, end - _LONGEST_EVENT), end)]
    return ends[-1] if ends else start
