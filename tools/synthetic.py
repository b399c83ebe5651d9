"""Writes streams the way Arm NN does, with shapes that no capture at hand has. For tests and benchmarks."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from layerscope.wire.binary import ByteOrder
from layerscope.wire.labels import WellKnown, static_guid
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import ARM_PACKET_LIMIT
from layerscope.wire.records import Entity, Event, EventClass, Label, Record, Relationship, RelationshipType
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory

GAP_NS = 100


class Network(NamedTuple):
    guid: int
    layers: list[int]  # the input, then one for each workload, then the output
    workloads: list[int]


class Runtime:
    """Collects records. `commit` turns them into packets, as Arm NN does after each piece of work."""

    def __init__(
        self,
        order: ByteOrder = ByteOrder.LITTLE,
        packet_size: int = ARM_PACKET_LIMIT,
        hash_text: Callable[[str], int] = static_guid,
    ) -> None:
        self.codec = TimelineCodec(TimelineDirectory(), order)
        self.packets = [
            StreamMetadata(4321, "synthetic").to_packet(order),
            self.codec.directory.to_packet(order),
        ]
        self.records: list[Record] = []
        self.guids, self.now, self.thread = count(), 1_000_000, 100
        self._packet_size, self._hash = packet_size, hash_text
        self.words = {word: self.label(word.value) for word in WellKnown}
        self.start_class, self.end_class = map(hash_text, ("ARMNN_PROFILING_SOL", "ARMNN_PROFILING_EOL"))
        self.records.append(EventClass(self.start_class, self.words[WellKnown.START_OF_LIFE]))
        self.records.append(EventClass(self.end_class, self.words[WellKnown.END_OF_LIFE]))
        self.commit()

    def __bytes__(self) -> bytes:
        self.commit()
        return b"".join(packet.encode() for packet in self.packets)

    def commit(self) -> None:
        self.packets += self.codec.to_packets(self.records, self._packet_size)
        self.records = []

    def label(self, text: str) -> int:
        self.records.append(Label(self._hash(text), text))
        return self._hash(text)

    def relate(self, kind: RelationshipType, head: int, tail: int, attribute: int) -> None:
        self.records.append(Relationship(kind, next(self.guids), head, tail, attribute))

    def retain(self, head: int, tail: int, word: WellKnown) -> None:
        self.relate(RelationshipType.RETENTION, head, tail, self.words[word])

    def mark(self, entity: int, word: WellKnown, text: str) -> None:
        self.relate(RelationshipType.LABEL, entity, self.label(text), self.words[word])

    def entity(self, kind: WellKnown | None, guid: int | None = None) -> int:
        guid = next(self.guids) if guid is None else guid
        self.records.append(Entity(guid))
        if kind:
            self.relate(RelationshipType.LABEL, guid, self.words[kind], self.words[WellKnown.TYPE])
        return guid

    def event(self, entity: int, event_class: int, after_ns: int = GAP_NS) -> None:
        self.now += after_ns
        self.records.append(Event(self.now, self.thread, guid := next(self.guids)))
        self.relate(RelationshipType.EXECUTION, entity, guid, event_class)

    def workload(self, layer: int, backend: str, guid: int | None = None) -> int:
        guid = self.entity(WellKnown.WORKLOAD, guid)
        self.mark(guid, WellKnown.BACKEND_ID, backend)
        self.retain(layer, guid, WellKnown.CHILD)
        return guid

    def network(self, size: int, layers: list[int] | None = None) -> Network:
        """A chain of `size` layers. Networks that are optimised from one model share `layers`."""
        layers = layers or [next(self.guids) for _ in range(size + 2)]
        return Network(next(self.guids), layers, [next(self.guids) for _ in range(size)])

    def describe(
        self, network: Network, backends: Sequence[str] = ("CpuRef",), replay: bool = False
    ) -> Network:
        """A replay puts every workload under every layer. The layers take `backends` in turn."""
        self.entity(WellKnown.NETWORK, network.guid)
        if not replay:
            self.event(network.guid, self.start_class)
        names = ["in", *(f"Conv2D:0:{index}" for index in range(len(network.workloads))), "out"]
        for index, (layer, name) in enumerate(zip(network.layers, names, strict=True)):
            self.entity(WellKnown.LAYER, layer)
            self.mark(layer, WellKnown.NAME, name)
            self.retain(network.guid, layer, WellKnown.CHILD)
            if index:
                self.retain(network.layers[index - 1], layer, WellKnown.CONNECTION)
            if 0 < index <= len(network.workloads):
                for workload in network.workloads if replay else [network.workloads[index - 1]]:
                    self.workload(layer, backends[(index - 1) % len(backends)], workload)
        self.commit()
        return network

    def infer(self, network: Network, durations_ns: Iterable[int]) -> None:
        """`durations_ns` has one for each layer, the input and output included."""
        ends = [self.workload(network.layers[end], "CpuRef") for end in (0, -1)]
        self.commit()
        inference = self.entity(WellKnown.INFERENCE)
        self.retain(network.guid, inference, WellKnown.EXECUTION_OF)
        self.event(inference, self.start_class)
        for workload, duration in zip([ends[0], *network.workloads, ends[1]], durations_ns, strict=False):
            execution = self.entity(WellKnown.WORKLOAD_EXECUTION)
            self.retain(inference, execution, WellKnown.CHILD)
            self.retain(workload, execution, WellKnown.EXECUTION_OF)
            self.event(execution, self.start_class)
            self.event(execution, self.end_class, duration)
        self.event(inference, self.end_class)
        self.commit()
