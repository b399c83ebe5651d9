"""Builds a timeline from a fuzzer's bytes: a healthy one, which is then bent.

The records draw on few GUIDs and on the well-known labels, so that cycles, self-references and reused GUIDs
are common. Random bytes would hardly ever get past the decoder.
"""

from itertools import count, pairwise, product

from layerscope.wire.binary import ByteOrder
from layerscope.wire.conventions import MARKER, Attribute
from layerscope.wire.counter_directory import (
    ARMNN_CATEGORY,
    INFERENCES_RUN,
    Category,
    Counter,
    CounterDirectory,
)
from layerscope.wire.counters import PeriodicCapture, PerJobCapture
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, WellKnown, static_guid
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.records import Entity, Event, EventClass, Label, Relationship
from layerscope.wire.records import RelationshipType as Type
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import OLD_DECLARATIONS, STANDARD_DECLARATIONS, TimelineDirectory
from tools.fuzz.dice import Dice

LAYERS = ["input", "Conv2D:0:1", "Add:0:2", "fused-a-into-Mul:0:3", "output"]
NAMES = [*LAYERS, "Constant:w", "", "%FF%00\x1b[2J", "x" * 300]
BACKENDS = ["CpuRef", "CpuAcc", "GpuAcc"]
VALUES = ["0", "1", "2", "-1", "9" * 19, "9" * 30, "incomplete", "queue"]
TEXTS = [*(word.value for word in (*WellKnown, *Attribute)), *NAMES, *BACKENDS, *VALUES]
GUID_OF = {text: static_guid(text) for text in TEXTS}
CLASSES = {WellKnown.START_OF_LIFE: START_CLASS_GUID, WellKnown.END_OF_LIFE: END_CLASS_GUID}
STATIC_GUIDS = [*GUID_OF.values(), *CLASSES.values()]
EXTREMES = [0, 1, (1 << 32) - 1, 1 << 40, 1 << 62, (1 << 63) - 1, 1 << 63, (1 << 64) - 2, (1 << 64) - 1]
# The relationships that a reader gives a meaning to.
STATEMENTS = [
    *((Type.RETENTION, GUID_OF[text]) for text in ("child", "execution_of", "connection")),
    (Type.RETENTION, Attribute.ENCLOSES.guid),
    *((Type.LABEL, GUID_OF[text]) for text in ("type", "name", "backendId")),
    *((Type.LABEL, attribute.guid) for attribute in Attribute),
    *((Type.EXECUTION, guid) for guid in CLASSES.values()),
    (Type.DATA, 0),
]


class Timeline:
    """Writes records as Arm NN does, in the `old` dialect or the new one."""

    def __init__(self, old=False, ours=False):
        self.old, self.ours = old, ours
        self.guids, self.entities, self.now = count(), [], 1000
        self.records = [Label(guid, text) for text, guid in GUID_OF.items()]
        self.records += [EventClass(guid, word.guid) for word, guid in CLASSES.items()]

    def link(self, kind, head, tail, attribute):
        guid = next(self.guids)
        self.records.append(Relationship(kind, guid, head, tail, attribute))
        if self.old and kind is Type.LABEL:
            self.records.append(Relationship(kind, next(self.guids), guid, attribute))
        elif self.old and kind is Type.EXECUTION:
            self.records.append(Relationship(Type.DATA, next(self.guids), tail, attribute))
        elif self.old and attribute == GUID_OF["connection"]:
            self.label(guid, "type", "connection")

    def label(self, entity, key, text):
        self.link(Type.LABEL, entity, GUID_OF[text], GUID_OF[key])

    def retain(self, head, tail, attribute="child"):
        self.link(Type.RETENTION, head, tail, GUID_OF[attribute])

    def entity(self, kind, parent=None, runs=None):
        self.entities.append(guid := next(self.guids))
        self.records.append(Entity(guid))
        self.label(guid, "type", kind)
        if parent is not None:
            self.retain(parent, guid)
        if runs is not None:
            self.retain(runs, guid, "execution_of")
        return guid

    def mark(self, entity, event_class):
        self.now += 10 + len(self.records) % 7
        self.records.append(event := Event(self.now, 7, next(self.guids)))
        self.link(Type.EXECUTION, entity, event.guid, event_class)

    def network(self, names, backend="CpuRef", replayed=False, layers=None):
        """Returns the network, its layers and their workloads."""
        network = self.entity("network")
        if not (replayed or self.old or self.ours):
            self.mark(network, START_CLASS_GUID)
        layers = layers or [self.entity("layer") for _ in names]
        workloads = [self.entity("workload") for _ in layers]
        for layer, name in zip(layers, names, strict=False):
            self.label(layer, "name", name)
            self.retain(network, layer)
        for layer, workload in (
            product(layers, workloads) if replayed else zip(layers, workloads, strict=True)
        ):
            self.label(workload, "backendId", backend)
            self.retain(layer, workload)
        for first, second in pairwise(layers):
            self.retain(first, second, "layerscope.encloses" if self.ours else "connection")
        return network, layers, workloads

    def inference(self, network, workloads, asynchronous=False):
        """Our own target's spans are nested, each inside the one before."""
        inference = self.entity("inference", runs=network)
        self.mark(inference, START_CLASS_GUID)
        still_open = [inference]
        if asynchronous:
            self.mark(still_open.pop(), END_CLASS_GUID)
        for workload in workloads:
            span = self.entity("workload_execution", inference, workload)
            self.mark(span, START_CLASS_GUID)
            if self.ours:
                still_open.append(span)
            else:
                self.mark(span, END_CLASS_GUID)
        for entity in reversed(still_open):
            self.mark(entity, END_CLASS_GUID)
        if self.ours:
            self.label(inference, "layerscope.spans", "1")

    def packets(self, order=ByteOrder.LITTLE, thread_id_size=4, limit=4096):
        directory = TimelineDirectory(thread_id_size, OLD_DECLARATIONS if self.old else STANDARD_DECLARATIONS)
        return [
            StreamMetadata(1, "app", MARKER if self.ours else "").to_packet(order),
            directory.to_packet(order),
            *TimelineCodec(directory, order).to_packets(self.records, limit),
        ]


