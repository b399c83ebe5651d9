"""Timeline records to bytes and back, one at a time."""

from __future__ import annotations

import struct
from typing import Any, Iterable, Iterator

from layerscope.errors import EncodeError
from layerscope.wire.binary import ByteOrder, encode_string
from layerscope.wire.layouts import SKIPPED, layouts
from layerscope.wire.packets import ARM_PACKET_LIMIT, HEADER_SIZE, Header, Packet
from layerscope.wire.records import RECORD_TYPES, Label, Record, Relationship, RelationshipType, SkippedRecord
from layerscope.wire.timeline_directory import TimelineDirectory

_RELATIONSHIP_TYPES = tuple(RelationshipType)


class TimelineCodec:
    """Encodes and decodes records in the layouts that a directory declares."""

    def __init__(
        self, directory: TimelineDirectory | None = None, order: ByteOrder = ByteOrder.LITTLE
    ) -> None:
        self.directory = directory or TimelineDirectory()
        self.order = order
        self._by_id = {
            layout.id: (layout, struct.Struct(order.value + layout.head))
            for layout in layouts(self.directory).values()
        }
        self._by_type = {
            RECORD_TYPES[layout.kind]: layout for layout, _ in self._by_id.values() if layout.kind != SKIPPED
        }

    def encode(self, record: Record) -> bytes:
        layout = self._by_type.get(type(record))
        if layout is None:
            raise EncodeError(f"the directory does not declare {type(record).__name__}")
        head: list[object] = [layout.id, *[0] * (len(layout.head) - 1)]
        for field, value in zip(layout.fields, record):
            if field.size:
                head[field.position] = value
        data = self.order.pack(layout.head, *head)
        text = record.text if isinstance(record, Label) else ""
        for gap in layout.gaps:
            data += encode_string(text, self.order) + bytes(gap)
            text = ""
        return data

    def to_packets(self, records: Iterable[Record], limit: int = ARM_PACKET_LIMIT) -> Iterator[Packet]:
        """Fills packets of at most `limit` bytes with their header. A longer record travels alone."""
        body = b""
        for record in records:
            data = self.encode(record)
            if body and HEADER_SIZE + len(body) + len(data) > limit:
                yield Packet(Header.TIMELINE_MESSAGES, body, self.order)
                body = b""
            body += data
        if body:
            yield Packet(Header.TIMELINE_MESSAGES, body, self.order)

    def decode(self, packet: Packet) -> Iterator[tuple[int, Record | SkippedRecord]]:
        """Yields each record with its offset in the stream, and raises `DecodeError` at the first bad one."""
        body = packet.reader()
        data, at = body.data, 0
        read_id = struct.Struct(self.order.value + "I").unpack_from
        while at < len(data):
            start = at
            try:
                (record_id,) = read_id(data, at)
                layout, head = self._by_id[record_id]
                values = head.unpack_from(data, at)
            except KeyError:
                raise body.error(f"record id {record_id} has no known layout", start) from None
            except struct.error:
                raise body.error("a record is cut short", start) from None
            at += head.size
            fields: list[Any] = [values[field.position] if field.size else 0 for field in layout.fields]
            for index, gap in enumerate(layout.gaps):
                text, at = body.string(at)
                at += gap
                if index == 0 and layout.kind == 0:
                    fields.append(text)
            if at > len(data):
                raise body.error("a record is cut short", start)
            if layout.kind == SKIPPED:
                yield body.offset + start, SkippedRecord(layout.name, data[start:at])
                continue
            record_type = RECORD_TYPES[layout.kind]
            if record_type is Relationship:
                if fields[0] >= len(_RELATIONSHIP_TYPES):
                    raise body.error(f"relationship type {fields[0]} does not exist", start)
                fields[0] = _RELATIONSHIP_TYPES[fields[0]]
            yield body.offset + start, record_type(*fields)
