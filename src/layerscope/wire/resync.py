"""Frames a stored capture, and finds the packets again after a cut or damage."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple, TypeVar

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import (
    ARM_PACKET_LIMIT,
    HEADER_NAMES,
    HEADER_SIZE,
    KIND_MASK,
    MAGIC_ORDERS,
    Bytes,
    Frame,
    Header,
    Packet,
    frame_at,
    metadata_order,
)
from layerscope.wire.timeline_directory import STANDARD_DECLARATIONS, TimelineDirectory

T = TypeVar("T")

_RESERVED_BITS = 0xFF00
_UNKNOWN_PACKETS_FOLLOWED = 8
_SEARCH_STEP = 8192
# How much console output may come before a capture.
_PREAMBLE_LIMIT = 1 << 16
# After damage, reading starts again at one of these.
_RESTART_HEADERS = (
    Header.TIMELINE_MESSAGES,
    Header.PERIODIC_COUNTER_CAPTURE,
    Header.TIMELINE_DIRECTORY,
    Header.COUNTER_DIRECTORY,
)


class Gap(NamedTuple):
    """Bytes that do not form a whole packet. `frame` is what is left of a `cut` packet with a header."""

    start: int
    end: int
    cut: bool
    frame: Frame | None = None


def capture_order(data: Bytes) -> ByteOrder | None:
    """Returns the byte order if the data is a target's stream, even one whose start is cut or damaged."""
    if len(data) < HEADER_SIZE + 4:
        return ByteOrder.LITTLE if data and not any(data[:4]) else None
    start = _first_metadata(data, 0, _PREAMBLE_LIMIT)
    if start == 0:
        return metadata_order(data, 0)
    for order in ByteOrder:
        if _starts_with_packets(data, order):
            return order
    if start is None:
        return next((order for order in ByteOrder if _has_directory(data, order)), None)
    return metadata_order(data, start)


def _starts_with_packets(data: Bytes, order: ByteOrder) -> bool:
    first = _frame(data, 0, order)
    second = first and _frame(data, first.end, order)
    if not (first and second and _packets_continue(data, second.start, order)):
        return False
    if second.header in _RESTART_HEADERS:
        return True
    return first.header in _RESTART_HEADERS and _is_known(data, second.start, order)


def _has_directory(data: Bytes, order: ByteOrder) -> bool:
    for at in _occurrences(data, order.pack("I", Header.TIMELINE_DIRECTORY), 0, _PREAMBLE_LIMIT):
        directory = _small_packet(data, at, order, TimelineDirectory.from_packet)
        if directory and directory.declarations[:1] == STANDARD_DECLARATIONS[:1]:
            return True
    return False


def is_incoming(data: Bytes) -> bool:
    """Tells a file of the host's commands, which starts with the acknowledgement, perhaps after filler."""
    start = bytes(data[:_PREAMBLE_LIMIT])
    at = (len(start) - len(start.lstrip(b"\0"))) // HEADER_SIZE * HEADER_SIZE
    return any(
        start.startswith(order.pack("II", Header.CONNECTION_ACKNOWLEDGED, 0), at) for order in ByteOrder
    )


def text_conversion(data: Bytes) -> str | None:
    """If a capture was treated as text on its way here, says what happened to it."""
    start = data[:_PREAMBLE_LIMIT]
    if _has_added_carriage_returns(start):
        return (
            "the capture was copied as text, which put a carriage return before each line feed, as adb shell "
            "and ssh -t do. Copy it again with adb pull or scp"
        )
    if re.search(rb"4\0?T\0?I\0?E", start[:64]) and capture_order(start) is None:
        return (
            "the capture was saved as text in another encoding, as > does in Windows PowerShell. Copy it "
            "again with adb pull or scp"
        )
    return None


def _has_added_carriage_returns(data: Bytes) -> bool:
    # A line feed shortly before a NUL is part of a number, not the end of a line of console output.
    if re.search(rb"\n(?<!\r\n)", data) or len(re.findall(rb"\r\n[^\0]{0,8}\0", data)) < 3:
        return False
    # A time or a counter can have these two bytes too, but then its packet has the length that it states.
    steps = walk(data)
    for step in steps:
        if isinstance(step, Frame) and b"\r\n" in data[step.start : step.end]:
            return isinstance(next(steps, None), Gap)
    return False


def walk(
    data: Bytes, order: ByteOrder = ByteOrder.LITTLE, skip: Callable[[int, ByteOrder], int] | None = None
) -> Iterator[Frame | Gap]:
    """Yields each packet's frame, and a gap where the framing breaks. `skip` may jump over valid packets."""
    at = 0
    while at < len(data):
        at = skip(at, order) if skip else at
        order = metadata_order(data, at) or order
        yield (step := step_at(data, at, order))
        at = step.end


