"""Decoding with callbacks: each timeline record goes to a function as soon as its packet is whole."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any, Callable, Iterable

from layerscope.errors import DecodeError, LayerscopeError
from layerscope.wire.handlers import HandlerConnection, PacketHandler
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.model import TimelineListener, TimelineModel
from layerscope.wire.packets import Packet
from layerscope.wire.records import Entity, Event, EventClass, Label, Relationship, SkippedRecord
from layerscope.wire.streams import StreamItem, StreamTracker

ERRORS_KEPT = 100
_log = logging.getLogger("layerscope")


class StopPacket(LayerscopeError):
    """Raise it in a callback to leave out the rest of the packet. Decoding goes on with the next one."""


class TimelineDecoder(PacketHandler):
    """Hands each record to `listener`, which is `model` unless you pass one. A callback replaces one kind.

    Give it bytes with `feed` and `finish`. It is also a packet handler, for `replay`, a collector or a
    profiler. Damage costs the rest of its packet, and goes to `on_error`: by default, into `errors`.
    """

    def __init__(
        self,
        listener: TimelineListener | None = None,
        *,
        on_label: Callable[[Label], object] | None = None,
        on_entity: Callable[[Entity], object] | None = None,
        on_event_class: Callable[[EventClass], object] | None = None,
        on_relationship: Callable[[Relationship], object] | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_error: Callable[[DecodeError], object] | None = None,
    ) -> None:
        self.model = TimelineModel()
        self.metadata: StreamMetadata | None = None  # of the stream that the current record came in
        self.errors: list[DecodeError] = []  # the first few
        self.error_count = self.skipped_records = self.stopped_packets = 0
        listener = self.model if listener is None else listener
        self._callbacks: dict[type, Callable[[Any], object]] = {
            Label: on_label or listener.on_label,
            Entity: on_entity or listener.on_entity,
            EventClass: on_event_class or listener.on_event_class,
            Relationship: on_relationship or listener.on_relationship,
            Event: on_event or listener.on_event,
            SkippedRecord: self._count_skipped,
        }
        self._on_error = on_error or self._keep_error
        self._trackers: dict[HandlerConnection | None, StreamTracker] = defaultdict(StreamTracker)
        self._metadata: dict[HandlerConnection | None, StreamMetadata] = {}

    def feed(self, data: bytes | bytearray | memoryview) -> None:
        """Takes the next bytes of a stream, cut anywhere.

        A callback's own exception stops its packet and comes out here. The next call carries on after it.
        """
        self._decode(self._trackers[None].feed(data), None)

    def finish(self) -> None:
        """Ends what was fed: decodes what there is of a cut packet, and reports the cut."""
        self.closed(None)

    def handle(self, packet: Packet, connection: HandlerConnection | None = None) -> None:
        self._decode(self._trackers[connection].take(packet), connection)

    def closed(self, connection: HandlerConnection | None) -> None:
        self._decode(self._trackers[connection].finish(), connection)
        del self._trackers[connection]
        self._metadata.pop(connection, None)

    def _decode(self, ready: Iterable[StreamItem], connection: HandlerConnection | None) -> None:
        callbacks = self._callbacks
        for item, _, codec in ready:
            if isinstance(item, DecodeError):
                self._on_error(item)
                continue
            self.metadata = self._metadata.get(connection)
            try:
                if codec:
                    for _, record in codec.decode(item):
                        callbacks[type(record)](record)
                elif isinstance(message := decode_message(item), StreamMetadata):
                    self.metadata = self._metadata[connection] = message
            except StopPacket:
                self.stopped_packets += 1
            except DecodeError as error:
                self._on_error(error)

    def _count_skipped(self, record: SkippedRecord) -> None:
        self.skipped_records += 1

    def _keep_error(self, error: DecodeError) -> None:
        self.error_count += 1
        if not self.errors:
            _log.warning("%s (any further damage is only listed in the decoder's errors)", error)
        if len(self.errors) < ERRORS_KEPT:
            self.errors.append(error)
