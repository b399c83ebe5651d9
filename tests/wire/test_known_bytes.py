"""Bytes that our own encoder did not make: real captures, and packets spelled out from the protocol."""

import pytest

from layerscope.errors import DecodeError, EncodeError
from layerscope.wire.binary import ByteOrder, Version
from layerscope.wire.counter_directory import (
    Category,
    CounterClass,
    CounterDirectory,
    Interpolation,
)
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, static_guid
from layerscope.wire.messages import decode_message
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet, PacketReader
from layerscope.wire.records import Entity, Event, EventClass, Label, SkippedRecord
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import Declaration, TimelineDirectory
from tests.support import CAPTURES, EXPECTED

ALL = sorted(CAPTURES.rglob("*.pipe"))
WITH_TIMELINE = [path for path in ALL if "devices" not in path.name and "no-timeline" not in path.name]


def packets_of(path, kind=None):
    return [packet for packet in PacketReader().feed(path.read_bytes()) if kind in (None, packet.kind)]


def codec_of(path):
    return TimelineCodec(decode_message(packets_of(path, Header.TIMELINE_DIRECTORY)[0]))


@pytest.mark.parametrize("path", WITH_TIMELINE, ids=lambda path: path.stem)
def test_real_records_encode_to_the_same_bytes(path):
    codec, packets = codec_of(path), packets_of(path, Header.TIMELINE_MESSAGES)
    assert packets
    for packet in packets:
        (again,) = codec.to_packets(record for _, record in codec.decode(packet))
        assert again.encode() == packet.encode(), packet.offset


@pytest.mark.parametrize("name", ["20.08-kws-counters", "23.08-kws-counters"])
def test_other_real_packets_encode_to_the_same_bytes(name):
    for packet in packets_of(CAPTURES / f"{name}.pipe"):
        if packet.kind == Header.TIMELINE_DIRECTORY:
            assert decode_message(packet) == TimelineDirectory()
            assert TimelineDirectory().to_packet().body == packet.body + bytes(4)
        elif packet.kind != Header.TIMELINE_MESSAGES:
            assert decode_message(packet).to_packet().encode() == packet.encode(), packet.name


@pytest.mark.parametrize("release", ["20.02", "20.05"])
def test_a_real_directory_of_devices_and_sets(release):
    (packet,) = packets_of(CAPTURES / f"{release}-devices.pipe", Header.COUNTER_DIRECTORY)
    directory = decode_message(packet)
    assert sorted(device.name for device in directory.devices) == ["dev_one", "dev_three_cores"]
    assert {s.name: s.at_once for s in directory.counter_sets} == {"set_x": 2, "set_yy": 4}
    assert {c.name: {k.name: list(k.uids) for k in c.counters} for c in directory.categories} == {
        "cat_a": {"plain": [10], "scaled": [11]},
        "cat_b": {"percore": [20, 21, 22]},
    }
    kinds = {c.name: (c.counter_class, c.interpolation, c.multiplier, c.units) for c in directory.counters}
    assert kinds["scaled"] == (CounterClass.ABSOLUTE, Interpolation.STEP, 0.5, "bytes")
    assert kinds["percore"] == (CounterClass.DELTA, Interpolation.STEP, 2, "cycles")
    assert len(directory.counters) == 3
    assert directory.running_totals == (release == "20.02")


def test_real_counter_samples_add_up():
    expected = EXPECTED["23.08-kws-counters.pipe"]
    packets = packets_of(CAPTURES / "23.08-kws-counters.pipe")
    sums = {str(counter.uid): 0 for counter in decode_message(packets[1]).counters}
    for packet in packets:
        if packet.kind == Header.PERIODIC_COUNTER_CAPTURE:
            for uid, value in decode_message(packet).values:
                sums[str(uid)] += value
    assert sums == expected["counter_sums"]


