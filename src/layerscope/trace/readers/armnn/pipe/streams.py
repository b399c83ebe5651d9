"""Splits a capture into streams, one for each process, and those into chunks that decode on their own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layerscope.errors import DecodeError
from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.decode import PASS, PASS_AND_COUNT, STOP, hurry
from layerscope.trace.source import Data
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import CAPTURE_HEADS
from layerscope.wire.messages import decode_message, has_zeroed_header
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_NAMES, KIND_MASK, Frame, Header
from layerscope.wire.resync import Gap, walk
from layerscope.wire.timeline_directory import TimelineDirectory

# A stream's first chunk is read before the others start, so it is short.
_FIRST_CHUNK = 1 << 17
_PROBLEMS_LISTED = 10
# Each of these costs about a millisecond, however few bytes it takes.
STREAM_LIMIT = 4096
BREAK_LIMIT = 10_000  # places where the framing breaks, or the layout of the records changes
_BULK = (Header.TIMELINE_MESSAGES.value, *CAPTURE_HEADS)


@dataclass(eq=False)
class Stream:
    """What one process says outside its records, and what was wrong with its bytes."""

    order: ByteOrder
    metadata: StreamMetadata | None = None
    counter_directories: list[CounterDirectory] = field(default_factory=list)
    directory: TimelineDirectory | None = None
    guessed_directory: TimelineDirectory | None = None
    has_records: bool = False
    skipped_packets: int = 0
    skipped_records: int = 0
    _listed: list[Problem] = field(default_factory=list)
    _unlisted: int = 0
    past_limit: Problem | None = None

    def note(self, kind: ProblemKind, message: str, offset: int) -> None:
        if len(self._listed) < _PROBLEMS_LISTED:
            self._listed.append(Problem(kind, message, offset))
        else:
            self._unlisted += 1

    @property
    def problems(self) -> list[Problem]:
        rest = Problem(ProblemKind.DAMAGED, f"{self._unlisted:,} more places are damaged.")
        listed = sorted(self._listed, key=lambda problem: problem.offset or 0) + [rest] * bool(self._unlisted)
        return [self.past_limit, *listed] if self.past_limit else listed


class Chunk(NamedTuple):
    """Packets that follow each other. `cut_packet` is the offset of the last one, if its end is missing."""

    stream: Stream
    start: int
    end: int
    directory: TimelineDirectory | None
    cut_packet: int | None = None


class HiddenStreamError(Exception):
    """A packet that was passed unread is a cut one, with the start of another capture inside."""


def chunks(data: Data, order: ByteOrder, size: int, wary: bool = False) -> Iterator[Chunk]:
    """Yields at least one chunk for each stream, of about `size` bytes. `wary` looks inside every packet."""
    held: list[Chunk] = []
    for chunk in _Splitter(data, order, size).chunks(wary):
        # Release 20.02 can send records before their directory.
        if held and (chunk.directory or chunk.stream is not held[0].stream):
            yield from (early._replace(directory=early.stream.directory) for early in held)
            held.clear()
        if chunk.directory:
            yield chunk
        else:
            held.append(chunk)
    yield from held


class _Splitter:
    def __init__(self, data: Data, order: ByteOrder, size: int) -> None:
        self._data, self._bytes, self._size = data, np.frombuffer(data, np.uint8), size
        self._stream = Stream(order)
        self._begun = False
        self._streams, self._breaks = 1, 0
        self._zeroed_until: int | None = None
        self._start, self._stop = 0, min(size, _FIRST_CHUNK)
        self._actions = np.zeros(1 << 16, np.uint8)
        self._actions[[kind >> 16 for kind in _BULK]] = PASS
        self._hurry = hurry.sized(len(data) // 128)

    def chunks(self, wary: bool) -> Iterator[Chunk]:
        for step in walk(self._data, self._stream.order, None if wary else self._pass_bulk):
            if cause := self._limit_met(step):
                message = f"The file has more than {cause}, so it was not read past byte {step.start:,}."
                self._stream.past_limit = Problem(ProblemKind.LIMIT, message, step.start)
                yield self._close(step.start)
                return
            if isinstance(step, Gap):
                self._breaks += 1
                if step.frame and step.frame.header == Header.STREAM_METADATA:
                    yield from self._begin_stream(step.frame, None)
                self._stream.note(
                    ProblemKind.TRUNCATED if step.cut else ProblemKind.DAMAGED, step.message, step.start
                )
                yield self._close(step.end, step.start) if step.frame else self._close(step.start)
                self._start = step.end
                continue
            yield from self._read(step)
            if step.end >= self._stop:
                yield self._close(step.end)
        yield self._close(len(self._data))

    def _limit_met(self, step: Frame | Gap) -> str | None:
        frame = step.frame if isinstance(step, Gap) else step
        if self._streams >= STREAM_LIMIT and frame and frame.header == Header.STREAM_METADATA:
            return f"{STREAM_LIMIT:,} processes (layerscope batch takes any number of files)"
        if self._breaks + isinstance(step, Gap) > BREAK_LIMIT:
            return f"{BREAK_LIMIT:,} damaged places or changes of layout"
        return None

    def _read(self, frame: Frame) -> Iterator[Chunk]:
        kind = frame.header & KIND_MASK
        known = frame.header == Header.STREAM_METADATA or (kind and kind in HEADER_NAMES)
        message = damage = None
        if not known:
            self._stream.skipped_packets += 1
            self._actions[kind >> 16] = PASS_AND_COUNT if kind else STOP
        elif kind not in _BULK:
            try:
                message = decode_message(frame.packet(self._data))
            except DecodeError as error:
                damage = error
        follows_zeros = self._zeroed_until == frame.start
        if frame.header == Header.STREAM_METADATA:
            if self._begun and has_zeroed_header(frame.packet(self._data)):
                self._zeroed_until = frame.end
            else:
                yield from self._begin_stream(frame, message if isinstance(message, StreamMetadata) else None)
        else:
            if follows_zeros and kind == Header.COUNTER_DIRECTORY:
                yield from self._begin_stream(frame, None)
            if not (self._begun or self._stream.metadata or self._stream.problems):
                self._stream.note(
                    ProblemKind.DAMAGED,
                    "The start of the capture, with its metadata, is missing.",
                    frame.start,
                )
            self._begun = True
        stream = self._stream
        if damage:
            stream.note(ProblemKind.DAMAGED, f"A packet was skipped: {damage}.", frame.start)
        elif isinstance(message, CounterDirectory) and message not in stream.counter_directories[-1:]:
            stream.counter_directories.append(message)
        elif isinstance(message, TimelineDirectory):
            if stream.directory not in (None, message):
                self._breaks += 1
                yield self._close(frame.start)
            stream.directory = message

    def _begin_stream(self, frame: Frame, metadata: StreamMetadata | None) -> Iterator[Chunk]:
        # A target repeats its metadata until the host acknowledges.
        differs = metadata is not None and self._stream.metadata not in (None, metadata)
        if self._begun or differs:
            yield self._close(frame.start)
            self._stream, self._begun = Stream(frame.order), False
            self._streams += 1
            self._stop = frame.start + min(self._size, _FIRST_CHUNK)
        self._stream.order, self._stream.metadata = frame.order, metadata or self._stream.metadata

    def _pass_bulk(self, at: int, order: ByteOrder) -> int:
        at, skipped = self._hurry(self._bytes, at, self._stop, order is ByteOrder.BIG, self._actions)
        self._stream.skipped_packets += skipped
        return at

    def _close(self, end: int, cut_packet: int | None = None) -> Chunk:
        chunk = Chunk(self._stream, self._start, end, self._stream.directory, cut_packet)
        self._start, self._stop = end, end + self._size
        return chunk
