from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.errors import InputError
from layerscope.host.replay import replay
from layerscope.wire.decoder import StopPacket, TimelineDecoder
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.model import TimelineListener
from layerscope.wire.packets import Header, Packet, PacketReader
from layerscope.wire.records import (
    Entity,
    Event,
    EventClass,
    Label,
    Relationship,
    RelationshipType,
    SkippedRecord,
)
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.support import CAPTURES, EVENT_LOGS, EXPECTED
from tests.wire import strategies as wire

NEON = (CAPTURES / "20.08-resnet-neon.pipe").read_bytes()
CALLBACKS = ("on_label", "on_entity", "on_event_class", "on_relationship", "on_event")


def capture(*groups):
    """A stream with one packet for each group of records."""
    packets = chain.from_iterable(TimelineCodec().to_packets(group) for group in groups)
    head = StreamMetadata(7).to_packet(), TimelineDirectory().to_packet()
    return b"".join(packet.encode() for packet in (*head, *packets))


def decoded(*pieces):
    """Returns the records in stream order, and the errors as text."""
    records = []
    decoder = TimelineDecoder(**dict.fromkeys(CALLBACKS, records.append))
    for piece in pieces:
        decoder.feed(piece)
    decoder.finish()
    return records, [str(error) for error in decoder.errors]


