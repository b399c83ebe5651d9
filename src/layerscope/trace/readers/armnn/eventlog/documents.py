"""Finds the profiler's JSON documents in a console log, and parses each one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from layerscope.trace.readers.armnn.eventlog.keys import Node
from layerscope.trace.readers.armnn.eventlog.lines import parse_lines
from layerscope.trace.text import line_prefix

_ROOT = re.compile(r'"ArmNN"\s*:\s*\{')
_FIRST_KEY_OF_2018 = re.compile(r'\{\s*"inference_measurements("\s*:\s*\{)')
# A program's locale can put commas into numbers, and 12,500000 is valid JSON for two of them.
_COMMA_IN_NUMBER = re.compile(r'"raw": \[\r?\n[ \t]*-?[\d.]+,\d')
_CONTROL_CHARACTERS = [chr(code) for code in range(32) if chr(code) not in "\t\n\r"]


class Document(NamedTuple):
    root: Node  # the value of "ArmNN"
    line: int
    damage: str | None  # why `root` is only a part of it
    console: str  # the output up to the next document, and for the first document that before it too


def read_documents(text: str) -> Iterator[Document]:
    line, counted = 1, 0
    found = _ROOT.search(text)
    earlier = text[: found.start()] if found else ""
    while found:
        following = _ROOT.search(text, found.end())
        line += text.count("\n", counted, found.start())
        counted = found.start()
        before = text[max(found.start() - 1000, 0) : found.start()].rpartition("\n")[2]
        body = text[found.end() - 1 : following.start() if following else len(text)]
        if prefix := line_prefix(text, found.start()):
            before, body = before[len(before.rstrip()) :], prefix.sub("\n", body)
        document = _parse(body, before if before.isspace() else "", line)
        yield document._replace(console=earlier + document.console)
        found, earlier = following, ""


def _with_running_numbers(text: str) -> str:
    """The 2018 form has none, so its keys repeat, and a JSON parser would keep only the last of each."""
    first = _FIRST_KEY_OF_2018.match(text)
    if not first:
        return text
    template = text.replace("%", "%%").replace(first[1], "_#%d" + first[1])
    return template % tuple(range(1, text.count(first[1]) + 1))


def _parse(body: str, indent: str, line: int) -> Document:
    """`body` begins with the brace after "ArmNN", and `indent` is that line's."""
    if _COMMA_IN_NUMBER.match(body, body.find('"raw"')):
        return Document({}, line, "has commas inside its numbers; run the program with LC_ALL=C", "")
    end = _end_of_root(body, indent)
    if end and (root := _decode(_with_running_numbers(body[:end]))) is not None:
        return Document(root, line, None, body[end:])
    root, stopped = parse_lines(body)
    if stopped is None:
        return Document(root, line, None, body)
    last_line = line + body.count("\n", 0, min(stopped, len(body.rstrip())))
    fault = "is cut short" if stopped >= len(body) or "\n}" not in body[stopped:] else "is damaged"
    return Document(root, line, f"{fault} at line {last_line:,}", body)


def _end_of_root(body: str, indent: str) -> int:
    """Returns the position after the closing brace, or 0."""
    if indent:
        closing = f"\n{indent}}}"
        # The details, which come first, have braces with the same indent.
        position = body.find(closing, max(body.find('"inference_measurements'), 0))
        return position + len(closing) if position >= 0 else 0
    first_line = body.partition("\n")[0]
    outer_brace = (first_line if first_line.rstrip().endswith("}}") else body).rfind("}")
    return body.rfind("}", 0, outer_brace) + 1


def _decode(text: str) -> Node | None:
    try:
        return msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        # The names of some kernels are stray bytes.
        stray = [character for character in _CONTROL_CHARACTERS if character in text]
    for character in stray:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return _decode(text) if stray else None
