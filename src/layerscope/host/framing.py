"""Finds where whole packets end, without building the packets that nobody wants."""

from __future__ import annotations

import struct
from typing import Callable, Container

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.packets import HEADER_SIZE, KIND_MASK, LENGTH_LIMIT, Header, Packet, frame_at

_UNPACK_HEAD = {order: struct.Struct(order.value + "II").unpack_from for order in ByteOrder}
_TIMELINE = Header.TIMELINE_MESSAGES.value


class Framer:
    """`rest` holds the bytes after the last whole packet, and `error` says why they never will be one."""

    def __init__(self, wanted: Container[int], deliver: Callable[[Packet], object]) -> None:
        self.order = ByteOrder.LITTLE
        self.offset = 0
        self.rest = bytearray()
        self.error: DecodeError | None = None
        self._wanted = wanted
        self._deliver = deliver
        self._needed = 0
        self._last_timeline: tuple[bytes, int] | None = None

    def feed(self, data: bytes) -> bytes:
        """Delivers the packets of wanted kinds, and returns the bytes of all that are now whole."""
        if self.rest:
            self.rest += data
            if self.error or len(self.rest) < self._needed:
                return b""
            data = bytes(self.rest)
            self.rest.clear()
        try:
            end = self._scan(data)
        except DecodeError as error:
            self.error, end = error, error.offset - self.offset
        self.offset += end
        if end == len(data):
            return data
        self.rest += memoryview(data)[end:]
        return data[:end]

    def last_timeline_packet(self) -> Packet | None:
        if self._last_timeline is None:
            return None
        data, at = self._last_timeline
        frame = frame_at(data, at, self.order)
        return frame and frame.packet(data)

    def _scan(self, data: bytes) -> int:
        at, size, wanted, unpack = 0, len(data), self._wanted, _UNPACK_HEAD[self.order]
        self._needed, last = 0, -1
        while at + HEADER_SIZE <= size:
            header, length = unpack(data, at)
            end = at + HEADER_SIZE + length
            # Nearly all packets take this short way.
            if header == _TIMELINE and end <= size and length <= LENGTH_LIMIT and header not in wanted:
                last, at = at, end
                continue
            # A header of 0 is metadata, which can change the byte order, unless it is a filler with no body.
            can_skip = (length <= LENGTH_LIMIT and header & KIND_MASK not in wanted) if header else not length
            if end > size or not can_skip:
                frame = frame_at(data, at, self.order, self.offset)
                if frame is None or frame.end > size:
                    self._needed = frame.end - at if frame else 0
                    break
                end, self.order, unpack = frame.end, frame.order, _UNPACK_HEAD[frame.order]
                if header & KIND_MASK in wanted:
                    self._deliver(frame.packet(data, self.offset))
            if header == _TIMELINE:
                last = at
            at = end
        if last >= 0:
            self._last_timeline = data, last
        return at
