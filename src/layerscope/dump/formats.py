"""The two formats. Each record is one f-string, because a large capture has tens of millions.

Each method returns whole lines. `shown` holds what `name` returned for each GUID that has a name.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from layerscope.dump.fields import Fields, body_fields
from layerscope.errors import DecodeError
from layerscope.text import printable
from layerscope.wire.packets import HEADER_NAMES, Packet
from layerscope.wire.records import RelationshipType

JSON_SCHEMA = 1
_LINKS = [link.name.lower() for link in RelationshipType]
_PADDED_LINKS = [f"{link:<9}" for link in _LINKS]
_INDENT = " " * 14
_to_json = json.JSONEncoder(separators=(",", ":")).encode

Shown = Mapping[int, str]


def _quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _pairs(fields: Iterable[tuple[str, Any]]) -> str:
    return "".join(
        f" {key}={_quoted(value) if isinstance(value, str) else value}"
        for key, value in fields
        if value is not None and not isinstance(value, list)
    )


def _framing(packet: Packet) -> Fields:
    unusual = {"stream_id": packet.header & 0xFF or None, "sequence": packet.sequence}
    return {"length": len(packet.body), **{key: value for key, value in unusual.items() if value is not None}}


class TextLines:
    def name(self, text: str, entity: int | None) -> str:
        return _quoted(text) if entity is None else f"{entity}:{_quoted(text)}"

    def start(self) -> str:
        return ""

    def packet(self, packet: Packet, stream: int, fields: Fields) -> str:
        lines = [f"{packet.offset:10}  {packet.name}:{_pairs((_framing(packet) | fields).items())}\n"]
        for key, rows in fields.items():
            if isinstance(rows, list):
                singular = key.replace("ies", "y").removesuffix("s").replace("_", " ")
                lines += (f"{_INDENT}{singular}{_pairs(row.items())}\n" for row in rows)
        return "".join(lines)

    def filler(self, offset: int, count: int) -> str:
        return f"{offset:10}  filler: count={count}\n"

    def problem(self, error: DecodeError) -> str:
        return f"{error.offset:10}  PROBLEM: {printable(error.cause)}\n"

    def label(self, offset: int, record: Any, shown: Shown) -> str:
        return f"{offset:10}    label {record[0]} {shown[record[0]]}\n"

    def entity(self, offset: int, record: Any, shown: Shown) -> str:
        return f"{offset:10}    entity {record[0]}\n"

    def event_class(self, offset: int, record: Any, shown: Shown) -> str:
        guid, name = record
        return f"{offset:10}    event class {guid}{f' name={shown.get(name, name)}' if name else ''}\n"

    def relationship(self, offset: int, record: Any, shown: Shown) -> str:
        link, guid, head, tail, key = record
        return (
            f"{offset:10}    relationship {guid} {_PADDED_LINKS[link]} head={shown.get(head, head)}"
            f" tail={shown.get(tail, tail)}{f' attribute={shown.get(key, key)}' if key else ''}\n"
        )

    def event(self, offset: int, record: Any, shown: Shown) -> str:
        time_ns, thread, guid = record
        return f"{offset:10}    event {guid} time_ns={time_ns} thread={thread}\n"

    def skipped(self, offset: int, record: Any, shown: Shown) -> str:
        fields = {"name": record.name, "length": len(record.data), **body_fields(record.data)}
        return f"{offset:10}    unused record{_pairs(fields.items())}\n"


def _line(kind: str, offset: int, fields: Fields) -> str:
    return _to_json({"kind": kind, "offset": offset, **fields}) + "\n"


class JsonLines:
    def name(self, text: str, entity: int | None) -> str:
        return _to_json(text)

    def start(self) -> str:
        return _line("dump", 0, {"schema": JSON_SCHEMA})

    def packet(self, packet: Packet, stream: int, fields: Fields) -> str:
        name = HEADER_NAMES.get(packet.kind, "unknown").replace(" ", "_")
        head = {"packet": name, "header": f"{packet.header:08x}", "stream": stream}
        return _line("packet", packet.offset, head | _framing(packet) | fields)

    def filler(self, offset: int, count: int) -> str:
        return _line("filler", offset, {"count": count})

    def problem(self, error: DecodeError) -> str:
        return _line("problem", error.offset, {"message": error.cause})

    def label(self, offset: int, record: Any, shown: Shown) -> str:
        return f'{{"kind":"label","offset":{offset},"guid":"{record[0]}","text":{shown[record[0]]}}}\n'

    def entity(self, offset: int, record: Any, shown: Shown) -> str:
        return f'{{"kind":"entity","offset":{offset},"guid":"{record[0]}"}}\n'

    def event_class(self, offset: int, record: Any, shown: Shown) -> str:
        guid, name = record
        return (
            f'{{"kind":"event_class","offset":{offset},"guid":"{guid}","name_guid":"{name}",'
            f'"name":{shown.get(guid, "null")}}}\n'
        )

    def relationship(self, offset: int, record: Any, shown: Shown) -> str:
        link, guid, head, tail, key = record
        return (
            f'{{"kind":"relationship","offset":{offset},"type":"{_LINKS[link]}","guid":"{guid}",'
            f'"head":"{head}","head_name":{shown.get(head, "null")},'
            f'"tail":"{tail}","tail_name":{shown.get(tail, "null")},'
            f'"attribute":"{key}","attribute_name":{shown.get(key, "null") if key else "null"}}}\n'
        )

    def event(self, offset: int, record: Any, shown: Shown) -> str:
        time_ns, thread, guid = record
        return (
            f'{{"kind":"event","offset":{offset},"guid":"{guid}","time_ns":{time_ns},"thread":"{thread}"}}\n'
        )

    def skipped(self, offset: int, record: Any, shown: Shown) -> str:
        fields = {"name": record.name, "length": len(record.data), **body_fields(record.data)}
        return _line("unused_record", offset, fields)
