"""Sends any message or timeline record of the protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Union, cast

from layerscope.wire.binary import ByteOrder
from layerscope.wire.messages import Message
from layerscope.wire.packets import Packet
from layerscope.wire.records import RECORD_TYPES, Record
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory

Sendable = Union[Message, Record, Packet]


def to_packets(items: Iterable[Sendable], codec: TimelineCodec) -> Iterator[Packet]:
    """Keeps the order of the items. Records that follow each other share packets."""
    for are_records, group in groupby(items, lambda item: isinstance(item, RECORD_TYPES)):
        if are_records:
            yield from codec.to_packets(cast("Iterator[Record]", group))
            continue
        for item in cast("Iterator[Message | Packet]", group):
            yield (
                item._replace(order=codec.order) if isinstance(item, Packet) else item.to_packet(codec.order)
            )


class PacketWriter:
    """Writes a stream on the caller's thread, with one call of `write` for each packet."""

    def __init__(self, write: Callable[[bytes], object], order: ByteOrder = ByteOrder.LITTLE) -> None:
        self._write = write
        self._codec = TimelineCodec(order=order)
        self._records: list[Record] = []

    def send(self, *items: Sendable) -> None:
        """Messages go at once. Records wait to fill a packet, until `commit` or the next message."""
        for item in items:
            if isinstance(item, RECORD_TYPES):
                # A record that cannot be encoded fails here, so that the waiting ones are not lost.
                self._codec.encode(item)
                self._records.append(item)
                if len(self._records) >= 4096:
                    self.commit()
                continue
            self.commit()
            self._write_all([item])
            if isinstance(item, TimelineDirectory):
                self._codec = TimelineCodec(item, self._codec.order)

    def commit(self) -> None:
        records, self._records = self._records, []
        self._write_all(records)

    def _write_all(self, items: Iterable[Sendable]) -> None:
        for packet in to_packets(items, self._codec):
            self._write(packet.encode())

    def __enter__(self) -> PacketWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.commit()
