"""Reads a profile's events into columns. A profile is a JSON array with one event on each line."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
import polars as pl

from layerscope.text import counted
from layerscope.trace.json_values import JSON_ERRORS, TIMES_IN_NANOSECONDS
from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.model import ID, LONGEST_NS, Problem, ProblemKind
from layerscope.trace.source import Data, OpenFile
from layerscope.trace.tensors import Tensor
from layerscope.trace.text import blocks_of_lines, cleaned, text_of

NODE_SUFFIX = "_kernel_time"

_LONGEST_LINE = 1 << 20
_ARRAY = re.compile(r"\[\s*\{")
_BEFORE_NAME, _AFTER_NAME = '"name" :"', '","args" : '
_Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
_Shape = Annotated[tuple[_Dimension, ...], msgspec.Meta(max_length=RANK_LIMIT)]


class _Arguments(msgspec.Struct, frozen=True, gc=False):
    op_name: str | None = None
    provider: str | None = None
    node_index: str | int | None = None
    graph_index: str | int | None = None  # its name in early releases
    parent_name: str | None = None
    # The shapes repeat in every run, so each different text is parsed only once, later.
    input_type_shape: msgspec.Raw = msgspec.Raw()
    output_type_shape: msgspec.Raw = msgspec.Raw()
    parameter_size: _Integer | None = None
    activation_size: _Integer | None = None
    output_size: _Integer | None = None
    mem_bytes_in_use: _Integer | None = None
    mem_in_use_peak: _Integer | None = None
    mem_arena_held: _Integer | None = None


class _JsonEvent(msgspec.Struct, gc=False):
    cat: str
    name: str
    ts: Annotated[float, msgspec.Meta(ge=0, le=2**61 // 1000)]
    dur: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_NS // 1000)]
    pid: _Integer | None = None
    tid: _Integer = 0
    args: _Arguments = _Arguments()


_Block = tuple[list[_JsonEvent], Sequence[int | None]]  # some events, and the line of each
_ALL = msgspec.json.Decoder(list[_JsonEvent], strict=False)
_ONE = msgspec.json.Decoder(_JsonEvent, strict=False)
_TENSORS = msgspec.json.Decoder(list[dict[str, _Shape]], strict=False)
# Stands for the bracket that opens a profile, since files can be joined with cat.
_OPENING = _JsonEvent("Opening", "", 0, 0)


class EventKind(IntEnum):
    OPENING = auto()
    LOADING = auto()
    OTHER_PHASE = auto()
    RUN = auto()
    BEFORE_NODE = auto()
    NODE = auto()
    KERNEL = auto()
    WEBGPU_PROGRAM = auto()
    OTHER = auto()


class EventType(NamedTuple):
    """What stays the same each time that a node, a kernel or a run is recorded."""

    category: str
    name: str
    operator: str | None
    provider: str | None
    node_index: str | int | None
    parent_name: str | None

    @property
    def kind(self) -> EventKind:
        if self.category == _OPENING.cat:
            return EventKind.OPENING
        if self.category == "Kernel":
            return EventKind.KERNEL
        if self.category == "Api" and self.name.count("&") >= 2:
            return EventKind.WEBGPU_PROGRAM
        if self.name.endswith(NODE_SUFFIX):
            return EventKind.NODE
        if self.name.endswith("_fence_before"):
            return EventKind.BEFORE_NODE
        if self.name == "model_run":
            return EventKind.RUN
        if self.category == "Session" and not self.name.endswith("Executor::Execute"):
            return EventKind.LOADING if self.name.startswith("model_loading") else EventKind.OTHER_PHASE
        return EventKind.OTHER


class Operands(NamedTuple):
    """The tensors of one execution of a node. The texts are JSON, and the sizes are in bytes."""

    input_text: bytes
    output_text: bytes
    parameter_size: int | None
    activation_size: int | None
    output_size: int | None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return _tensors_of(self.input_text)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return _tensors_of(self.output_text)


@lru_cache(maxsize=4096)
def _tensors_of(text: bytes) -> tuple[Tensor, ...]:
    """Parses a list such as `[{"float":[1,8]}]`. It omits weights that the provider has repacked."""
    try:
        return tuple(Tensor(shape, kind) for each in _TENSORS.decode(text) for kind, shape in each.items())
    except JSON_ERRORS:
        return ()


class Profile(NamedTuple):
    """`events` has a row for each event, in the file's order. Its `type` and `operands` index the lists."""

    events: pl.DataFrame
    types: list[EventType]
    operands: list[Operands]
    pid: int | None
    problems: list[Problem]

    def by_type(self, value_of: Callable[[EventType], object], dtype: Any = pl.Boolean) -> pl.Expr:
        """Returns a column with a value for each event, which is worked out only once for each type."""
        return pl.lit(pl.Series(list(map(value_of, self.types)), dtype=dtype)).gather(pl.col("type"))