def in_pieces(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_model_of_a_real_capture_has_the_counts_of_arms_decoder(name):
    decoder = TimelineDecoder()
    result = replay(CAPTURES / name, [decoder])
    counts = {kind: len(records) for kind, records in vars(decoder.model).items() if records}
    assert counts == {kind: count for kind, count in EXPECTED[name]["records"].items() if count}
    assert (decoder.errors, result.damage, result.failures) == ([], [], [])


@given(st.lists(wire.streams(), min_size=1, max_size=2), st.data())
def test_any_streams_in_any_pieces_give_their_records(streams, data):
    records, errors = decoded(*data.draw(wire.splits(b"".join(stream.data for stream in streams))))
    expected = [r for stream in streams for r in stream.records if not isinstance(r, SkippedRecord)]
    assert ([(type(r), r) for r in records], errors) == ([(type(r), r) for r in expected], [])


def test_a_record_arrives_as_soon_as_its_packet_is_whole():
    data, decoder = capture([Entity(1)]), TimelineDecoder()
    decoder.feed(data[:-1])
    assert decoder.model.entities == []
    decoder.feed(data[-1:])
    assert decoder.model.entities == [Entity(1)]
    assert decoder.metadata.pid == 7


def test_a_callback_replaces_only_its_own_kind():
    labels = []
    decoder = TimelineDecoder(on_label=labels.append)
    decoder.feed(capture([Label(1, "a"), Entity(2)]))
    assert (labels, decoder.model.labels, decoder.model.entities) == ([Label(1, "a")], [], [Entity(2)])


def test_a_listener_writes_only_the_methods_that_it_needs():
    class Clock(TimelineListener):
        last = None

        def on_event(self, event):
            self.last = event.time_ns

    clock = Clock()
    decoder = TimelineDecoder(clock)
    decoder.feed(capture([Entity(1), Event(5, 1, 2), Event(9, 1, 3)]))
    assert (clock.last, decoder.model.events) == (9, [])


@pytest.mark.parametrize("failure", [StopPacket, ZeroDivisionError])
def test_a_failing_callback_stops_its_packet_and_no_other(failure):
    seen = []

    def on_entity(entity):
        if entity.guid == 2:
            raise failure
        seen.append(entity.guid)

    decoder, data = (
        TimelineDecoder(on_entity=on_entity),
        capture([Entity(1), Entity(2), Entity(3)], [Entity(4)]),
    )
    if failure is StopPacket:
        decoder.feed(data)
        assert decoder.stopped_packets == 1
    else:
        with pytest.raises(failure):
            decoder.feed(data)
    decoder.finish()
    assert seen == [1, 4]


def test_the_model_prints_as_tables():
    decoder = TimelineDecoder()
    link = Relationship(RelationshipType.LABEL, 6, 0, 10, 11)
    decoder.feed(capture([Label(10, "a\x1b[2J"), Label(11, "key"), Entity(0), EventClass(4, 11), link]))
    assert str(decoder.model) == "\n".join(
        [
            "Labels (2)\nguid  text\n----  --------\n10    a\\x1b[2J\n11    key\n",
            "Entities (1)\nguid\n----\n0\n",
            'Event classes (1)\nguid  name\n----  -----\n4     "key"\n',
            "Relationships (1)",
            "type   guid  head  tail        attribute",
            "-----  ----  ----  ----------  ---------",
            'label  6     0     "a\\x1b[2J"  "key"\n',
            "Events (0)\ntime_ns  thread  guid\n-------  ------  ----",
        ]
    )


def test_a_cut_at_any_byte_gives_the_records_before_it():
    groups = [Label(1, "first"), Entity(2)], [Event(3, 4, 5), Label(6, "second")]
    data, codec = capture(*groups), TimelineCodec()
    packets = list(PacketReader().feed(data))
    ends = [(at + len(codec.encode(r)), r) for packet in packets[2:] for at, r in codec.decode(packet)]
    for cut in range(1, len(data)):
        records, errors = decoded(data[:cut])
        assert records == [record for end, record in ends if end <= cut]
        start = max(packet.offset for packet in packets if packet.offset <= cut)
        size = "1 byte" if cut - start == 1 else f"{cut - start} bytes"
        assert errors == [f"a packet is cut short after {size} at byte {start}"] * (cut > start)


@pytest.mark.parametrize("size", [1, 1000, 1 << 20])
def test_a_capture_joined_to_a_cut_one_is_whole(size):
    old = (CAPTURES / "20.05-branch.pipe").read_bytes()
    records, errors = decoded(*in_pieces(NEON[:9000] + old, size))
    before, cut = decoded(NEON[:9000])
    assert (records, errors) == (before + decoded(old)[0], cut)
    assert len(errors) == 1


@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize("rubbish", [b"Info: a log line\n" * 9, bytes(4096), b"\xff" * 13], ids=len)
def test_rubbish_between_packets_costs_no_record(rubbish, size):
    at = list(PacketReader().feed(NEON))[9].offset
    records, errors = decoded(*in_pieces(NEON[:at] + rubbish + NEON[at:], size))
    assert records == decoded(NEON)[0]
    assert errors == [f"no valid packet in {len(rubbish):,} bytes at byte {at:,}"]


def test_a_damaged_record_costs_the_rest_of_its_packet():
    data = bytearray(capture([Entity(1), Entity(2), Entity(3)], [Entity(4)]))
    at = data.index(TimelineCodec().encode(Entity(2)))
    data[at] = 9
    assert decoded(data) == (
        [Entity(1), Entity(4)],
        [f"timeline messages: record id 9 has no known layout at byte {at}"],
    )


@pytest.mark.parametrize("name", ["20.02-branch", "20.08-resnet-neon"])
def test_records_before_their_directory_or_without_one(name):
    data = (CAPTURES / f"{name}.pipe").read_bytes()
    packets = [packet.encode() for packet in PacketReader().feed(data)]
    directory = packets.pop(2)
    assert decoded(*packets[:20], directory, *packets[20:]) == decoded(data)
    records, (error,) = decoded(*packets)
    assert records == decoded(data)[0]
    assert error.startswith("the timeline directory is missing")


def test_interleaved_connections_keep_their_own_layouts():
    decoder, pids = TimelineDecoder(on_event=lambda event: pids.append(decoder.metadata.pid)), []
    wide = TimelineDirectory(thread_id_size=8)
    for pid, directory in ((1, wide), (2, TimelineDirectory())):
        decoder.handle(StreamMetadata(pid).to_packet(), pid)
        decoder.handle(directory.to_packet(), pid)
    decoder.handle(Packet(Header.TIMELINE_MESSAGES, TimelineCodec(wide).encode(Event(1, 1 << 40, 3))), 1)
    decoder.handle(Packet(Header.TIMELINE_MESSAGES, TimelineCodec().encode(Event(1, 2, 3))), 2)
    assert (pids, decoder.errors) == ([1, 2], [])


def test_replay_names_the_cause_for_a_file_that_is_no_capture(tmp_path):
    (tmp_path / "empty").touch()
    causes = {
        tmp_path / "missing": "No such file",
        tmp_path / "empty": "is empty",
        tmp_path: "Is a directory",
        EVENT_LOGS / "23.08-resnet.json": "is not a capture",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            replay(path)
