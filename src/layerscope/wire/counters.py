"""Counter selections and captures."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from layerscope.wire.binary import Body, ByteOrder
from layerscope.wire.packets import Header, Packet

SHORTEST_PERIOD_US = 10_000
SAMPLE_LAYOUT = "HI"
# What stands before the samples: the time, and for a job its object id.
CAPTURE_HEADS = {
    Header.PERIODIC_COUNTER_CAPTURE.value: "Q",
    Header.COUNTERS_BEFORE_JOB.value: "QQ",
    Header.COUNTERS_AFTER_JOB.value: "QQ",
}


def _head_and_items(body: Body, head: str, item: str) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    values = body.unpack(head, 0)
    start = struct.calcsize("=" + head)
    if (len(body.data) - start) % struct.calcsize("=" + item):
        raise body.error("the last entry is cut short", len(body.data))
    return values, tuple(struct.iter_unpack(body.order.value + item, body.data[start:]))


def _selection(packet: Packet, head: str) -> tuple[int, tuple[int, ...]]:
    if not packet.body:
        return 0, ()
    (value,), uids = _head_and_items(packet.reader(), head, "H")
    return value, tuple(uid for (uid,) in uids)


def _selection_body(order: ByteOrder, head: str, value: int, uids: tuple[int, ...]) -> bytes:
    return order.pack(f"{head}{len(uids)}H", value, *uids) if value or uids else b""


def _capture(
    header: int, head: tuple[int, ...], values: tuple[tuple[int, int], ...], order: ByteOrder
) -> Packet:
    samples = b"".join(order.pack(SAMPLE_LAYOUT, uid, value) for uid, value in values)
    return Packet(header, order.pack(CAPTURE_HEADS[header], *head) + samples, order)


class PeriodicSelection(NamedTuple):
    """Asks for samples, or echoes what was accepted. The default value stops sampling."""

    period_us: int = 0
    uids: tuple[int, ...] = ()

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        return Packet(Header.PERIODIC_COUNTER_SELECTION, _selection_body(order, "I", *self), order)

    @classmethod
    def from_packet(cls, packet: Packet) -> PeriodicSelection:
        return cls(*_selection(packet, "I"))


class PerJobSelection(NamedTuple):
    """Asks for samples around each job of an object. The default value disables them."""

    object_id: int = 0
    uids: tuple[int, ...] = ()

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        return Packet(Header.PER_JOB_COUNTER_SELECTION, _selection_body(order, "Q", *self), order)

    @classmethod
    def from_packet(cls, packet: Packet) -> PerJobSelection:
        return cls(*_selection(packet, "Q"))


class PeriodicCapture(NamedTuple):
    """`values` holds (uid, raw value) pairs."""

    time_ns: int
    values: tuple[tuple[int, int], ...] = ()

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        return _capture(Header.PERIODIC_COUNTER_CAPTURE, (self.time_ns,), self.values, order)

    @classmethod
    def from_packet(cls, packet: Packet) -> PeriodicCapture:
        (time_ns,), values = _head_and_items(packet.reader(), CAPTURE_HEADS[packet.kind], SAMPLE_LAYOUT)
        return cls(time_ns, values)


class PerJobCapture(NamedTuple):
    """Samples taken before a job, or `after` it."""

    time_ns: int
    object_id: int
    after: bool
    values: tuple[tuple[int, int], ...] = ()

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        header = Header.COUNTERS_AFTER_JOB if self.after else Header.COUNTERS_BEFORE_JOB
        return _capture(header, (self.time_ns, self.object_id), self.values, order)

    @classmethod
    def from_packet(cls, packet: Packet) -> PerJobCapture:
        (time_ns, object_id), values = _head_and_items(
            packet.reader(), CAPTURE_HEADS[packet.kind], SAMPLE_LAYOUT
        )
        return cls(time_ns, object_id, packet.kind == Header.COUNTERS_AFTER_JOB, values)
