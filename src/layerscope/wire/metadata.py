"""Stream metadata: the first packet of every stream."""

from __future__ import annotations

from typing import NamedTuple

from layerscope.wire.binary import ByteOrder, Version, decode_text, encode_text, halves
from layerscope.wire.packets import ARM_PACKET_LIMIT, MAGIC, Header, Packet

_FIXED = "10I"
_FIXED_SIZE = 40
_ALL_AT_1_0_0 = tuple((header.value, Version()) for header in Header)


class StreamMetadata(NamedTuple):
    pid: int
    process_name: str = ""
    info: str = ""
    hardware_version: str = ""
    software_version: str = ""
    version: Version = Version()
    largest_packet: int = ARM_PACKET_LIMIT
    packet_versions: tuple[tuple[int, Version], ...] = _ALL_AT_1_0_0

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        pool, offsets = b"", []
        for text in (self.info, self.hardware_version, self.software_version, self.process_name):
            offsets.append(_FIXED_SIZE + len(pool))
            pool += encode_text(text)
        offsets.append(_FIXED_SIZE + len(pool))
        pool += order.pack("I", halves(len(self.packet_versions), 0))
        pool += b"".join(order.pack("II", header, version.word) for header, version in self.packet_versions)
        fixed = order.pack(_FIXED, MAGIC, self.version.word, self.largest_packet, self.pid, *offsets, 0)
        return Packet(Header.STREAM_METADATA, fixed + pool, order)

    @classmethod
    def from_packet(cls, packet: Packet) -> StreamMetadata:
        body = packet.reader()
        magic, version, largest, pid, *offsets, table, _ = body.unpack(_FIXED, 0)
        if magic != MAGIC:
            raise body.error("the magic number is missing")
        for at in (*offsets, table):
            if at and not _FIXED_SIZE <= at < len(body.data):
                raise body.error(f"offset {at:,} points outside the packet")
        # In 20.02 an offset of 0 means absent.
        info, hardware, software, name = (decode_text(body.data[at:]) if at else "" for at in offsets)
        count = body.unpack("I", table)[0] >> 16 if table else 0
        words = body.unpack(f"{2 * count}I", table + 4)
        versions = tuple(zip(words[::2], map(Version.from_word, words[1::2])))
        return cls(pid, name, info, hardware, software, Version.from_word(version), largest, versions)
