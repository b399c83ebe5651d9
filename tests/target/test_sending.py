import pytest

from layerscope.errors import EncodeError
from layerscope.target.registry import CounterRegistry
from layerscope.target.writer import PacketWriter
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counter_directory import CounterDirectory, Device
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import ARM_PACKET_LIMIT, PacketReader
from layerscope.wire.records import Entity, Event, EventClass, Label, Relationship, RelationshipType
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory


@pytest.fixture
def registry():
    registry = CounterRegistry()
    registry.add_category("npu")
    device = registry.add_device("Mali G52", cores=3)
    counter_set = registry.add_counter_set("pmu", at_once=2)
    registry.add_counter("npu", "cycles", device=device, counter_set=counter_set, units="cycles")
    return registry


@pytest.mark.parametrize("order", ByteOrder)
def test_every_message_and_record_is_written_in_order(registry, order):
    directory = TimelineDirectory(thread_id_size=8)
    records = [
        Label(1, "a"),
        EventClass(2, 1),
        Relationship(RelationshipType.DATA, 3, 4, 5, 1),
        Event(6, 1 << 40, 7),
    ]
    items = [
        StreamMetadata(42, "app"),
        registry.directory,
        directory,
        *records,
        PeriodicSelection(10_000, (0, 1)),
        PerJobSelection(9, (2,)),
        PeriodicCapture(5, ((0, 7),)),
        PerJobCapture(6, 9, True, ((2, 8),)),
        *map(Entity, range(5000)),
    ]
    writes = []
    with PacketWriter(writes.append, order) as writer:
        writer.send(*items)
    packets = list(PacketReader().feed(b"".join(writes)))
    read = []
    for packet in packets:
        message = decode_message(packet)
        read += (
            [message] if message else [record for _, record in TimelineCodec(directory, order).decode(packet)]
        )
    assert read == items
    assert len(packets) == len(writes) < 30
    assert max(map(len, writes)) <= ARM_PACKET_LIMIT


def test_a_record_that_cannot_travel_costs_no_other():
    writes = []
    with PacketWriter(writes.append) as writer, pytest.raises(EncodeError, match="ASCII"):
        writer.send(Entity(1), Label(2, "é"))
    assert writes == [next(TimelineCodec().to_packets([Entity(1)])).encode()]


def test_a_counter_owns_one_uid_for_each_core(registry):
    assert registry.add_counter("npu", "stalls").uids == range(3, 4)
    assert registry.add_counter("npu", "misses", cores=2, uid=10).uids == range(10, 12)
    assert registry.add_counter("npu", "hits").uid == 12
    directory = CounterDirectory.from_packet(registry.directory.to_packet())
    assert directory == registry.directory
    assert (directory.counters[0].uids, directory.counters[0].device, directory.counters[0].counter_set) == (
        range(3),
        1,
        2,
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda r: r.add_category("npu"), "already"),
        (lambda r: r.add_category("two words"), "letters, digits"),
        (lambda r: r.add_device("Mali G52"), "already"),
        (lambda r: r.add_device("gerät"), "ASCII"),
        (lambda r: r.add_device("big", cores=1 << 16), "65,535"),
        (lambda r: r.add_counter_set("pmu"), "already"),
        (lambda r: r.add_counter_set(""), "letters, digits"),
        (lambda r: r.add_counter("gpu", "x"), "not registered"),
        (lambda r: r.add_counter("npu", "cycles"), "already"),
        (lambda r: r.add_counter("npu", ""), "empty"),
        (lambda r: r.add_counter("npu", "x", units="m/s"), "letters, digits"),
        (lambda r: r.add_counter("npu", "x", multiplier=0), "multiplier"),
        (lambda r: r.add_counter("npu", "x", counter_class=2), "class"),
        (lambda r: r.add_counter("npu", "x", device=Device(7, "other")), "not registered"),
        (lambda r: r.add_counter("npu", "x", uid=2), "belongs to 'cycles'"),
        (lambda r: r.add_counter("npu", "x", uid=65_535, cores=2), "last uid"),
    ],
)
def test_the_registry_refuses_and_stays_as_it_was(registry, call, cause):
    before = registry.directory
    with pytest.raises(EncodeError, match=cause):
        call(registry)
    assert registry.directory == before
