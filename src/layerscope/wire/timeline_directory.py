"""The timeline directory, in which a stream declares the layout of its records."""

from __future__ import annotations

from typing import NamedTuple

from layerscope.wire.binary import ByteOrder, encode_string
from layerscope.wire.packets import Header, Packet

DECLARATION_LIMIT = 1024
ARGUMENT_LIMIT = 64


class Declaration(NamedTuple):
    """`types` has one letter for each of the comma-separated `arguments`."""

    id: int
    name: str
    display_name: str
    types: str
    arguments: str


# The one place that states the five layouts, in the order of `RECORD_TYPES` and of their fields.
STANDARD_DECLARATIONS = (
    Declaration(0, "declareLabel", "declare label", "ps", "guid,value"),
    Declaration(1, "declareEntity", "declare entity", "p", "guid"),
    Declaration(2, "declareEventClass", "declare event class", "pp", "guid,nameGuid"),
    Declaration(
        3,
        "declareRelationship",
        "declare relationship",
        "Ipppp",
        "relationshipType,relationshipGuid,headGuid,tailGuid,attributeGuid",
    ),
    Declaration(4, "declareEvent", "declare event", "@tp", "timestamp,threadId,eventGuid"),
)
NEWER_ARGUMENTS = ("nameGuid", "attributeGuid")
# Releases 20.02 and 20.05.
OLD_DECLARATIONS = tuple(
    d._replace(types=d.types[:-1], arguments=d.arguments.rpartition(",")[0])
    if d.arguments.endswith(NEWER_ARGUMENTS)
    else d
    for d in STANDARD_DECLARATIONS
)


class TimelineDirectory(NamedTuple):
    thread_id_size: int = 4
    declarations: tuple[Declaration, ...] = STANDARD_DECLARATIONS
    stream_version: int = 4
    guid_size: int = 8

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        body = order.pack(
            "BBBI", self.stream_version, self.guid_size, self.thread_id_size, len(self.declarations)
        )
        for record_id, *texts in self.declarations:
            body += order.pack("I", record_id) + b"".join(encode_string(text, order) for text in texts)
        return Packet(Header.TIMELINE_DIRECTORY, body, order)

    @classmethod
    def from_packet(cls, packet: Packet) -> TimelineDirectory:
        body = packet.reader()
        version, guid_size, thread_id_size, count = body.unpack("BBBI", 0)
        if guid_size not in (4, 8) or thread_id_size not in (4, 8):
            raise body.error(
                f"GUIDs of {guid_size} bytes and thread ids of {thread_id_size} are not supported"
            )
        if count > DECLARATION_LIMIT:
            raise body.error(f"it announces {count:,} records (the limit is {DECLARATION_LIMIT:,})")
        at, declarations = 7, []
        for _ in range(count):
            (record_id,) = body.unpack("I", at)
            at, texts = at + 4, []
            for _ in range(4):
                # Arm NN leaves out the last word of its last string.
                text, at = body.string(at, may_lack=4)
                texts.append(text)
            declarations.append(Declaration(record_id, *texts))
            if len(declarations[-1].types) > ARGUMENT_LIMIT:
                raise body.error(f"a record has more than {ARGUMENT_LIMIT} arguments", at)
        return cls(thread_id_size, tuple(declarations), version, guid_size)


# The directories that can replace a lost one, the most likely first.
RELEASED_DIRECTORIES = (
    *(TimelineDirectory(size) for size in (4, 8)),
    *(TimelineDirectory(size, OLD_DECLARATIONS) for size in (8, 4)),
)
