"""Follows a target's packets, to know which stream each belongs to and how its records are laid out."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import chain
from typing import Iterator, NamedTuple

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.messages import is_filler
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_SIZE, MAGIC_ORDERS, Header, Packet
from layerscope.wire.salvage import CutPacket, SalvagingReader
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import RELEASED_DIRECTORIES, TimelineDirectory

# Arm NN has 15 buffers of 4 KiB, so a directory that was overtaken comes well within this many bytes.
WAIT_LIMIT = 256 << 10


class StreamItem(NamedTuple):
    """A packet or a piece of damage. `stream` counts from 0; `codec` is set for a packet of records."""

    item: Packet | DecodeError
    stream: int
    codec: TimelineCodec | None = None


class StreamBoundaries:
    """Tells at which packets another stream begins, as in files that were joined with `cat`."""

    def __init__(self) -> None:
        self.past_metadata = False
        self._metadata: StreamMetadata | None = None
        self._lost_magic = False

    def begins_stream(self, packet: Packet) -> bool:
        """Takes each packet in turn. The first stream has begun before the first packet."""
        after_lost_magic, self._lost_magic = self._lost_magic, False
        if packet.header != Header.STREAM_METADATA:
            self.past_metadata = True
            return after_lost_magic and packet.kind == Header.COUNTER_DIRECTORY
        if is_filler(packet):
            return False
        if self.past_metadata and packet.body[:4] not in MAGIC_ORDERS:
            # It is damaged metadata if a counter directory follows, and otherwise a damaged header.
            self._lost_magic = True
            return False
        begins, self.past_metadata = self.past_metadata, False
        with suppress(DecodeError):
            # A target repeats the same metadata until the host acknowledges it.
            previous, self._metadata = self._metadata, StreamMetadata.from_packet(packet)
            begins |= previous not in (None, self._metadata)
        return begins


def guess_directory(packets: list[Packet], order: ByteOrder) -> TimelineDirectory:
    """Returns the directory of the release whose layouts fit most of these packets of records."""
    codecs = [TimelineCodec(directory, order) for directory in RELEASED_DIRECTORIES]
    best = max(codecs, key=lambda codec: sum(_readable(codec, each) == len(each.body) for each in packets))
    return best.directory


class StreamTracker:
    """Takes bytes or packets, and gives back packets and damage in the order of the stream.

    Release 20.02 can send records before their directory, so they wait for it. If it is lost, the layouts of
    the release that fit them best are used, and an error says so.
    """

    def __init__(self) -> None:
        self._reader = SalvagingReader()
        self._stream = 0
        self._boundaries = StreamBoundaries()
        self._codec: TimelineCodec | None = None
        self._waiting: list[Packet | DecodeError] = []
        self._waited = 0
        self._ready: deque[StreamItem] = deque()

    def feed(self, data: bytes | bytearray | memoryview) -> Iterator[StreamItem]:
        return chain(self._drain(), chain.from_iterable(map(self.take, self._reader.feed(data))))

    def take(self, item: Packet | DecodeError) -> Iterator[StreamItem]:
        """Returns what can be decoded now. What is not taken from the result comes with the next call."""
        if isinstance(item, Packet):
            self._follow(item)
        # Most packets need not wait. A CutPacket is of another type, since `_release` must trim it.
        if type(item) is Packet and not self._waiting and (self._codec or not _has_records(item)):
            self._ready.append(StreamItem(item, self._stream, self._codec if _has_records(item) else None))
            return self._drain()
        self._waiting.append(item)
        self._waited += HEADER_SIZE + len(item.body if isinstance(item, Packet) else b"")
        if self._codec or not _has_records(self._waiting[0]) or self._waited > WAIT_LIMIT:
            self._release()
        return self._drain()

    def finish(self) -> Iterator[StreamItem]:
        for item in self._reader.finish():
            yield from self.take(item)
        self._release()
        yield from self._drain()

    def _follow(self, packet: Packet) -> None:
        if self._boundaries.begins_stream(packet):
            self._release()
            self._stream, self._codec = self._stream + 1, None
        if packet.kind == Header.TIMELINE_DIRECTORY:
            # A bad directory is for whoever decodes the packet to report.
            with suppress(DecodeError):
                self._codec = TimelineCodec(TimelineDirectory.from_packet(packet), packet.order)

    def _release(self) -> None:
        packets = [item for item in self._waiting if isinstance(item, Packet) and _has_records(item)]
        if packets and self._codec is None:
            order = packets[0].order
            self._codec = TimelineCodec(guess_directory(packets, order), order)
            cause = "the timeline directory is missing, so the layouts were guessed for the records"
            self._waiting.insert(0, DecodeError(cause, packets[0].offset))
        for item in self._waiting:
            codec = self._codec if _has_records(item) else None
            if codec and isinstance(item, CutPacket):
                item = Packet(*item)._replace(body=item.body[: _readable(codec, item)])
            self._ready.append(StreamItem(item, self._stream, codec))
        self._waiting, self._waited = [], 0

    def _drain(self) -> Iterator[StreamItem]:
        while self._ready:
            yield self._ready.popleft()


def _has_records(item: Packet | DecodeError) -> bool:
    return isinstance(item, Packet) and item.kind == Header.TIMELINE_MESSAGES


def _readable(codec: TimelineCodec, packet: Packet) -> int:
    """Returns how many bytes of the body are good records."""
    try:
        list(codec.decode(packet))
    except DecodeError as error:
        return error.offset - packet.reader().offset
    return len(packet.body)
