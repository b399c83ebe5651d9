"""Finds the profiler's JSON documents in a console log, and parses each in the fastest way that is right."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from layerscope.trace.readers.armnn.eventlog.keys import Node, node_with_repeats
from layerscope.trace.readers.armnn.eventlog.lines import parse_lines

_ROOT = re.compile(r'"ArmNN"\s*:\s*\{')
# A program's locale can put commas into numbers, and 12,500000 is valid JSON for two of them.
_COMMA_IN_NUMBER = re.compile(r'"raw": \[\r?\n[ \t]*-?[\d.]+,\d')
# The standard library would make a text of half a surrogate pair, which nothing else can hold.
_SURROGATES = re.compile(r"\\u(?i:(d[89ab]\w\w\\ud[c-f]\w\w)|d[89a-f]\w\w)")
_LONGEST_PREFIX = 200
_WITH_REPEATS = json.JSONDecoder(object_pairs_hook=node_with_repeats, strict=False)


class Document(NamedTuple):
    root: Node  # the value of "ArmNN"
    line: int
    damage: str | None  # why `root` is only the first part of it
    after: str  # the console output up to the next document


def console_before(text: str) -> str:
    first = _ROOT.search(text)
    return text[: first.start()] if first else text


def read_documents(text: str) -> Iterator[Document]:
    line, counted = 1, 0
    found = _ROOT.search(text)
    while found:
        following = _ROOT.search(text, found.end())
        start, stop = found.end() - 1, following.start() if following else len(text)
        line += text.count("\n", counted, start)
        counted = start
        if prefix := _line_prefix(text, found.start()):
            bare = prefix.sub("\n", text[start:stop])
            yield _parse(bare, 0, len(bare), line)
        else:
            yield _parse(text, start, stop, line)
        found = following


def _line_prefix(text: str, root: int) -> re.Pattern[str] | None:
    """Matches what logcat, journald or a CI service put before each line, if they put it before the root."""
    _, newline, prefix = text[max(0, root - _LONGEST_PREFIX) : root].rpartition("\n")
    prefix = prefix.rstrip()
    if not newline or not prefix or "{" in prefix:
        return None
    # Times and process ids change from line to line, and so does the padding before them.
    return re.compile("\n" + r" *+\d++".join(map(re.escape, re.split(r" *\d+", prefix))))


def _parse(text: str, start: int, stop: int, line: int) -> Document:
    if _COMMA_IN_NUMBER.match(text, text.find('"raw"', start, stop), stop):
        return Document({}, line, "has commas inside its numbers; run the program with LC_ALL=C", "")
    # msgspec is much the fastest, but it needs the exact end and drops repeated keys, so it needs `_#N`.
    if text.find('"inference_measurements_#', start, stop) >= 0:
        end = text.rfind("\n}", start, stop)
        end = text.rfind("}", start, stop) if end < 0 else end
        try:
            return Document(msgspec.json.decode(text[start:end]), line, None, text[end:stop])
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            pass
    text = text[start:stop]
    try:
        root, end = _WITH_REPEATS.raw_decode(_SURROGATES.sub(lambda found: f"\\u{found[1] or 'fffd'}", text))
        return Document(root, line, None, text[end:])
    except (ValueError, RecursionError):
        root, stopped = parse_lines(text)
    if stopped is None:
        return Document(root, line, None, text)
    last_line = line + text.count("\n", 0, min(stopped, len(text.rstrip())))
    fault = "is cut short" if stopped >= len(text) or "\n}" not in text[stopped:] else "is damaged"
    return Document(root, line, f"{fault} at line {last_line:,}", text)