def read_events(file: OpenFile) -> Profile:
    cause = "it is not a JSON array"
    if not _has_an_event_on_each_line(file.data):
        text = text_of(file)
        if array := _ARRAY.search(text):
            try:
                events = _ALL.decode(text[array.start() : text.rfind("]") + 1])
                return _as_columns([(events, [None] * len(events))], [])
            except JSON_ERRORS as error:
                cause = str(error)
    problems: list[Problem] = []
    profile = _as_columns(_events_by_line(file, problems), problems)
    if problems and all(each.kind is EventKind.OPENING for each in profile.types):
        problems[:] = [Problem(ProblemKind.UNREADABLE, f"the profile is cut short or damaged: {cause}")]
    elif profile.types and profile.types[0].kind in (EventKind.NODE, EventKind.RUN, EventKind.OTHER):
        message = "the start of the profile is missing, so its first run may not be the session's first"
        problems.append(Problem(ProblemKind.TRUNCATED, message))
    return profile


def _has_an_event_on_each_line(data: Data) -> bool:
    first = max(data.find(b'"cat"'), 0)
    start = data.rfind(b"\n", 0, first) + 1
    line = data[start : start + _LONGEST_LINE].partition(b"\n")[0]
    return line.count(b'"cat"') == 1 and b'"dur"' in line and b"[{" not in line[: first - start]


def _events_by_line(file: OpenFile, problems: list[Problem]) -> Iterator[_Block]:
    """Keeps what it can of a profile that is cut short, joined to another, or mixed with other output."""
    damaged: list[int] = []
    after_the_end: list[int] = []
    is_closed = False
    number, last_number, last_line = 0, 0, ""
    for block in blocks_of_lines(file.data, len(file.data)):
        if file.options.progress:
            file.options.progress(len(block))
        if not is_closed and (events := _parse_clean_block(block)):
            first, number = number + 1, number + block.count(b"\n")
            last_number, last_line = number, ""
            is_one_a_line = len(events) == number + 1 - first
            yield events, range(first, number + 1) if is_one_a_line else [None] * len(events)
            continue
        events, lines = [], []
        for line in str(cleaned(block), "utf-8", "replace").removesuffix("\n").split("\n"):
            number += 1
            if '"cat"' in line:
                last_number, last_line = number, line
                event = _parse(line[line.find("{") : line.rfind("}") + 1])
                if event is None:
                    damaged.append(number)
                elif is_closed and not event.name.startswith("model_loading"):
                    after_the_end.append(number)
                else:
                    is_closed = False
                    events.append(event)
                    lines.append(number)
            elif line.rstrip().endswith("["):
                is_closed = False
                events.append(_OPENING)
                lines.append(number)
            elif line.rstrip().endswith("]") and line.count("]") > line.count("["):
                is_closed = True
        yield events, lines
    if not is_closed and not last_line.rstrip().endswith("}]"):
        problems.append(Problem(ProblemKind.TRUNCATED, f"the profile is cut short at line {last_number:,}"))
        damaged = [number for number in damaged if number != last_number]
    if damaged:
        message = (
            f"{counted(len(damaged), 'line')} could not be read as events; the first is line {damaged[0]:,}"
        )
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    if after_the_end:
        message = (
            f"{counted(len(after_the_end), 'event')} after the end of the profile, from line "
            f"{after_the_end[0]:,}, were left out. ONNX Runtime names its files to the second, so two "
            "sessions can write the same file: give each its own profile_file_prefix"
        )
        problems.append(Problem(ProblemKind.DAMAGED, message))


