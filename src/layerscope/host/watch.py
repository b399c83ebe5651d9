"""Counts inferences and network loads in timeline packets, at the speed of a byte search."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.labels import WellKnown
from layerscope.wire.packets import ARM_PACKET_LIMIT, Header, Packet
from layerscope.wire.records import Entity, Event, Label, Relationship, RelationshipType
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory

# An asynchronous inference is a packet of its own: an entity and two events, with nothing run in between.
_ASYNCHRONOUS_SHAPE = {Entity: 1, Event: 2, Relationship: 4}
_ASYNCHRONOUS_SIZES = (220, 228)
_LARGEST_FIXED_RECORD = 40


class TimelineWatch:
    def __init__(self) -> None:
        self.inferences = 0
        self.asynchronous_inferences = 0
        self.networks = 0
        self._codec = TimelineCodec()
        self._labels_are_next = False
        self._marks = {kind: self._mark(kind, kind.guid) for kind in (WellKnown.INFERENCE, WellKnown.NETWORK)}

    def read(self, packet: Packet) -> None:
        if packet.kind == Header.TIMELINE_MESSAGES:
            self._read_messages(packet)
        elif packet.kind == Header.TIMELINE_DIRECTORY:
            with suppress(DecodeError):
                self._codec = TimelineCodec(TimelineDirectory.from_packet(packet), packet.order)
                self._labels_are_next = True

    def _read_messages(self, packet: Packet) -> None:
        if self._labels_are_next:
            self._labels_are_next = False
            for record in self._records(packet):
                if isinstance(record, Label) and record.text in self._marks:
                    kind = WellKnown(record.text)
                    self._marks[kind] = self._mark(kind, record.guid, packet.order)
        inferences = self._uses(WellKnown.INFERENCE, packet.body)
        self.inferences += inferences
        if inferences and len(packet.body) in _ASYNCHRONOUS_SIZES:
            shape = Counter(map(type, self._records(packet)))
            if shape == _ASYNCHRONOUS_SHAPE:
                self.asynchronous_inferences += 1
        self.networks += self._uses(WellKnown.NETWORK, packet.body)

    def ends_inference(self, packet: Packet) -> bool:
        """Says whether an inference has just ended. Only then does Arm NN send a packet that is not full."""
        last = self._records(packet)[-1:]
        is_event = any(isinstance(r, Relationship) and r.type == RelationshipType.EXECUTION for r in last)
        return is_event and len(packet.body) < ARM_PACKET_LIMIT - 2 * _LARGEST_FIXED_RECORD

    def last_time(self, packet: Packet) -> int | None:
        return max((each.time_ns for each in self._records(packet) if isinstance(each, Event)), default=None)

    def _records(self, packet: Packet) -> list[object]:
        """Only Arm NN's sizes are decoded, so that no packet can keep the reader busy."""
        records: list[object] = []
        with suppress(DecodeError):
            for _, record in self._codec.decode(packet._replace(body=packet.body[:ARM_PACKET_LIMIT])):
                records.append(record)
        return records

    @staticmethod
    def _mark(kind: WellKnown, guid: int, order: ByteOrder = ByteOrder.LITTLE) -> tuple[bytes, bytes]:
        """Returns the bytes of a use of the label, and those of its declaration."""
        use = order.pack("Q", guid)
        return use, use + order.pack("I", len(kind.value) + 1) + kind.value.encode()

    def _uses(self, kind: WellKnown, body: bytes) -> int:
        use, declaration = self._marks[kind]
        count = body.count(use)
        return count - body.count(declaration) if count else 0
