"""The events of a profile: a JSON array with one event on each line, written when the event ends."""

import json
import re
from typing import Annotated

import msgspec

from layerscope.trace.model import LONGEST_NS, Problem, ProblemKind

_ARRAY = re.compile(r"\[\s*\{")
_BEFORE_NAME, _AFTER_NAME = '"name" :"', '","args" : '

Microseconds = Annotated[float, msgspec.Meta(ge=0, le=2**62 // 1000)]
Identifier = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Arguments(msgspec.Struct, frozen=True, gc=False):
    op_name: str | None = None
    provider: str | None = None
    node_index: str | int | None = None
    parent_name: str | None = None
    # These repeat in every run, so they are parsed once for each node.
    input_type_shape: msgspec.Raw = msgspec.Raw(b"[]")
    output_type_shape: msgspec.Raw = msgspec.Raw(b"[]")


class Event(msgspec.Struct, gc=False):
    cat: str
    name: str
    ts: Microseconds
    dur: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_NS // 1000)]
    pid: Identifier | None = None
    tid: Identifier = 0
    args: Arguments = Arguments()


_ALL = msgspec.json.Decoder(list[Event], strict=False)
_ONE = msgspec.json.Decoder(Event, strict=False)
_UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError)


def read_events(text: str) -> tuple[list[Event], list[Problem]]:
    cause = "it is not a JSON array"
    if array := _ARRAY.search(text):
        end = text.rfind("]") + 1
        try:
            return _ALL.decode(
                text if array.start() == 0 and text[end:].isspace() else text[array.start() : end]
            ), []
        except _UNREADABLE as error:
            cause = str(error)
    return _read_lines(text, cause)


def _read_lines(text: str, cause: str) -> tuple[list[Event], list[Problem]]:
    """Keeps what it can of a profile that is cut short, joined to another, or mixed with other output."""
    events = []
    skipped = []
    closed = False
    number = 0
    for number, line in enumerate(text.rstrip().split("\n"), 1):
        if '"cat"' not in line:
            closed = closed or line.rstrip().endswith("]")
            continue
        closed = False
        if event := _read_line(line[line.find("{") : line.rfind("}") + 1]):
            events.append(event)
        else:
            skipped.append(number)
    if not events:
        return [], [
            Problem(ProblemKind.UNREADABLE, f"the ONNX Runtime profile is cut short or damaged: {cause}")
        ]
    problems = []
    if not closed:
        problems.append(
            Problem(ProblemKind.TRUNCATED, f"the ONNX Runtime profile is cut short at line {number:,}")
        )
        skipped = [line for line in skipped if line != number]
    if skipped:
        message = (
            f"{len(skipped):,} lines of the profile are not valid events; the first is line {skipped[0]:,}"
        )
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    return events, problems


def _read_line(line: str) -> Event | None:
    try:
        return _ONE.decode(line)
    except _UNREADABLE:
        # Some releases write names without escaping, and a comma after the last shape.
        head, _, rest = line.partition(_BEFORE_NAME)
        name, found, tail = rest.rpartition(_AFTER_NAME)
        escaped = head + _BEFORE_NAME + json.dumps(name)[1:-1] + found + tail
        repaired = (escaped if found else line).replace("},]", "}]")
    try:
        return _ONE.decode(repaired)
    except _UNREADABLE:
        return None