def step_at(data: Bytes, at: int, order: ByteOrder) -> Frame | Gap:
    """Returns the packet that starts at `at`, or the bytes from there to the next valid one."""
    order = metadata_order(data, at) or order
    frame, is_known = _frame(data, at, order), _is_known(data, at, order)
    if frame and _is_valid(data, frame):
        end, is_whole = frame.end, True
    else:
        end, is_whole = _next_packet(data, at + HEADER_SIZE if is_known else at + 1, order), False
        if frame and is_known and frame.end <= end:
            end, is_whole = frame.end, True  # the damage comes after it
    # A cut packet can announce an end that happens to look right in the capture that follows it.
    if next_stream := hidden_stream(data, at + 1, end):
        end = next_stream
    elif frame and is_whole:
        return frame
    if is_known and end - at >= HEADER_SIZE:
        body_start = frame.body_start if frame else at + HEADER_SIZE
        return Gap(at, end, cut=True, frame=Frame(_header(data, at, order), order, at, body_start, end))
    # These few bytes at the end of a stream can be the start of a header.
    ends_stream = end == len(data) or metadata_order(data, end) is not None
    return Gap(at, end, cut=ends_stream and end - at < HEADER_SIZE + 4)


def hidden_stream(data: Bytes, start: int, stop: int) -> int | None:
    """Returns the first place in that range where whole stream metadata begins."""
    return _first_metadata(data, start, stop, _is_whole_metadata)


def _is_whole_metadata(data: Bytes, at: int) -> bool:
    """The magic number alone could be part of a time or a GUID."""
    order = metadata_order(data, at)
    return bool(order and _small_packet(data, at, order, StreamMetadata.from_packet))


def _small_packet(data: Bytes, at: int, order: ByteOrder, decode: Callable[[Packet], T]) -> T | None:
    frame = _frame(data, at, order)
    try:
        return decode(frame.packet(data)) if frame and frame.end - at <= ARM_PACKET_LIMIT else None
    except DecodeError:
        return None


def _is_valid(data: Bytes, frame: Frame) -> bool:
    is_zeros = frame.header == 0 and frame.end == frame.body_start
    return not is_zeros and _packets_continue(data, frame.end, frame.order)


def _header(data: Bytes, at: int, order: ByteOrder) -> int:
    return int.from_bytes(data[at : at + 4], "little" if order is ByteOrder.LITTLE else "big")


def _frame(data: Bytes, at: int, order: ByteOrder) -> Frame | None:
    try:
        return frame_at(data, at, order)
    except DecodeError:
        return None


def _is_known(data: Bytes, at: int, order: ByteOrder) -> bool:
    if len(data) - at < HEADER_SIZE:
        return False
    header = _header(data, at, order)
    if header & KIND_MASK == Header.STREAM_METADATA:
        return metadata_order(data, at) is not None
    return header & KIND_MASK in HEADER_NAMES and not header & _RESERVED_BITS


def _packets_continue(data: Bytes, at: int, order: ByteOrder) -> bool:
    """Tells whether packets go on at `at`: the end, a known header, or unknown packets before one."""
    well_formed = True
    for _ in range(_UNKNOWN_PACKETS_FOLLOWED):
        if len(data) - at < HEADER_SIZE:
            return at <= len(data)
        frame = _frame(data, at, order)
        if frame and _is_known(data, at, order):
            return True
        if frame is None or not frame.header & KIND_MASK:
            return False
        well_formed = well_formed and not frame.header & _RESERVED_BITS
        at = frame.end
    return well_formed


def _occurrences(data: Bytes, pattern: bytes, start: int, stop: int) -> Iterator[int]:
    at = data.find(pattern, start, stop + len(pattern) - 1)
    while at >= 0:
        yield at
        at = data.find(pattern, at + 1, stop + len(pattern) - 1)


def _first_metadata(
    data: Bytes, start: int, stop: int, is_metadata: Callable[[Bytes, int], object] = metadata_order
) -> int | None:
    found = None
    for magic in MAGIC_ORDERS:
        for at in _occurrences(data, magic, start + HEADER_SIZE, stop + HEADER_SIZE):
            if is_metadata(data, at - HEADER_SIZE):
                found = stop = at - HEADER_SIZE
                break
    return found


def _next_packet(data: Bytes, start: int, order: ByteOrder) -> int:
    """Returns the first place from `start` where a valid packet begins, or the end."""
    for window in range(start, len(data), _SEARCH_STEP):
        best = _first_metadata(data, window, window + _SEARCH_STEP)
        for header in _RESTART_HEADERS:
            for at in _headers(data, header, order, window, best or window + _SEARCH_STEP):
                if _is_restart(data, at, order):
                    best = at
                    break
        if best is not None:
            return best
    return len(data)


def _headers(data: Bytes, header: int, order: ByteOrder, start: int, stop: int) -> Iterator[int]:
    pattern = order.pack("I", header)
    if header != Header.TIMELINE_MESSAGES:
        return _occurrences(data, pattern, start, stop)
    # Its lowest byte is a stream id, which can be anything.
    if order is ByteOrder.BIG:
        return _occurrences(data, pattern[:3], start, stop)
    return (at - 1 for at in _occurrences(data, pattern[1:], start + 1, stop + 1))


def _is_restart(data: Bytes, at: int, order: ByteOrder) -> bool:
    """Headers are small numbers, so the bodies of valid packets are full of bytes that look like one."""
    frame = _frame(data, at, order)
    if frame is None or frame.end == frame.body_start:
        return False
    if frame.end != len(data) and not _is_known(data, frame.end, frame.order):
        return False
    has_records = frame.header & KIND_MASK == Header.TIMELINE_MESSAGES
    return has_records or _small_packet(data, at, order, decode_message) is not None
