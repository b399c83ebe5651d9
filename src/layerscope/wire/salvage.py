"""Frames a capture that arrives in pieces and may be damaged, by the same rules as a stored one."""

from __future__ import annotations

from typing import Iterator

from layerscope.errors import DecodeError
from layerscope.text import counted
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
from layerscope.wire.resync import Gap, capture_order, step_at

_COMMANDS = (
    Header.CONNECTION_ACKNOWLEDGED,
    Header.REQUEST_COUNTER_DIRECTORY,
    Header.PERIODIC_COUNTER_SELECTION,
    Header.PER_JOB_COUNTER_SELECTION,
    Header.ACTIVATE_TIMELINE,
    Header.DEACTIVATE_TIMELINE,
)
_COMMAND_ORDERS = {order.pack("I", header): order for order in ByteOrder for header in _COMMANDS}
_FREQUENT = (Header.TIMELINE_MESSAGES, Header.PERIODIC_COUNTER_CAPTURE)
_FREQUENT_BYTES = {order: {order.pack("I", header) for header in _FREQUENT} for order in ByteOrder}
_LITTLE_MAGIC, _BIG_MAGIC = MAGIC_ORDERS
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
            if step.frame and step.frame.header & KIND_MASK == Header.TIMELINE_MESSAGES:
                yield CutPacket(*step.frame.packet(self._buffer, self._base))
            elif step.frame and step.frame.header == Header.STREAM_METADATA:
                self._order = step.frame.order
            size = counted(step.end - step.start, "byte")
            cause = f"a packet is cut short after {size}" if step.cut else f"no valid packet in {size}"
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
        step = step_at(data, at, self._order)
        if final or len(data) - step.end >= _LOOKAHEAD:
            return step
        if isinstance(step, Frame):
            return step if _needs_no_lookahead(data, step) else None
        if step.end - at > LENGTH_LIMIT + _TAIL_KEPT:
            return Gap(at, step.end - _TAIL_KEPT, cut=False)
        # Searching the same damaged bytes again for every small piece would take quadratic time.
        self._retry_at = self._base + len(data) + (len(data) - at) // 4
        return None


def _is_ordinary(data: Bytes, frame: Frame) -> bool:
    """A shortcut for nearly all packets: records or samples before more of them, with no stream inside."""
    if frame.header not in _FREQUENT or frame.end + _LOOKAHEAD > len(data):
        return False
    is_next_frequent = bytes(data[frame.end : frame.end + 4]) in _FREQUENT_BYTES[frame.order]
    return is_next_frequent and _has_no_magic(data, frame.body_start, frame.end + _LOOKAHEAD)


def _needs_no_lookahead(data: Bytes, frame: Frame) -> bool:
    """A known packet with no other stream inside it does not need to wait for the next packet."""
    return frame.header & KIND_MASK in HEADER_NAMES and _has_no_magic(data, frame.body_start + 1, frame.end)


def _has_no_magic(data: Bytes, start: int, stop: int) -> bool:
    return data.find(_LITTLE_MAGIC, start, stop) < 0 and data.find(_BIG_MAGIC, start, stop) < 0
