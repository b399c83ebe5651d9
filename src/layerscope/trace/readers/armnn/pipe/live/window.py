"""Keeps what is needed of an endless stream: its description of the networks, and its latest packets."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from layerscope.errors import EncodeError
from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.trace.readers.armnn.pipe.short_clock import ShortClock
from layerscope.trace.readers.armnn.pipe.tables import decode_records
from layerscope.wire.counters import CAPTURE_HEADS
from layerscope.wire.packets import Header, Packet
from layerscope.wire.records import Event, EventClass, Label, Record, Relationship, RelationshipType
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import Declaration

WINDOW_BYTES = 4 << 20
# While an inference that began long ago is still running, the window grows to this many times its size.
STRETCH = 16
_HEADS = (Header.STREAM_METADATA, Header.COUNTER_DIRECTORY, Header.TIMELINE_DIRECTORY)
_RETENTION, _LABEL = RelationshipType.RETENTION.value, RelationshipType.LABEL.value
_SOURCE = "the live stream"


class PacketWindow:
    """Each `read` gives a Trace with the recent inferences, and only the counter samples that are new."""

    def __init__(self, size: int = WINDOW_BYTES) -> None:
        self._step = self._unread = 0
        self._size = size
        self._heads = dict.fromkeys(_HEADS, b"")
        self._codec: TimelineCodec | None = None
        self._clock = ShortClock()
        self._structure = bytearray()
        self._batches: deque[bytes] = deque()  # the records of each step
        self._records, self._samples = bytearray(), bytearray()
        self._kept: set[int] = set()  # the GUIDs that the structure describes

    @property
    def is_full(self) -> bool:
        return self._unread >= self._size

    @property
    def steps(self) -> range:
        """The numbers of the reads whose records it still holds."""
        return range(self._step + 1 - max(len(self._batches), 1), self._step + 1)

    def add(self, packet: Packet, codec: TimelineCodec | None) -> None:
        data = packet.encode()
        self._unread += len(data)
        if codec:
            if codec is not self._codec:
                # The codec's directory, since the stream's own may be lost.
                self._codec, directory = codec, codec.directory
                declared = tuple(
                    Declaration(number, *map(_ascii, texts)) for number, *texts in directory.declarations
                )
                head = directory._replace(declarations=declared).to_packet(codec.order)
                self._heads[Header.TIMELINE_DIRECTORY] = head.encode()
            self._records += data
        elif packet.kind in CAPTURE_HEADS:
            self._samples += data
        elif packet.kind in _HEADS and packet.body and not (self._codec and packet.kind == _HEADS[-1]):
            self._heads[Header(packet.kind)] = data

    def read(self) -> Trace | None:
        """Returns None until the metadata has come."""
        if self._records:
            self._step += 1
            self._batches.append(bytes(self._records))
        data = b"".join([self._head(), self._structure, *self._batches, self._samples])
        self._records, self._samples, self._unread = bytearray(), bytearray(), 0
        if not self._heads[Header.STREAM_METADATA]:
            return None
        return read_pipe(data, _SOURCE, clock=self._clock)

    def slide(self, trace: Trace, needed_step: int) -> None:
        """Drops old packets, but keeps what they say about the networks in `trace`."""
        left = sum(map(len, self._batches))
        leaving: list[bytes] = []
        # Each slide has a fixed cost, so it waits until there is enough to drop.
        while self._batches and (leaving or left > 1.25 * self._size):
            is_needed = self.steps[0] >= needed_step and left <= STRETCH * self._size
            if is_needed or left - len(self._batches[0]) < self._size:
                break
            leaving.append(self._batches.popleft())
            left -= len(leaving[-1])
        if leaving and self._codec:
            packets = self._codec.to_packets(self._descriptions(b"".join([self._head(), *leaving]), trace))
            # Only a damaged directory cannot hold the records. The reader then says what is undescribed.
            with suppress(EncodeError):
                self._structure += b"".join(packet.encode() for packet in packets)

    def _head(self) -> bytes:
        return b"".join(self._heads.values())

    def _descriptions(self, data: bytes, trace: Trace) -> Iterator[Record]:
        tables = decode_records(data, _SOURCE)
        links = _lasting_links(tables.relationships, trace, self._kept)
        events = tables.events.filter(pl.col("guid").is_in(links["tail"].implode()))
        # A 32-bit clock gives negative times, which travel as unsigned numbers.
        events = events.with_columns(pl.col("time_ns").reinterpret(signed=False))
        for kind, frame in ((Label, tables.labels), (EventClass, tables.event_classes)):
            for row in frame.unique("guid", keep="first", maintain_order=True).select(kind._fields).rows():
                if row[0] not in self._kept:
                    self._kept.add(row[0])
                    yield Label(row[0], _ascii(row[1])) if kind is Label else EventClass(*row)
        self._kept.update(links["guid"], links.filter(pl.col("type") == _RETENTION)["tail"])
        yield from map(Event._make, events.select(Event._fields).rows())
        for link, *ends in links.select(Relationship._fields).rows():
            yield Relationship(RelationshipType(link), *ends)


def _ascii(text: str) -> str:
    """The encoder takes only ASCII, which a damaged text need not be."""
    return text.encode("ascii", "replace").decode()


def _lasting_links(links: pl.DataFrame, trace: Trace, kept: set[int]) -> pl.DataFrame:
    """Picks the relationships that describe networks, layers and their workloads, and none of a run."""
    head, tail, kind = pl.col("head"), pl.col("tail"), pl.col("type")
    layers = trace.layers["guid"].drop_nulls()
    # A late activation puts a workload under many layers. An input's has one, and lasts one inference.
    children = links.filter(kind == _RETENTION, head.is_in(layers.implode()))["tail"]
    parts = (
        trace.networks["guid"],
        layers,
        trace.layers["workload_guid"],
        children.filter(children.is_duplicated()),
        pl.Series(list(kept), dtype=pl.UInt64),
    )
    lasting = pl.concat(parts).drop_nulls().implode()
    chosen = head.is_in(lasting) & ((kind != _RETENTION) | tail.is_in(lasting))
    # Before 20.08, a relationship can be about another, and so on for two steps.
    for _ in range(2):
        chosen |= (kind == _LABEL) & head.is_in(links.filter(chosen)["guid"].implode())
    return links.filter(chosen)
