"""Encodes batches of spans as packets."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from layerscope.target.pairing import Batch, Inference
from layerscope.target.structure import STREAM_GUID, LayerTree, label_of, labelled, typed
from layerscope.target.template import OutgoingPacket, Template, encode_packets
from layerscope.target.writer import Sendable
from layerscope.wire.conventions import INCOMPLETE, Attribute, as_text
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, WellKnown, static_guid
from layerscope.wire.records import Entity, Event, EventClass, Label, Record, Relationship, RelationshipType
from layerscope.wire.timeline_directory import TimelineDirectory


def _event(guid: int, step: int, event_class: int, thread: int, time: int) -> Iterator[Record]:
    yield Event(time, thread, guid + step)
    yield Relationship(RelationshipType.EXECUTION, guid + step + 1, guid, guid + step, event_class)


def _start(guid: int, kind: WellKnown, of: int, thread: int, time: int, parent: int = 0) -> Iterator[Record]:
    yield from typed(guid, kind)
    if parent:
        yield Relationship(RelationshipType.RETENTION, guid + 7, parent, guid, WellKnown.CHILD.guid)
    yield Relationship(RelationshipType.RETENTION, guid + 2, of, guid, WellKnown.EXECUTION_OF.guid)
    yield from _event(guid, 3, START_CLASS_GUID, thread, time)


def _end(guid: int, thread: int, time: int) -> Iterator[Record]:
    return _event(guid, 5, END_CLASS_GUID, thread, time)


def _span(guid: int, workload: int, inference: int, thread: int, start: int, end: int) -> Iterator[Record]:
    yield from _start(guid, WellKnown.WORKLOAD_EXECUTION, workload, thread, start, inference)
    yield from _end(guid, thread, end)


def _linked_span(
    guid: int, workload: int, inference: int, thread: int, start: int, end: int, name: int, outer: int
) -> Iterator[Record]:
    yield from _span(guid, workload, inference, thread, start, end)
    yield Relationship(RelationshipType.LABEL, guid + 8, guid, name, WellKnown.NAME.guid)
    yield Relationship(RelationshipType.RETENTION, guid + 9, outer, guid, Attribute.ENCLOSES.guid)


def _inference_start(guid: int, network: int, thread: int, time: int) -> Iterator[Record]:
    return _start(guid, WellKnown.INFERENCE, network, thread, time)


def _inference_end(guid: int, thread: int, time: int, spans: int) -> Iterator[Record]:
    yield Relationship(RelationshipType.LABEL, guid + 7, guid, spans, Attribute.SPANS.guid)
    yield from _end(guid, thread, time)


def _attribute(guid: int, inference: int, value: int, attribute: int) -> Iterator[Record]:
    yield Relationship(RelationshipType.LABEL, guid, inference, value, attribute)


_ATTRIBUTE = Template(_attribute)
SPAN = Template(_span, spans=1)
LINKED_SPAN = Template(_linked_span, spans=1)
INFERENCE_START = Template(_inference_start)
INFERENCE_END = Template(_inference_end, inferences=1)


def stream_preamble() -> Iterator[Sendable]:
    """Returns what a timeline needs before its first layer."""
    yield TimelineDirectory()
    yield from (Label(label.guid, label.value) for label in (*WellKnown, *Attribute))
    yield EventClass(START_CLASS_GUID, WellKnown.START_OF_LIFE.guid)
    yield EventClass(END_CLASS_GUID, WellKnown.END_OF_LIFE.guid)
    yield Entity(STREAM_GUID)


class TimelineEncoder:
    """Encodes the timeline of one stream, and remembers which layers and inferences it has described."""

    def __init__(self, structure: LayerTree, attributes: Mapping[Attribute, object]) -> None:
        self._attributes = attributes
        self.has_begun = False
        self._structure = structure
        self._described = 0
        self._started: set[int] = set()

    def begin(self) -> Iterator[OutgoingPacket]:
        """Encodes the layouts, the labels and all layers, for a host that may have seen none of them."""
        self.has_begun, self._described = True, 0
        yield from encode_packets(stream_preamble())
        yield from self.stream_attributes(self._attributes)
        yield from self._describe()

    def encode(self, batch: Batch) -> Iterator[OutgoingPacket]:
        yield from self._describe()
        new = [run for run in (*batch.ended, *batch.running) if run.guid not in self._started]
        new.sort(key=lambda run: run.guid)
        self._started.update(run.guid for run in new)
        self._started.difference_update(run.guid for run in batch.ended)
        yield from INFERENCE_START.encode(_rows((r.guid, r.network.guid, r.thread, r.start_ns) for r in new))
        yield from SPAN.encode(batch.spans)
        yield from LINKED_SPAN.encode(batch.linked_spans)
        yield from self._encode_ends(batch.ended)

    def stream_attributes(self, values: Mapping[Attribute, object]) -> Iterator[OutgoingPacket]:
        for attribute, value in values.items():
            guid = static_guid(f"{attribute.value}={value}")
            yield from encode_packets(labelled(guid, STREAM_GUID, attribute, value))

    def _encode_ends(self, inferences: list[Inference]) -> Iterator[OutgoingPacket]:
        labels: dict[str, Label] = {}

        def label_guid(value: object) -> int:
            text = str(value) if isinstance(value, int) else as_text(value)
            if text not in labels:
                labels[text] = label_of(text)
            return labels[text].guid

        attributes, ends = [], []
        for run in inferences:
            spans = run.attributes.pop(Attribute.SPANS, run.spans if run.whole else INCOMPLETE)
            ends.append((run.guid, run.thread, run.end_ns, label_guid(spans)))
            for guid, (attribute, value) in enumerate(run.attributes.items(), run.guid + 8):
                attributes.append((guid, run.guid, label_guid(value), attribute.guid))
        yield from encode_packets(labels.values())
        yield from _ATTRIBUTE.encode(_rows(attributes))
        yield from INFERENCE_END.encode(_rows(ends))

    def _describe(self) -> Iterator[OutgoingPacket]:
        new = self._structure.parts[self._described :]
        self._described += len(new)
        return encode_packets(chain.from_iterable(part() for part in new))


def _rows(rows: Iterable[tuple[int, ...]]) -> array[int]:
    return array("Q", list(chain.from_iterable(rows)))
