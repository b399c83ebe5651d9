"""Frames a capture that arrives in pieces and may be damaged, by the same rules as a stored one."""

from __future__ import annotations

from typing import Iterator

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.packets import (
    HEADER_NAMES,
    HEADER_SIZE,
    KIND_MASK,
    LENGTH_LIMIT,
    MAGIC_ORDERS,
    Bytes,
    Frame,
    Header,
    Packet,
    frame_at,
)
from layerscope.wire.resync import Gap, capture_order, walk

_COMMANDS = (
    Header.CONNECTION_ACKNOWLEDGED,
    Header.REQUEST_COUNTER_DIRECTORY,
    Header.PERIODIC_COUNTER_SELECTION,
    Header.PER_JOB_COUNTER_SELECTION,
    Header.ACTIVATE_TIMELINE,
    Header.DEACTIVATE_TIMELINE,
)
_COMMAND_ORDERS = {order.pack("I", header): order for order in ByteOrder for header in _COMMANDS}
_FREQUENT = {
    order: {
        order.pack("I", header): header.value
        for header in (Header.TIMELINE_MESSAGES, Header.PERIODIC_COUNTER_CAPTURE)
    }
    for order in ByteOrder
}
_MAGIC = next(iter(MAGIC_ORDERS))
_FILLER = bytes(HEADER_SIZE)
# Enough of the next packet to tell what it is: its header, and the magic number if it is metadata.
_LOOKAHEAD = HEADER_SIZE + 4
_TAIL_KEPT = 1 << 16


class CutPacket(Packet):
    """What there is of a packet of records whose end is missing."""

    __slots__ = ()


def is_capture(start: bytes) -> bool:
    """Tells whether a file that begins like this holds the packets of a target or of a host."""
    zeros = len(start) - len(start.lstrip(b"\0"))
    first = start[zeros - zeros % HEADER_SIZE :]
    return capture_order(start) is not None or not any(first) or first[:4] in _COMMAND_ORDERS


class SalvagingReader:
    """Yields packets, and an error in place of damaged bytes. It reads either side of the pipe."""

    def __init__(self) -> None:
        self._order = ByteOrder.LITTLE
        self._from_target = False
        self._buffer = bytearray()
        self._base = self._at = 0
        self._retry_at = 0

    def feed(self, data: bytes | bytearray | memoryview) -> Iterator[Packet | DecodeError]:
        """Takes the bytes now. What is not taken from the result comes with the next call."""
        del self._buffer[: self._at]
        self._base, self._at = self._base + self._at, 0
        self._buffer += data
        return self._items(final=False)

    def finish(self) -> Iterator[Packet | DecodeError]:
        return self._items(final=True)

    def _items(self, final: bool) -> Iterator[Packet | DecodeError]:
        while self._at < len(self._buffer) and (step := self._step(final)):
            self._at = step.end
            if isinstance(step, Frame):
                self._order = step.order
                self._from_target |= step.end > step.body_start and step.header not in _COMMANDS
                yield step.packet(self._buffer, self._base)
                continue
            size = step.end - step.start
            cause = (
                f"a packet is cut short after {size:,} bytes"
                if step.cut
                else f"{size:,} bytes hold no valid packet"
            )
            if step.frame and step.frame.header & KIND_MASK == Header.TIMELINE_MESSAGES:
                yield CutPacket(*step.frame.packet(self._buffer, self._base))
            elif step.frame and step.frame.header == Header.STREAM_METADATA:
                self._order = step.frame.order
            yield DecodeError(cause, self._base + step.start)

    def _step(self, final: bool) -> Frame | Gap | None:
        """Returns what comes next, or None if the bytes that are still to come could change that."""
        data, at = self._buffer, self._at
        if not final and self._base + len(data) < self._retry_at:
            return None
        head = bytes(data[at : at + HEADER_SIZE])
        from_host = not self._from_target and (head == _FILLER or head[:4] in _COMMAND_ORDERS)
        if from_host:
            self._order = _COMMAND_ORDERS.get(head[:4], self._order)
        try:
            frame = frame_at(data, at, self._order)
            is_whole = frame is not None and frame.end <= len(data)
            if frame and is_whole and (from_host or _is_ordinary(data, frame)):
                return frame
            if not (is_whole or final):
                return None
        except DecodeError:
            pass
        step = next(walk(data, self._order, lambda *_: at))
        if (
            final
            or len(data) - step.end >= _LOOKAHEAD
            or (isinstance(step, Frame) and _needs_no_lookahead(data, step))
        ):
            return step
        if isinstance(step, Gap):
            if step.end - at > LENGTH_LIMIT + _TAIL_KEPT:
                return Gap(at, step.end - _TAIL_KEPT, cut=False)
            # Searching the same damaged bytes again for every small piece would take quadratic time.
            self._retry_at = self._base + len(data) + (len(data) - at) // 4
        return None


def _is_ordinary(data: Bytes, frame: Frame) -> bool:
    """A shortcut for nearly all packets: records or samples before more of them, with no stream inside."""
    frequent = _FREQUENT[frame.order]
    if frame.header not in frequent.values() or bytes(data[frame.end : frame.end + 4]) not in frequent:
        return False
    start, stop = frame.body_start, frame.end + _LOOKAHEAD
    return (
        stop <= len(data) and data.find(_MAGIC, start, stop) < 0 and data.find(_MAGIC[::-1], start, stop) < 0
    )


def _needs_no_lookahead(data: Bytes, frame: Frame) -> bool:
    """A known packet with no other stream inside it does not need to wait for the next packet."""
    if frame.header & KIND_MASK not in HEADER_NAMES:
        return False
    return all(data.find(magic, frame.body_start + 1, frame.end) < 0 for magic in MAGIC_ORDERS)
