"""Packets and their framing."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import TYPE_CHECKING, Iterator, NamedTuple, Union

from layerscope.errors import DecodeError, EncodeError
from layerscope.wire.binary import Body, ByteOrder

if TYPE_CHECKING:
    from mmap import mmap

Bytes = Union[bytes, bytearray, "mmap"]

HEADER_SIZE = 8
MAGIC = 0x45495434
MAGIC_ORDERS = {order.pack("I", MAGIC): order for order in ByteOrder}
ARM_PACKET_LIMIT = 4096
# The most that a timeline packet can announce. No packet of another family may be longer.
LENGTH_LIMIT = (1 << 24) - 1
SEQUENCE_FLAG = 1 << 24
TIMELINE_FAMILY = 1
FAMILY_SHIFT = 26
KIND_MASK = 0xFFFF0000


class Header(IntEnum):
    STREAM_METADATA = 0x00000000
    CONNECTION_ACKNOWLEDGED = 0x00010000
    COUNTER_DIRECTORY = 0x00020000
    REQUEST_COUNTER_DIRECTORY = 0x00030000
    PERIODIC_COUNTER_SELECTION = 0x00040000
    PER_JOB_COUNTER_SELECTION = 0x00050000
    ACTIVATE_TIMELINE = 0x00060000
    DEACTIVATE_TIMELINE = 0x00070000
    PERIODIC_COUNTER_CAPTURE = 0x0C000000
    COUNTERS_BEFORE_JOB = 0x0C080000
    COUNTERS_AFTER_JOB = 0x0C090000
    TIMELINE_DIRECTORY = 0x04000000
    TIMELINE_MESSAGES = 0x04010000


HEADER_NAMES = {header.value: header.name.lower().replace("_", " ") for header in Header}


class Packet(NamedTuple):
    """A header and its body. `offset` is where the header stood in the stream that it was read from."""

    header: int
    body: bytes = b""
    order: ByteOrder = ByteOrder.LITTLE
    offset: int = 0
    sequence: int | None = None

    @property
    def kind(self) -> int:
        """The header without a timeline packet's stream id: compare this with `Header`."""
        return self.header & KIND_MASK or self.header  # only a header of 0 is metadata

    @property
    def family(self) -> int:
        return self.header >> FAMILY_SHIFT

    @property
    def id(self) -> int:
        return self.header >> 16 & 0x3FF

    @property
    def name(self) -> str:
        return HEADER_NAMES.get(self.kind) or f"unknown packet {self.header:08x}"

    def reader(self) -> Body:
        before_body = HEADER_SIZE if self.sequence is None else HEADER_SIZE + 4
        return Body(self.body, self.order, self.offset + before_body, self.name)

    def encode(self) -> bytes:
        if len(self.body) > LENGTH_LIMIT:
            raise EncodeError(f"a packet holds at most {LENGTH_LIMIT:,} bytes, not {len(self.body):,}")
        if self.sequence is None:
            return self.order.pack("II", self.header, len(self.body)) + self.body
        if self.family != TIMELINE_FAMILY:
            raise EncodeError("only timeline packets have a sequence number")
        return self.order.pack("III", self.header, len(self.body) | SEQUENCE_FLAG, self.sequence) + self.body


class Frame(NamedTuple):
    """Where a packet lies in a buffer. `end` can be past the bytes that have arrived."""

    header: int
    order: ByteOrder
    start: int
    body_start: int
    end: int

    def packet(self, data: Bytes, base: int = 0) -> Packet:
        sequence = None
        if self.start + HEADER_SIZE < self.body_start <= len(data):
            (sequence,) = struct.unpack_from(self.order.value + "I", data, self.start + HEADER_SIZE)
        body = bytes(data[self.body_start : self.end])
        return Packet(self.header, body, self.order, base + self.start, sequence)


_HEADS = {order: struct.Struct(order.value + "II") for order in ByteOrder}


def metadata_order(data: Bytes, at: int) -> ByteOrder | None:
    """Returns the byte order of the stream metadata at `at`, or None if that is something else."""
    if data[at : at + 4] != b"\0\0\0\0":
        return None
    return MAGIC_ORDERS.get(bytes(data[at + HEADER_SIZE : at + HEADER_SIZE + 4]))


def frame_at(data: Bytes, at: int, order: ByteOrder, base: int = 0) -> Frame | None:
    """Reads the header at `at`. Returns None if more bytes are needed to tell its length."""
    if len(data) - at < HEADER_SIZE:
        return None
    header, length = _HEADS[order].unpack_from(data, at)
    body_start = at + HEADER_SIZE
    if header == Header.STREAM_METADATA and length:
        # Metadata sets the byte order, that of its own length included.
        if len(data) - body_start < 4:
            return None
        order = metadata_order(data, at) or order
        length = _HEADS[order].unpack_from(data, at)[1]
    elif header >> FAMILY_SHIFT == TIMELINE_FAMILY and length >> 24 == 1:
        body_start += 4
        length -= SEQUENCE_FLAG
    if length > LENGTH_LIMIT:
        raise DecodeError(f"a packet announces {length:,} bytes (the limit is {LENGTH_LIMIT:,})", base + at)
    return Frame(header, order, at, body_start, body_start + length)


class PacketReader:
    """Cuts a stream into packets, however its bytes are split. Metadata sets the byte order."""

    def __init__(self, order: ByteOrder = ByteOrder.LITTLE) -> None:
        self.order = order
        self._buffer = bytearray()
        self._base = 0
        self._at = 0

    @property
    def offset(self) -> int:
        """The bytes of the stream that whole packets have taken."""
        return self._base + self._at

    def feed(self, data: bytes | bytearray | memoryview) -> Iterator[Packet]:
        """Takes the bytes now. Packets that are not taken from the result come with the next call."""
        del self._buffer[: self._at]
        self._base += self._at
        self._at = 0
        self._buffer += data
        return iter(self._next, None)

    def finish(self) -> None:
        """Raises if the stream stopped inside a packet."""
        if self._at < len(self._buffer):
            raise DecodeError("the stream ends inside the packet that starts", self.offset)

    def _next(self) -> Packet | None:
        frame = frame_at(self._buffer, self._at, self.order, self._base)
        if frame is None or frame.end > len(self._buffer):
            return None
        self.order, self._at = frame.order, frame.end
        return frame.packet(self._buffer, self._base)
