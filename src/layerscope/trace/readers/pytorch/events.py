"""Parses a trace of torch.profiler into one table of its timed events."""

import re
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from layerscope.errors import InputError
from layerscope.trace.model import LONGEST_NS, Problem, ProblemKind
from layerscope.trace.source import Data, OpenFile

OPERATOR, ANNOTATION, PYTHON, KERNEL = "cpu_op", "user_annotation", "python_function", "kernel"
MODULE = "nn.Module: "

_NO_ARGUMENTS = msgspec.Raw(b"{}")
_ARRAY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEXT_EVENT = re.compile(rb'\}\s*,\s*\{\s*"(?:ph|name)"')
_PLACE = re.compile(r"\(byte (\d+)\)")
_LONGEST_EVENT = 1 << 22


class _Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = -1
    pid: int | str = 0
    tid: int | str = 0
    # Parsed later, and only for the few events that become layers.
    args: msgspec.Raw = _NO_ARGUMENTS


class _Document(msgspec.Struct):
    events: list[_Event] = msgspec.field(name="traceEvents")
    devices: list[msgspec.Raw] = msgspec.field(name="deviceProperties", default_factory=list)


class TorchEvents(NamedTuple):
    table: pl.DataFrame  # cat, name, thread, start_ns, duration_ns, and `event`, a place in `events`
    events: list[_Event]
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
    start_us = np.array([event.ts for event in events], np.float64)
    duration_us = np.array([event.dur for event in events], np.float64)
    is_valid = (np.abs(start_us) < 2**61 / 1000) & (duration_us >= 0) & (duration_us <= LONGEST_NS / 1000)
    if invalid := int((~is_valid).sum()):
        problems.append(
            Problem(ProblemKind.UNREADABLE, f"{invalid:,} events have no valid time, and are left out.")
        )
    threads: dict[tuple[int | str, int | str], int] = {}
    columns = {
        "cat": pl.Series([event.cat for event in events], dtype=pl.String),
        "name": pl.Series([event.name for event in events], dtype=pl.String),
        "thread": np.array(
            [threads.setdefault((each.pid, each.tid), len(threads)) for each in events], np.int64
        ),
        "start_ns": _nanoseconds(np.where(is_valid, start_us, 0)),
        "duration_ns": _nanoseconds(np.where(is_valid, duration_us, 0)),
        "event": np.arange(len(events)),
    }
    return TorchEvents(
        pl.DataFrame(columns).filter(is_valid), events, list(threads), bool(document.devices), problems
    )


def _nanoseconds(microseconds: np.ndarray) -> np.ndarray:
    """A float has too few digits for the product, so the whole microseconds are multiplied as integers."""
    whole = np.floor(microseconds)
    return np.asarray(
        whole.astype(np.int64) * 1000 + np.round((microseconds - whole) * 1000).astype(np.int64)
    )


def _decode(file: OpenFile) -> tuple[_Document, list[Problem]]:
    """Keeps the events before any damage, and ignores the text around the trace."""
    data = file.data
    array = _ARRAY.search(data)
    if array is None:
        raise InputError(f'{file.name}: the start of the trace, with its "traceEvents", is missing')
    start = data.rfind(b"{", 0, max(data.rfind(b'"schemaVersion"', 0, array.start()), 0) or array.start())
    start = max(start, 0)
    end = len(data)
    try:
        try:
            return msgspec.json.decode(memoryview(data)[start:], type=_Document, strict=False), []
        except msgspec.DecodeError as error:
            if place := _PLACE.search(str(error)):
                end = start + int(place[1])
            if isinstance(error, msgspec.ValidationError):
                raise
            if "trailing characters" in str(error):
                whole = memoryview(data)[start : data.rfind(b"}", 0, end) + 1]
                return msgspec.json.decode(whole, type=_Document, strict=False), _rest(data, end)
        kept = _last_whole_event(data, array.end(), end)
        document = msgspec.json.decode(data[start:kept] + b"]}", type=_Document, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{file.name}: the trace of torch.profiler is damaged: {error}") from None
    cause = "is cut short" if end == len(data) else f"is damaged at byte {end:,}"
    message = f"The trace {cause}. The events after byte {kept:,} are missing."
    return document, [Problem(ProblemKind.TRUNCATED, message, kept)]


def _rest(data: Data, end: int) -> list[Problem]:
    if another := _ARRAY.search(data, end):
        message = "The file holds a second trace, which is left out. Give each trace as a file of its own."
        return [Problem(ProblemKind.UNREADABLE, message, another.start())]
    return []


def _last_whole_event(data: Data, start: int, end: int) -> int:
    ends = [match.start() + 1 for match in _NEXT_EVENT.finditer(data, max(start, end - _LONGEST_EVENT), end)]
    return ends[-1] if ends else start
