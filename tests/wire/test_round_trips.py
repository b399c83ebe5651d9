import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.errors import DecodeError
from layerscope.wire.binary import ByteOrder, Version
from layerscope.wire.messages import decode_message
from layerscope.wire.packets import Header, Packet, PacketReader
from layerscope.wire.records import SkippedRecord
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.wire import strategies as wire

MESSAGES = [
    "metadata",
    "counter_directories",
    "periodic_selections",
    "per_job_selections",
    "periodic_captures",
    "per_job_captures",
    "timeline_directories",
]


def through_the_wire(packet):
    reader = PacketReader(packet.order)
    (received,) = reader.feed(packet.encode())
    reader.finish()
    return received


@pytest.mark.parametrize("order", ByteOrder)
@pytest.mark.parametrize("kind", MESSAGES)
@given(data=st.data())
def test_every_message_survives(kind, order, data):
    message = data.draw(getattr(wire, kind))
    decoded = decode_message(through_the_wire(message.to_packet(order)))
    assert (type(decoded), decoded) == (type(message), message)


@given(wire.commands, wire.orders)
def test_bare_commands_survive(header, order):
    assert through_the_wire(Packet(header, order=order)) == Packet(header, order=order)


@given(wire.versions)
def test_versions_survive(version):
    assert Version.from_word(version.word) == version


@given(wire.timeline_directories, wire.orders, st.integers(16, 200), st.data())
def test_records_survive_in_any_declared_layout(directory, order, limit, data):
    records = data.draw(st.lists(wire.records(directory), max_size=10))
    codec = TimelineCodec(directory, order)
    decoded = []
    for packet in codec.to_packets(records, limit):
        inside = [record for _, record in codec.decode(through_the_wire(packet))]
        assert len(packet.encode()) <= limit or len(inside) == 1
        decoded += inside
    assert [(type(record), record) for record in decoded] == [(type(record), record) for record in records]


@given(wire.streams())
def test_the_directory_decides_the_layouts_and_offsets(stream):
    directory = stream.packets[1]
    codec = TimelineCodec(TimelineDirectory.from_packet(directory), directory.order)
    packets = [packet for packet in stream.packets if packet.kind == Header.TIMELINE_MESSAGES]
    found = [pair for packet in packets for pair in codec.decode(packet)]
    assert [(type(record), record) for _, record in found] == [(type(r), r) for r in stream.records]
    for offset, record in found:
        head = record.data if isinstance(record, SkippedRecord) else codec.encode(record)[:4]
        assert stream.data[offset : offset + len(head)] == head


@given(st.lists(wire.streams(wire.standard_directories), min_size=1, max_size=2), st.data())
def test_packets_do_not_depend_on_how_the_bytes_are_split(streams, data):
    joined, expected = b"", []
    for stream in streams:
        expected += [packet._replace(offset=packet.offset + len(joined)) for packet in stream.packets]
        joined += stream.data
    reader = PacketReader()
    assert [packet for piece in data.draw(wire.splits(joined)) for packet in reader.feed(piece)] == expected
    reader.finish()


@given(wire.streams(wire.standard_directories), st.data())
def test_a_cut_stream_gives_its_whole_packets_and_the_offset_of_the_cut_one(stream, data):
    cut_packet = data.draw(st.sampled_from(stream.packets))
    cut = cut_packet.offset + data.draw(st.integers(1, len(cut_packet.encode()) - 1))
    reader = PacketReader()
    assert list(reader.feed(stream.data[:cut])) == stream.packets[: stream.packets.index(cut_packet)]
    with pytest.raises(DecodeError) as caught:
        reader.finish()
    assert caught.value.offset == cut_packet.offset


@given(wire.messages, wire.orders, st.data())
def test_a_damaged_message_decodes_or_names_a_place_inside_it(message, order, data):
    packet = message.to_packet(order)
    body = bytearray(packet.body + b"\0")
    for at, byte in data.draw(st.lists(st.tuples(st.integers(0, len(body) - 1), wire.unsigned(8)))):
        body[at] = byte
    damaged = packet._replace(body=bytes(body[: data.draw(st.integers(1, len(body)))]), offset=1000)
    try:
        assert type(decode_message(damaged)) is type(message)
    except DecodeError as error:
        assert 1008 <= error.offset <= 1008 + len(damaged.body)