def _parse_clean_block(block: bytes) -> list[_JsonEvent]:
    """Returns no events unless the block holds nothing else."""
    try:
        return _ALL.decode(b"[%b]" % block.rstrip(b",\r\n")) if block.endswith((b",\n", b",\r\n")) else []
    except JSON_ERRORS:
        return []


def _parse(line: str) -> _JsonEvent | None:
    try:
        return _ONE.decode(line)
    except JSON_ERRORS:
        # Some releases write names without escaping, and a comma after the last shape.
        head, _, rest = line.partition(_BEFORE_NAME)
        name, found, tail = rest.rpartition(_AFTER_NAME)
        if found:
            line = head + _BEFORE_NAME + json.dumps(name)[1:-1] + found + tail
    try:
        return _ONE.decode(line.replace("},]", "}]"))
    except JSON_ERRORS:
        return None


def _as_columns(blocks: Iterable[_Block], problems: list[Problem]) -> Profile:
    types: dict[tuple[object, ...], int] = {}
    operands: dict[tuple[object, ...], int] = {}
    frames = []
    pid = None
    for events, lines in blocks:
        if pid is None:
            pid = next((event.pid for event in events if event.pid is not None), None)
        frames.append(_block_as_columns(events, lines, types, operands))
    event_types = list(map(EventType._make, types))
    kinds = pl.Series([each.kind for each in event_types], dtype=pl.UInt8)
    frame = pl.concat(frames, rechunk=False).with_row_index("event")
    frame = frame.with_columns(kind=kinds.gather(frame["type"]))
    return Profile(frame, event_types, list(map(Operands._make, operands)), pid, problems)


def _block_as_columns(
    events: list[_JsonEvent],
    lines: Sequence[int | None],
    types: dict[tuple[object, ...], int],
    operands: dict[tuple[object, ...], int],
) -> pl.DataFrame:
    """Numbers the types and the operands as they first appear."""
    type_numbers = []
    operand_numbers = []
    for event in events:
        args = event.args
        index = args.graph_index if args.node_index is None else args.node_index
        event_type = (event.cat, event.name, args.op_name, args.provider, index, args.parent_name)
        type_numbers.append(types.setdefault(event_type, len(types)))
        inputs, outputs = bytes(args.input_type_shape), bytes(args.output_type_shape)
        tensors = (inputs, outputs, args.parameter_size, args.activation_size, args.output_size)
        operand_numbers.append(operands.setdefault(tensors, len(operands)))
    columns = [
        pl.Series("line", lines, ID),
        pl.Series("type", type_numbers, ID),
        pl.Series("operands", operand_numbers, ID),
        pl.Series("tid", [event.tid for event in events], pl.Int64),
        pl.Series("ts", [event.ts for event in events], pl.Float64),
        pl.Series("dur", [event.dur for event in events], pl.Float64),
        pl.Series("in_use", [event.args.mem_bytes_in_use for event in events], pl.Int64),
        pl.Series("peak", [event.args.mem_in_use_peak for event in events], pl.Int64),
        pl.Series("reserved", [event.args.mem_arena_held for event in events], pl.Int64),
    ]
    return pl.DataFrame(columns).select(pl.exclude("ts", "dur"), **TIMES_IN_NANOSECONDS)
