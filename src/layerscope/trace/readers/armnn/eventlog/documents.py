"""Finds the profiler's JSON documents in a console log, and parses each one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

import msgspec

from layerscope.trace.json_values import JSON_ERRORS
from layerscope.trace.readers.armnn.eventlog.keys import MAX_DEPTH, UNFINISHED, Node
from layerscope.trace.readers.armnn.eventlog.lines import LineParser
from layerscope.trace.source import Data, release
from layerscope.trace.text import blocks_of_lines, line_prefix

_ROOT = re.compile(rb'"ArmNN"\s*:\s*\{')
_INFERENCES = b'"inference_measurements'
_FIRST_KEY_OF_2018 = re.compile(rb'\{\s*"inference_measurements("\s*:\s*\{)')
# A program's locale can put commas into numbers, and 12,500000 is valid JSON for two of them.
_COMMA_IN_NUMBER = re.compile(rb'"raw": \[\r?\n[ \t]*-?[\d.]+,\d')
_ESCAPES = {bytes([code]): b"\\u%04x" % code for code in range(32) if chr(code) not in "\t\n\r"}
_CLOSE_UNFINISHED = b",%b:true}" % msgspec.json.encode(UNFINISHED)


class Document(NamedTuple):
    root: Node  # the value of "ArmNN"
    line: int
    text: bytes  # from the root's brace up to the next document
    console: bytes  # the output after the document, and for the first document also that before it
    cut_at: int | None = None  # the last line, if the document is cut short
    gap_at: int | None = None  # the first line where some lines are missing
    has_decimal_commas: bool = False

    def line_of(self, position: int) -> int:
        return self.line + self.text.count(b"\n", 0, position)

    @property
    def damage(self) -> str | None:
        """Says why `root` is not all of the document, as the end of a sentence that begins "it"."""
        if self.has_decimal_commas:
            return "has commas inside its numbers; run the program with LC_ALL=C"
        faults = [f"is damaged at line {self.gap_at:,}"] if self.gap_at else []
        if self.cut_at:
            faults.append(f"is cut short at line {self.cut_at:,}")
        return " and ".join(faults) or None


def read_documents(data: Data) -> Iterator[Document]:
    found = _ROOT.search(data)
    earlier = data[: found.start()] if found else b""
    line = 1 + earlier.count(b"\n")
    while found:
        following = _ROOT.search(data, found.end())
        end = following.start() if following else len(data)
        body = data[found.end() - 1 : end]
        before = str(data[max(found.start() - 1000, 0) : found.start()], "utf-8", "replace")
        release(data, found.start(), end)
        indent = before.rpartition("\n")[2]
        if prefix := line_prefix(before, len(before)):
            indent = indent[len(indent.rstrip()) :]
            body = prefix.sub("\n", str(body, "utf-8", "replace")).encode()
        document = _parse(body, indent.encode() if indent.isspace() else b"", line)
        yield document._replace(console=earlier + document.console)
        if following:
            line = document.line_of(len(body))
        found, earlier = following, b""


def _parse(body: bytes, indent: bytes, line: int) -> Document:
    """`body` begins with the brace after "ArmNN", and `indent` is that line's."""
    document = Document({}, line, body, console=body)
    if _COMMA_IN_NUMBER.match(body, body.find(b'"raw"')):
        return document._replace(has_decimal_commas=True)
    if end := _end_of_root(body, indent):
        if (root := _decode(body, end)) is not None:
            return document._replace(root=root, console=body[end:])
    elif indent:
        end = body.rfind(indent[-1:] + b"}") + 2
        if (root := _decode(body, end, _missing_braces(body, end, indent))) is not None:
            return document._replace(root=root, console=body[end:], cut_at=_last_line(document))
    parser = LineParser(str(body, "utf-8", "replace"), len(indent))
    return document._replace(
        root=parser.root,
        cut_at=_last_line(document) if parser.is_cut_short else None,
        gap_at=None if parser.lines_before_gap is None else line + parser.lines_before_gap,
    )


def _end_of_root(body: bytes, indent: bytes) -> int:
    """Returns the position after the closing brace, or 0."""
    if indent:
        closing = b"\n%b}" % indent
        # The details, which come first, have braces with the same indent.
        position = body.rfind(closing, max(body.find(_INFERENCES), 0))
        return position + len(closing) if position >= 0 else 0
    first_line = body.partition(b"\n")[0]
    outer_brace = (first_line if first_line.rstrip().endswith(b"}}") else body).rfind(b"}")
    return body.rfind(b"}", 0, outer_brace) + 1


def _last_line(document: Document) -> int:
    end = len(document.text)
    while document.text[end - 1 : end].isspace():  # rstrip() would copy a large text
        end -= 1
    return document.line_of(end)


def _missing_braces(body: bytes, end: int, indent: bytes) -> bytes:
    """Returns what closes a document that is cut short, after the closing brace that ends at `end`."""
    section = body.find(_INFERENCES, 0, end)
    step = section - body.rfind(b"\n", 0, section) - 1 - len(indent)
    if section < 0 or step <= 0:
        return b""
    last_indent = end - body.rfind(b"\n", 0, end) - 2
    return _CLOSE_UNFINISHED * min((last_indent - len(indent)) // step, MAX_DEPTH)


def _decode(body: bytes, end: int, closing: bytes = b"") -> Node | None:
    first_key = _FIRST_KEY_OF_2018.match(body)
    if not first_key and not closing:
        with suppress(*JSON_ERRORS):
            return msgspec.json.decode(memoryview(body)[:end], type=dict)
    text = bytearray()
    numbers = count(1)
    for block in blocks_of_lines(body, end):
        block = _without_stray_bytes(block)
        text += _with_running_numbers(block, first_key[1], numbers) if first_key else block
    text += closing
    try:
        return msgspec.json.decode(text, type=dict)
    except JSON_ERRORS:
        return None


def _without_stray_bytes(block: bytes) -> bytes:
    """Arm NN can print any bytes as the name of a kernel."""
    if not block.isascii():
        block = str(block, "utf-8", "replace").encode()
    for character, escape in _ESCAPES.items():
        if character in block:
            block = block.replace(character, escape)
    return block


def _with_running_numbers(block: bytes, end_of_key: bytes, numbers: Iterator[int]) -> bytes:
    """The 2018 form has none, so its keys repeat, and a JSON parser would keep only the last of each."""
    # Long arrays before and after the keys need no work.
    start, end = max(block.find(b"{") - len(end_of_key), 0), block.rfind(b"{") + 1
    keys = block[start:end]
    template = keys.replace(b"%", b"%%").replace(end_of_key, b"_#%d" + end_of_key)
    return block[:start] + template % tuple(islice(numbers, keys.count(end_of_key))) + block[end:]