def test_static_guids_are_those_of_arm_nn():
    path = CAPTURES / "23.08-resnet.pipe"
    codec = codec_of(path)
    records = {(type(r), r) for p in packets_of(path, Header.TIMELINE_MESSAGES) for _, r in codec.decode(p)}
    labels = [record for kind, record in records if kind is Label]
    assert len(labels) > 40
    assert [static_guid(label.text) for label in labels] == [label.guid for label in labels]
    assert {r.guid for kind, r in records if kind is EventClass} == {START_CLASS_GUID, END_CLASS_GUID}


@pytest.mark.parametrize(
    ("message", "spelled"),
    [
        (PeriodicSelection(10_000, (1, 258)), "00040000 00000008 00002710 0001 0102"),
        (PeriodicSelection(), "00040000 00000000"),
        (PerJobSelection(5, (3,)), "00050000 0000000a 0000000000000005 0003"),
        (PeriodicCapture(9, ((1, 2),)), "0c000000 0000000e 0000000000000009 0001 00000002"),
        (PerJobCapture(9, 7, False), "0c080000 00000010 0000000000000009 0000000000000007"),
        (PerJobCapture(9, 7, True), "0c090000 00000010 0000000000000009 0000000000000007"),
    ],
)
def test_big_endian_packets(message, spelled):
    assert message.to_packet(ByteOrder.BIG).encode() == bytes.fromhex(spelled)


def test_a_sequence_number_and_a_stream_id():
    data = bytes.fromhex("04010007 0100000c 0000002a 00000001 0000000000000005")
    (packet,) = PacketReader(ByteOrder.BIG).feed(data)
    assert (packet.kind, packet.sequence) == (Header.TIMELINE_MESSAGES, 42)
    assert list(TimelineCodec(order=ByteOrder.BIG).decode(packet)) == [(12, Entity(5))]


@pytest.mark.parametrize(
    ("spelled", "message"),
    [
        ("09000000", "record id 9 has no known layout at byte 8"),
        ("01000000 0500", "a record is cut short at byte 8"),
        ("01000000 0500000000000000 01", "a record is cut short at byte 20"),
        ("00000000 0500000000000000 ffffffff", "a string announces 4,294,967,295 bytes at byte 8"),
        ("03000000 04000000" + "00" * 32, "relationship type 4 does not exist at byte 8"),
    ],
)
def test_a_bad_record_names_its_cause_and_place(spelled, message):
    with pytest.raises(DecodeError, match=message):
        list(TimelineCodec().decode(Packet(Header.TIMELINE_MESSAGES, bytes.fromhex(spelled))))


@pytest.mark.parametrize(
    ("declaration", "spelled"),
    [
        (Declaration(0, "declareLabel", "", "pss", "guid,note,value"), "05" * 8 + "02000000 61000000" * 2),
        (
            Declaration(0, "declareEventClass", "", "psp", "guid,note,nameGuid"),
            "05" * 8 + "02000000 61000000" + "06" * 8,
        ),
    ],
)
def test_a_record_with_a_field_behind_a_string_is_skipped_and_not_misread(declaration, spelled):
    body = bytes(4) + bytes.fromhex(spelled)
    codec = TimelineCodec(TimelineDirectory(declarations=(declaration,)))
    assert list(codec.decode(Packet(Header.TIMELINE_MESSAGES, body))) == [
        (8, SkippedRecord(declaration.name, body))
    ]


@pytest.mark.parametrize(
    "encode",
    [
        lambda: TimelineCodec().encode(Label(1, "naïve")),
        lambda: TimelineCodec().encode(Label(1, "a\0b")),
        lambda: TimelineCodec().encode(Entity(-1)),
        lambda: TimelineCodec().encode(Event(0, 1 << 32, 0)),
        lambda: CounterDirectory(categories=(Category("no spaces"),)).to_packet(),
        lambda: PeriodicCapture(0, ((1, 1 << 32),)).to_packet(),
        lambda: StreamMetadata(1, version=Version(1, 1024, 0)).to_packet(),
        lambda: Packet(Header.TIMELINE_MESSAGES, bytes(1 << 24)).encode(),
        lambda: Packet(Header.ACTIVATE_TIMELINE, sequence=1).encode(),
    ],
)
def test_what_the_protocol_cannot_carry_is_refused(encode):
    with pytest.raises(EncodeError):
        encode()
