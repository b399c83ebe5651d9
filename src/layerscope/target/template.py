"""Encodes many rows at once: their records are encoded one time, and then filled in column by column."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from layerscope.target.structure import GUID_BLOCK
from layerscope.target.writer import Sendable, to_packets
from layerscope.wire.binary import ByteOrder
from layerscope.wire.packets import ARM_PACKET_LIMIT, HEADER_SIZE, Header
from layerscope.wire.records import Record
from layerscope.wire.timeline import TimelineCodec

ORDER = ByteOrder.LITTLE if sys.byteorder == "little" else ByteOrder.BIG
CODEC = TimelineCodec(order=ORDER)
_PACKETS_AT_ONCE = 64  # few enough to stay in the processor's cache
_LOWER_HALVES = slice(0 if ORDER is ByteOrder.LITTLE else 1, None, 2)
_PLUS = [bytes((byte + step) & 0xFF for byte in range(256)) for step in range(GUID_BLOCK)]


class OutgoingPacket(NamedTuple):
    """One encoded packet, and what is lost if it cannot be sent."""

    data: bytes
    spans: int = 0
    inferences: int = 0
    messages: int = 0


def encode_packets(items: Iterable[Sendable], messages: int = 0) -> Iterator[OutgoingPacket]:
    return (OutgoingPacket(packet.encode(), messages=messages) for packet in to_packets(items, CODEC))


class Template:
    """`build` gives a row's records. Its first argument starts a block of GUIDs, and `thread` has 32 bits."""

    def __init__(self, build: Callable[..., Iterable[Record]], spans: int = 0, inferences: int = 0) -> None:
        names = build.__code__.co_varnames[: build.__code__.co_argcount]
        # The offsets of the fields are found by encoding marker values and searching for them.
        markers = [
            0xA5C3_E100 if name == "thread" else 0x5AC3_1E00_96D2_0000 + (index << 8)
            for index, name in enumerate(names)
        ]
        self._row = b"".join(map(CODEC.encode, build(*markers)))
        lengths = range(0, ARM_PACKET_LIMIT - HEADER_SIZE + 1, len(self._row))
        self._headers = [ORDER.pack("II", Header.TIMELINE_MESSAGES, length) for length in lengths]
        self._width = len(names)
        self._counts = (spans, inferences)
        self._fields = [
            (column, step, code, offsets)
            for column, (name, value) in enumerate(zip(names, markers))
            for step in range(1 if column else GUID_BLOCK)
            for code in ["I" if name == "thread" else "Q"]
            if (offsets := self._find(ORDER.pack(code, value + step)))
        ]

    def _find(self, value: bytes) -> list[int]:
        return [at for at in range(0, len(self._row), 4) if self._row.startswith(value, at)]

    def encode(self, rows: array[int]) -> Iterator[OutgoingPacket]:
        """No row crosses a packet, so a row that is lost is lost whole."""
        size, per_packet, (spans, inferences) = len(self._row), len(self._headers) - 1, self._counts
        step = per_packet * _PACKETS_AT_ONCE * self._width
        for first in range(0, len(rows), step):
            filled = self._fill(rows[first : first + step])
            count = len(filled) // size
            for at in range(0, count, per_packet):
                taken = min(per_packet, count - at)
                yield OutgoingPacket(
                    self._headers[taken] + filled[at * size : (at + taken) * size],
                    taken * spans,
                    taken * inferences,
                )

    def _fill(self, rows: array[int]) -> memoryview:
        size, count = len(self._row), len(rows) // self._width
        filled = memoryview(bytearray(self._row) * (count + 2))
        # Records keep only to multiples of 4 bytes, but every other row has the same alignment to 8.
        views = [filled[at : at + (len(filled) - 4) // 8 * 8].cast("Q") for at in (0, 4)]
        words = filled.cast("I")
        for column, step, code, offsets in self._fields:
            values = rows[column :: self._width]
            if code == "I":
                values = array("I", values.tobytes())[_LOWER_HALVES]
                for offset in offsets:
                    words[offset // 4 : (offset + count * size) // 4 : size // 4] = values
                continue
            if step:
                values = _plus(values, step)
            for parity in range(min(count, 2)):
                half = values[parity::2]
                for offset in offsets:
                    at, stride = offset + parity * size, size // 4
                    views[at // 4 % 2][at // 8 : at // 8 + (len(half) - 1) * stride + 1 : stride] = half
        return filled[: count * size]


def _plus(guids: array[int], step: int) -> array[int]:
    """Adds to the first GUID of each block, which changes only its lowest byte."""
    raw, lowest = bytearray(guids), slice(0 if ORDER is ByteOrder.LITTLE else 7, None, 8)
    raw[lowest] = raw[lowest].translate(_PLUS[step])
    return array("Q", raw)