def timeline(data):
    dice = Dice(data)
    built = Timeline(old=dice.below(4) == 1, ours=dice.below(3) == 1)
    order, thread_id_size, limit = dice.pick(list(ByteOrder)), dice.pick([4, 8]), dice.pick([4096, 300, 0])
    if dice.rarely():
        built.records.clear()  # as release 20.02, which declares no well-known label
    layers = None
    for _ in range(dice.pick([1, 1, 2, 0])):
        names = [dice.pick(NAMES) for _ in range(dice.pick([3, 3, 2, 4, 1, 0]))]
        shared = layers if dice.below(2) else None
        network, layers, workloads = built.network(names, dice.pick(BACKENDS), dice.below(3) == 1, shared)
        asynchronous = dice.rarely()
        for _ in range(dice.pick([3, 2, 1, 0, 6])):
            built.inference(network, workloads[1:-1] if asynchronous else workloads, asynchronous)
    built.entities += [next(built.guids), 1]
    counters, moves = [], 0
    for _ in range(200):
        if not dice:
            break
        match dice.below(16):
            case 0 | 1:
                dice.reorder(built.records)
            case 2 | 3 | 4 | 5 | 6:
                _bend(built, dice)
            case 7:
                counters.append(_counter_message(dice).to_packet(order))
            case 8:
                moves += dice.rarely()
            case 9:
                built.mark(dice.pick(built.entities), dice.pick(list(CLASSES.values())))
            case _:
                _state(built, dice)
    packets = built.packets(order, thread_id_size, limit) + counters
    backwards = Dice(data[::-1])
    for _ in range(moves):
        backwards.reorder(packets)
    return b"".join(packet.encode() for packet in packets)


def _guid(built, dice):
    pools = built.entities, built.entities, range(next(built.guids) + 1), STATIC_GUIDS, EXTREMES
    return dice.pick(dice.pick(pools))


def _bend(built, dice):
    """Changes one number of one record."""
    if not built.records:
        return
    record = built.records[index := dice.below(len(built.records))]
    field = dice.pick(record._fields)
    if field == "text":
        value = dice.pick(TEXTS)
    elif field == "type":
        value = dice.pick(list(Type))
    elif field == "time_ns":
        value = dice.pick(EXTREMES) if dice.below(2) else dice.below(built.now)
    else:
        value = dice.below(4) if field == "thread" else _guid(built, dice)
    built.records[index] = record._replace(**{field: value})


def _state(built, dice):
    """Adds a relationship, before the others, where it wins, or after them."""
    (kind, attribute), head, before = dice.pick(STATEMENTS), dice.pick(built.entities), len(built.records)
    tail = GUID_OF[dice.pick(TEXTS)] if kind is Type.LABEL else _guid(built, dice)
    built.link(kind, head, tail, attribute)
    if dice.below(2):
        built.records = built.records[before:] + built.records[:before]


def _counter_message(dice):
    time_ns = dice.pick(EXTREMES) if dice.rarely() else 1000 + dice.below(2000)
    values = ((dice.below(3), dice.pick([1, 0, 50, (1 << 32) - 1])),)
    match dice.below(4):
        case 0:
            multiplier = dice.pick([1.0, 0.0, -1.0, 1e308, float("inf"), float("nan")])
            counter = Counter(0, dice.pick([0, 1, 65535]), dice.pick([INFERENCES_RUN, *NAMES]))
            category = Category(ARMNN_CATEGORY, (counter._replace(multiplier=multiplier),))
            return CounterDirectory(categories=(category,))
        case 1:
            return PerJobCapture(time_ns, dice.pick(EXTREMES), False, values)
    return PeriodicCapture(time_ns, values)
