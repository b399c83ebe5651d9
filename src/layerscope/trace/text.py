"""What the readers of text formats share: undoing what terminals, loggers and web pages add to a log."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from layerscope.text import counted
from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.source import Data, OpenFile, release

_AFTER_ESCAPE = rb"(?:\[[0-9;:]*[mK]|\(B)"  # a colour, or a reset of the line or of the character set
# For recognising a format in raw bytes: what may stand between two tokens of JSON.
BETWEEN_TOKENS = rb"(?:\s|\xc2\xa0|(?:\x1b|#033)%b)*+" % _AFTER_ESCAPE

_COLOUR = re.compile(b"\x1b" + _AFTER_ESCAPE)
_SYSLOG_ESCAPES = {b"#011": b"\t", b"#015": b"\r", b"#033": b"\x1b"}
_SYSLOG_ESCAPE_OUTSIDE_A_WORD = re.compile(rb"#0(?:(?<=[\s:]#0)11|33\[|15$)", re.MULTILINE)
_NO_BREAK_SPACE = "\xa0".encode()
_INDENT = re.compile(rb"^(?:[ \t]|\xc2\xa0)++", re.MULTILINE)
_BLOCK = 1 << 20
_LONGEST_PREFIX = 200
_CLOCK = re.compile(r".*\d:\d\d(?: [AP]M)?")


def text_of(file: OpenFile) -> str:
    """Bytes that are not UTF-8 become U+FFFD. `changed_names` reports those that are in names."""
    return str(cleaned(file.data), "utf-8-sig", "replace")


def cleaned(data: Data) -> Data:
    """Removes colours, rsyslog's escapes and a web page's no-break spaces, unless only names have them."""
    if _has_syslog_escapes(data):
        for escape, character in _SYSLOG_ESCAPES.items():
            data = bytes(data).replace(escape, character)
    colour = _COLOUR.search(data) if data.find(b"\x1b") >= 0 else None
    if colour and not _is_quoted(data, colour.start()):
        data = _COLOUR.sub(b"", data)
    if data.find(_NO_BREAK_SPACE[:1]) < 0:
        return data
    if data.find(b'":' + _NO_BREAK_SPACE) >= 0 or data.find(_NO_BREAK_SPACE + b":") >= 0:
        return bytes(data).replace(_NO_BREAK_SPACE, b" ")  # the page changed every space
    if data.find(_NO_BREAK_SPACE) >= 0:
        return _INDENT.sub(lambda indent: indent[0].replace(_NO_BREAK_SPACE, b" "), data)
    return data


def _has_syslog_escapes(data: Data) -> bool:
    """rsyslog leaves no tab, and looking for one byte is much quicker than searching for a pattern."""
    return data.find(b"\t") < 0 <= data.find(b"#") and bool(_SYSLOG_ESCAPE_OUTSIDE_A_WORD.search(data))


def _is_quoted(data: Data, position: int) -> bool:
    return data[data.rfind(b"\n", 0, position) + 1 : position].count(b'"') % 2 == 1


def blocks_of_lines(data: Data, end: int) -> Iterator[bytes]:
    """Cuts the data before `end` into blocks of whole lines, which are small enough to work on in a cache."""
    start = 0
    while start < end:
        stop = data.find(b"\n", start + _BLOCK, end) + 1 or end
        yield data[start:stop]
        release(data, start, stop)
        start = stop


def line_prefix(text: str, position: int) -> re.Pattern[str] | None:
    """Matches a line break and the prefix that logcat, syslog or a CI service put before `position`.

    The pattern fits the other lines too, whose dates, times and process ids differ.
    """
    _, line_break, prefix = text[max(0, position - _LONGEST_PREFIX) : position].rpartition("\n")
    prefix = prefix.rstrip()
    if not line_break or not prefix or "{" in prefix:
        return None
    clock = _CLOCK.match(prefix)
    date_length = clock.end() if clock else 0
    pattern = "\n"
    for token in re.finditer(r"( *\d+)|([^\W\d]+)|.", prefix):
        if token[1]:
            pattern += r" *+\d++"
        elif token[2] and token.start() < date_length:
            pattern += r"[^\W\d]++"  # the name of a month or a day
        else:
            pattern += re.escape(token[0])
    return re.compile(pattern)


def changed_names(layers: pl.DataFrame) -> list[Problem]:
    """Says so if bytes in the names of layers were replaced."""
    names = layers["name"]
    if count := int(names.str.contains("\ufffd", literal=True).sum()):
        message = f"bytes that are not UTF-8 are shown as \ufffd in the names of {counted(count, 'layer')}"
        return [Problem(ProblemKind.UNREADABLE, message)]
    return []


@contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for them takes longer than parsing it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
