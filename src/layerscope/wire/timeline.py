"""Timeline records to bytes and back, one at a time."""

from __future__ import annotations

import struct
from operator import itemgetter
from typing import Any, Iterable, Iterator

from layerscope.errors import DecodeError, EncodeError
from layerscope.wire.binary import ByteOrder, encode_string
from layerscope.wire.layouts import SKIPPED, Layout, layouts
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
        declared = layouts(self.directory).values()
        self._read_id = struct.Struct(order.value + "I").unpack_from
        self._readers = {layout.id: _reader(layout, order) for layout in declared}
        self._by_type = {RECORD_TYPES[layout.kind]: layout for layout in declared if layout.kind != SKIPPED}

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
        data, base, at, end = body.data, body.offset, 0, len(body.data)
        read_id, readers, new = self._read_id, self._readers, tuple.__new__
        while at < end:
            start = at
            try:
                (record_id,) = read_id(data, at)
                layout, record_type, unpack, size, pick = readers[record_id]
                fields = unpack(data, at)
            except KeyError:
                raise body.error(f"record id {record_id} has no known layout", start) from None
            except struct.error:
                raise body.error("a record is cut short", start) from None
            at += size
            if pick:
                fields = pick((*fields, 0))
            if layout.gaps:
                for index, gap in enumerate(layout.gaps):
                    try:
                        text, at = body.string(at)
                    except DecodeError as error:
                        raise DecodeError(error.cause, base + start) from None
                    at += gap
                    if index == 0 and record_type is Label:
                        fields += (text,)
                if at > end:
                    raise body.error("a record is cut short", start)
            if record_type is Relationship:
                link, guid, head, tail, attribute = fields
                if link >= len(_RELATIONSHIP_TYPES):
                    raise body.error(f"relationship type {link} does not exist", start)
                fields = _RELATIONSHIP_TYPES[link], guid, head, tail, attribute
            elif record_type is SkippedRecord:
                fields = layout.name, data[start:at]
            yield base + start, new(record_type, fields)


def _reader(layout: Layout, order: ByteOrder) -> tuple[Layout, Any, Any, int, Any]:
    """Unpacks only the fields in use. `pick` orders them, where some are absent or in an unusual order."""
    positions = [field.position for field in layout.fields]
    used = sorted(position for position in positions if position)
    codes = (code if n in used else f"{struct.calcsize('=' + code)}x" for n, code in enumerate(layout.head))
    head = struct.Struct(order.value + "".join(codes))
    pick = None if used == positions else itemgetter(*(used.index(n) if n else -1 for n in positions))
    return layout, (*RECORD_TYPES, SkippedRecord)[layout.kind], head.unpack_from, head.size, pick
