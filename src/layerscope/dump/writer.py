"""Walks a capture once, and hands each packet and record to a format."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby

from layerscope.dump.fields import PacketFields, body_fields
from layerscope.dump.formats import JsonLines, TextLines
from layerscope.errors import DecodeError
from layerscope.wire.layouts import is_old_dialect
from layerscope.wire.messages import is_filler
from layerscope.wire.names import Names
from layerscope.wire.packets import HEADER_SIZE, Packet
from layerscope.wire.records import (
    Entity,
    Event,
    EventClass,
    Label,
    Relationship,
    RelationshipType,
    SkippedRecord,
)
from layerscope.wire.streams import StreamItem, StreamTracker
from layerscope.wire.timeline import TimelineCodec

# On the way to `start`, only this much of each stream's records is decoded, to learn the layers' names.
NAMING_BYTES = 1 << 20
_LINES_HELD = 4096


def _discard(line: str) -> None:
    """Takes the lines of packets that are read only for their names."""


class Dump:
    """Shows the packets that end after `start`. `problems` counts the damage that was shown."""

    def __init__(
        self,
        form: TextLines | JsonLines,
        write: Callable[[str], object],
        start: int = 0,
        records: bool = True,
    ):
        self.size = self.problems = 0
        self.first_problem: DecodeError | None = None
        self._form, self._write, self._start, self._with_records = form, write, start, records
        self._show = {
            Label: form.label,
            Entity: form.entity,
            EventClass: form.event_class,
            Relationship: form.relationship,
            Event: form.event,
            SkippedRecord: form.skipped,
        }
        self._first_shown = start
        self._lines = [form.start()]
        self._filler_start = self._filler_count = 0
        self._begin_stream(0)

    def run(self, chunks: Iterable[bytes]) -> None:
        tracker = StreamTracker()
        for chunk in chunks:
            self.size += len(chunk)
            self._take(tracker.feed(chunk))
            self._flush()
        self._take(tracker.finish())
        self._end_filler()
        self._flush()

    def _begin_stream(self, stream: int) -> None:
        self._stream, self._naming_left = stream, NAMING_BYTES
        self._names, self._fields = Names(self._form.name), PacketFields()

    def _take(self, ready: Iterable[StreamItem]) -> None:
        for stream, group in groupby(ready, lambda each: each.stream):
            if stream != self._stream:
                self._begin_stream(stream)
            batch = list(group)
            self._learn_ahead(batch)
            self._show_all(batch)

    def _learn_ahead(self, batch: list[StreamItem]) -> None:
        """Release 20.02 sends its newest buffer first, so a label can come after its use."""
        codec = next((each.codec for each in batch if each.codec), None)
        if codec and self._with_records and self._naming_left > 0 and is_old_dialect(codec.directory):
            for item, _, codec in batch:
                if codec and isinstance(item, Packet):
                    with suppress(DecodeError):
                        self._records(item, codec, _discard)

    def _show_all(self, batch: list[StreamItem]) -> None:
        for item, _, codec in batch:
            if isinstance(item, Packet) and is_filler(item):
                if item.offset + HEADER_SIZE > self._start:
                    if not self._filler_count:
                        self._filler_start = item.offset
                    self._filler_count += 1
                continue
            self._end_filler()
            try:
                if isinstance(item, DecodeError):
                    self._problem(item)
                else:
                    self._packet(item, codec)
            except DecodeError as error:
                self._problem(error)
            if len(self._lines) > _LINES_HELD:
                self._flush()

    def _packet(self, packet: Packet, codec: TimelineCodec | None) -> None:
        is_shown = packet.reader().offset + len(packet.body) > self._start
        if is_shown:
            self._first_shown = min(self._first_shown, packet.offset)
        add = self._lines.append if is_shown else _discard
        try:
            fields = {} if codec else self._fields.of(packet)
        except DecodeError:
            add(self._form.packet(packet, self._stream, body_fields(packet.body)))
            raise
        if is_shown:
            add(self._form.packet(packet, self._stream, fields))
        if codec and self._with_records and (is_shown or self._naming_left > 0):
            self._naming_left -= len(packet.body)
            self._records(packet, codec, add)

    def _records(self, packet: Packet, codec: TimelineCodec, add: Callable[[str], None]) -> None:
        names, shown, show, label_link = self._names, self._names.shown, self._show, RelationshipType.LABEL
        for offset, record in codec.decode(packet):
            if type(record) is Relationship:
                if record[0] is label_link:
                    names.learn_label_link(record)
            elif type(record) is Label:
                names.learn_label(record)
            elif type(record) is EventClass:
                names.learn_event_class(record)
            add(show[type(record)](offset, record, shown))

    def _problem(self, error: DecodeError) -> None:
        if error.offset >= self._first_shown:
            self.problems += 1
            self.first_problem = self.first_problem or error
            self._lines.append(self._form.problem(error))

    def _end_filler(self) -> None:
        if self._filler_count:
            self._lines.append(self._form.filler(self._filler_start, self._filler_count))
            self._filler_count = 0

    def _flush(self) -> None:
        self._write("".join(self._lines))
        self._lines.clear()
