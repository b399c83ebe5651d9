"""Splits a capture into streams, one for each process, and those into chunks that decode on their own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layerscope.errors import DecodeError
from layerscope.text import counted
from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.decode import PASS, PASS_AND_COUNT, STOP, skip_packets
from layerscope.trace.readers.armnn.pipe.loss import Activations
from layerscope.trace.source import Data, release
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import CAPTURE_HEADS
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_NAMES, KIND_MASK, Frame, Header, Packet
from layerscope.wire.resync import Gap, walk
from layerscope.wire.streams import StreamBoundaries
from layerscope.wire.timeline_directory import TimelineDirectory

# A stream's first chunk is read before the others start, so it is short. A small capture needs no other.
_FIRST_CHUNK = 1 << 20
_PROBLEMS_LISTED = 10
# Each of these costs about a millisecond, however few bytes it takes.
STREAM_LIMIT = 4096
BREAK_LIMIT = 10_000  # places where the framing breaks, or the layout of the records changes
_BULK = (Header.TIMELINE_MESSAGES.value, *CAPTURE_HEADS)


@dataclass(eq=False)
class Stream:
    """What one process says outside its records, and what was wrong with its bytes."""

    order: ByteOrder
    start: int = 0
    metadata: StreamMetadata | None = None
    counter_directories: list[CounterDirectory] = field(default_factory=list)
    directory: TimelineDirectory | None = None
    guessed_directory: TimelineDirectory | None = None
    activations: Activations = field(default_factory=Activations)
    has_records: bool = False
    skipped_packets: int = 0
    skipped_records: int = 0
    _listed: list[Problem] = field(default_factory=list)
    _unlisted: int = 0
    past_limit: Problem | None = None

    def note(self, message: str, offset: int, kind: ProblemKind = ProblemKind.DAMAGED) -> None:
        if len(self._listed) < _PROBLEMS_LISTED:
            self._listed.append(Problem(kind, message, offset))
        else:
            self._unlisted += 1

    @property
    def problems(self) -> list[Problem]:
        listed = sorted(self._listed, key=lambda problem: problem.offset or 0)
        if self._unlisted:
            message = f"Damage was also found in {counted(self._unlisted, 'other place')}."
            listed.append(Problem(ProblemKind.DAMAGED, message))
        return [self.past_limit, *listed] if self.past_limit else listed


class Chunk(NamedTuple):
    """Packets that follow each other. `cut_packet` is the offset of the last one, if its end is missing."""

    stream: Stream
    start: int
    end: int
    directory: TimelineDirectory | None
    cut_packet: int | None = None


class HiddenStreamError(Exception):
    """A packet that was skipped unread is cut short, and another capture starts inside it."""


def chunks(data: Data, order: ByteOrder, size: int, thorough: bool = False) -> Iterator[Chunk]:
    """Yields at least one chunk for each stream, of about `size` bytes.

    A `thorough` reading looks inside every packet for the start of another capture.
    """
    held: list[Chunk] = []
    for chunk in _Splitter(data, order, size).chunks(thorough):
        # Release 20.02 can send records before their directory.
        if held and (chunk.directory or chunk.stream is not held[0].stream):
            yield from (early._replace(directory=early.stream.directory) for early in held)
            held.clear()
        if chunk.directory:
            yield chunk
        else:
            held.append(chunk)
            release(data, chunk.start, chunk.end)  # a capture with no timeline is held to its end
    yield from held


class _Splitter:
    """Reads the few packets that describe a stream. A kernel skips the others, which `scan` decodes."""

    def __init__(self, data: Data, order: ByteOrder, size: int) -> None:
        self._data, self._bytes, self._size = data, np.frombuffer(data, np.uint8), size
        self._stream = Stream(order)
        self._boundaries = StreamBoundaries()
        self._streams, self._breaks = 1, 0
        self._start, self._stop = 0, min(size, _FIRST_CHUNK)
        self._actions = np.full(1 << 16, STOP, np.uint8)
        self._actions[[kind >> 16 for kind in _BULK]] = PASS
        self._skip_packets = skip_packets.sized(len(data) // 128)

    def chunks(self, thorough: bool) -> Iterator[Chunk]:
        for step in walk(self._data, self._stream.order, None if thorough else self._pass_bulk):
            if isinstance(step, Gap):
                self._breaks += 1
            if cause := self._limit_met(step):
                message = f"The file has more than {cause}, so it was not read past byte {step.start:,}."
                self._stream.past_limit = Problem(ProblemKind.LIMIT, message, step.start)
                yield self._close(step.start)
                return
            if isinstance(step, Gap):
                yield from self._skip(step)
                continue
            yield from self._read(step.packet(self._data))
            if step.end >= self._stop:
                yield self._close(step.end)
        yield self._close(len(self._data))

    def _skip(self, gap: Gap) -> Iterator[Chunk]:
        if gap.frame and gap.frame.header == Header.STREAM_METADATA:
            yield from self._follow(gap.frame.packet(self._data))
        if gap.cut:
            message = f"The packet at byte {gap.start:,} is cut short at byte {gap.end:,}."
            self._stream.note(message, gap.start, ProblemKind.TRUNCATED)
        else:
            message = f"Bytes {gap.start:,} to {gap.end:,} hold no valid packet and were skipped."
            self._stream.note(message, gap.start)
        # The whole records of a cut packet still count.
        yield self._close(gap.end, cut_packet=gap.start) if gap.frame else self._close(gap.start)
        self._start = gap.end

    def _limit_met(self, step: Frame | Gap) -> str | None:
        frame = step.frame if isinstance(step, Gap) else step
        if self._streams >= STREAM_LIMIT and frame and frame.header == Header.STREAM_METADATA:
            return f"{STREAM_LIMIT:,} processes (layerscope batch takes any number of files)"
        if self._breaks > BREAK_LIMIT:
            return f"{BREAK_LIMIT:,} damaged places or changes of layout"
        return None

    def _follow(self, packet: Packet) -> Iterator[Chunk]:
        """Ends the current stream, if the packet begins another."""
        if self._boundaries.begins_stream(packet):
            yield self._close(packet.offset)
            self._stream = Stream(packet.order, packet.offset)
            self._streams += 1
            self._stop = packet.offset + min(self._size, _FIRST_CHUNK)
        self._stream.order = packet.order

    def _read(self, packet: Packet) -> Iterator[Chunk]:
        is_first = not (self._boundaries.past_metadata or self._stream.metadata or self._stream.problems)
        if is_first and packet.header != Header.STREAM_METADATA:
            self._stream.note("The start of the capture, with its metadata, is missing.", packet.offset)
        yield from self._follow(packet)
        stream = self._stream
        stream.activations.take(packet.kind)
        if packet.kind not in HEADER_NAMES:
            stream.skipped_packets += 1
            if packet.header & KIND_MASK:  # or else the kernel would skip metadata too
                self._actions[packet.header >> 16] = PASS_AND_COUNT
        try:
            message = None if packet.kind in _BULK else decode_message(packet)
        except DecodeError as error:
            stream.note(f"A packet was skipped: {error}.", packet.offset)
            return
        if isinstance(message, StreamMetadata):
            stream.metadata = message
        elif isinstance(message, CounterDirectory) and message not in stream.counter_directories[-1:]:
            stream.counter_directories.append(message)
        elif isinstance(message, TimelineDirectory):
            if stream.directory not in (None, message):
                self._breaks += 1
                yield self._close(packet.offset)
            elif stream.directory is None and stream.activations.came_on_late:
                yield self._close(packet.offset)  # so that `gather` can count the samples before the timeline
            stream.directory = message

    def _pass_bulk(self, at: int, order: ByteOrder) -> int:
        at, skipped = self._skip_packets(self._bytes, at, self._stop, order is ByteOrder.BIG, self._actions)
        self._stream.skipped_packets += skipped
        return at

    def _close(self, end: int, cut_packet: int | None = None) -> Chunk:
        chunk = Chunk(self._stream, self._start, end, self._stream.directory, cut_packet)
        self._start, self._stop = end, end + self._size
        return chunk
