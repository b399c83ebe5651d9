"""The protocol's logic, in memory and on real captures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.errors import DecodeError, InputError
from layerscope.host.conversation import Conversation
from layerscope.host.framing import Framer
from layerscope.host.leaks import LeakGuard
from layerscope.host.plan import Plan
from layerscope.host.script import Step, parse_script
from layerscope.host.watch import TimelineWatch
from layerscope.host.window import Window
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counter_directory import Category, Counter, CounterDirectory
from layerscope.wire.counters import PeriodicSelection
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet, PacketReader
from tests.host.helpers import bytes_of, packets_of
from tests.support import EXPECTED

ACK, ON, OFF = Header.CONNECTION_ACKNOWLEDGED, Header.ACTIVATE_TIMELINE, Header.DEACTIVATE_TIMELINE
SELECT = Header.PERIODIC_COUNTER_SELECTION


def converse(packets, plan=None):
    notices = []
    conversation = Conversation(plan or Plan(), notices.append)
    conversation.receive(packets[0].encode())
    conversation.acknowledge(0)
    for packet in packets[1:]:
        conversation.receive(packet.encode())
        conversation.advance(0)
    return conversation, notices


def kinds(conversation):
    return [packet.kind for packet in conversation.commands]


def selections(conversation):
    return [PeriodicSelection.from_packet(p) for p in conversation.commands if p.kind == SELECT and p.body]


def watch_of(name):
    watch = TimelineWatch()
    for packet in packets_of(name):
        watch.read(packet)
    return watch


any_packet = st.one_of(
    st.builds(Packet, st.sampled_from([0x04010000, 0x04010003, 0x0C000000]), st.binary(), sequence=st.none()),
    st.builds(Packet, st.just(0x04010000), st.binary(), sequence=st.integers(0, 9)),
    st.just(Packet(0)),
)


@given(st.lists(any_packet), st.sampled_from(ByteOrder), st.binary(max_size=30), st.integers(1, 200))
def test_the_framer_agrees_with_the_packet_reader(packets, order, tail, step):
    data = bytes_of([StreamMetadata(1).to_packet(order), *(p._replace(order=order) for p in packets)]) + tail
    reader, expected, error = PacketReader(), [], None
    try:
        for packet in reader.feed(data):
            expected.append(packet)
    except DecodeError as caught:
        error = caught.offset
    delivered = []
    framer = Framer({0x0C000000}, delivered.append)
    whole = b"".join(framer.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert (whole, bytes(framer.rest)) == (data[: reader.offset], data[reader.offset :])
    assert delivered == [packet for packet in expected if packet.kind == 0x0C000000]
    assert (framer.error and framer.error.offset) == error


@pytest.mark.parametrize("order", ByteOrder)
def test_it_acknowledges_activates_and_selects_all_in_the_targets_byte_order(order):
    counters = (Counter(3, 3, "one"), Counter(7, 9, "per core"))
    directory = CounterDirectory(categories=(Category("c", counters),))
    conversation, _ = converse([StreamMetadata(1).to_packet(order), directory.to_packet(order)])
    assert kinds(conversation) == [ACK, ON, SELECT]
    assert {packet.order for packet in conversation.commands} == {order}
    assert selections(conversation) == [(10_000, (3, 7, 8, 9))]


def test_counters_are_chosen_by_name():
    plan = Plan(counters=["inferences RUN", "Network*", "nothing"], period_us=50_000)
    conversation, _ = converse(packets_of("23.08-kws-counters"), plan)
    assert selections(conversation) == [(50_000, (0, 1, 4))]
    assert list(conversation.unmatched_counters) == ["nothing"]


def test_a_counter_that_comes_later_is_selected_too():
    grown = CounterDirectory(categories=(Category("c", (Counter(0, 0, "new"),)),))
    packets = [StreamMetadata(1), CounterDirectory(), grown, grown]
    conversation, _ = converse([message.to_packet() for message in packets])
    assert selections(conversation) == [(10_000, (0,))]


def test_arm_nn_is_not_asked_for_more_samples_than_fit_its_packet():
    directory = CounterDirectory(categories=(Category("c", (Counter(0, 999, "many"),)),))
    conversation, notices = converse([packets_of("23.08-vww")[0], directory.to_packet()])
    assert len(selections(conversation)[0].uids) == 680
    assert "only 680 of 1000" in notices[0]


def test_counters_only_switches_off_a_timeline_that_the_target_started():
    conversation, _ = converse(packets_of("23.08-kws-counters"), Plan(timeline=False))
    assert kinds(conversation) == [ACK, OFF, SELECT]


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n", bytes(64), bytes_of([Packet(0, b"4TIE")])])
def test_what_does_not_start_with_metadata_is_no_target(data):
    with pytest.raises(DecodeError):
        Conversation(Plan(), print).receive(data)


@pytest.mark.parametrize("name", ["20.05-branch", "20.08-vww", "23.08-threads", "23.08-late"])
def test_the_watch_counts_what_a_full_decoder_counts(name):
    networks = EXPECTED[f"{name}.pipe"]["networks"]
    watch = watch_of(name)
    assert watch.networks == len(networks)
    assert watch.inferences == sum(network["inferences_started"] for network in networks)
    assert watch.asynchronous_inferences == 0


@pytest.mark.parametrize(("we_activated", "last"), [(True, OFF), (False, SELECT)])
def test_the_guard_touches_only_a_timeline_that_we_started(we_activated, last):
    metadata, *rest = packets_of("unusual/23.08-async")
    echo = [PeriodicSelection().to_packet()]
    conversation, notices = converse([metadata, *(echo + rest if we_activated else rest + echo)])
    assert kinds(conversation)[-1] == last
    assert ["asynchronously" in notice for notice in notices] == [True] * we_activated


@pytest.mark.parametrize(
    ("seconds_apart", "unloads_counted", "loads"), [(0.0005, None, 4), (1, None, 8), (1, 1, 8), (1, 0, 13)]
)
def test_the_guard_waits_as_long_as_is_safe(seconds_apart, unloads_counted, loads):
    watch = TimelineWatch()
    guard = LeakGuard(watch)
    while not guard.danger(watch.networks * seconds_apart):
        if watch.networks and unloads_counted is not None:
            guard.count_unloads(unloads_counted)
        watch.networks += 1
    assert watch.networks == loads


def test_a_delay_pauses_the_timeline_only_after_the_structure():
    window = Window(Plan(delay=10, duration=5), now=0)
    moments = [(0, 0), (3, 0), (4, 1), (9, 2), (10, 2), (14, 50), (15, 60)]
    on = [window.wants_timeline(now, seen, 0) for now, seen in moments]
    assert on == [True, True, False, False, True, True, False]
    assert window.early == 2


def test_a_short_skip_leaves_the_timeline_on():
    window = Window(Plan(skip=5, inferences=3), now=0)
    assert [window.wants_timeline(seen / 1000, seen, 0) for seen in range(9)] == [True] * 8 + [False]
    assert window.early == 5


def test_a_long_skip_pauses_and_follows_the_counter():
    window = Window(Plan(skip=100), now=0)
    moments = [(0, 1, 0), (0.1, 2, 2), (9, 2, 99), (10, 2, 100)]
    assert [window.wants_timeline(*moment) for moment in moments] == [True, False, False, True]


def test_without_a_counter_a_skip_never_pauses():
    window = Window(Plan(skip=100), now=0)
    assert all(window.wants_timeline(seen, seen, None) for seen in range(102))
    assert window.early == 100


def test_a_script_is_read_as_gatord_mock_reads_it():
    steps, complaints = parse_script("# a\r\nLIST\r\n\n SET 500000 1, 2\nWAIT 250 us\nSET 5\nlist\nDISABLE")
    assert steps == [Step("LIST"), Step("SET", [500000, 1, 2]), Step("WAIT", [250]), Step("DISABLE")]
    assert [complaint.split(" is")[0] for complaint in complaints] == ["line 6", "line 7"]
    with pytest.raises(InputError, match="line 2: '70000'"):
        parse_script("LIST\nSET 1 70000")


def test_a_script_sends_its_commands_on_time_and_no_others():
    script, _ = parse_script("LIST\nWAIT 500000\nSET 20000 4\nENABLE\nWAIT 1000000\nDISABLE")
    conversation, _ = converse(packets_of("23.08-no-timeline"), Plan(script=script))
    assert kinds(conversation) == [ACK, Header.REQUEST_COUNTER_DIRECTORY]
    assert (conversation.advance(0.4), conversation.advance(0.5)) == (0.5, 1.5)
    conversation.advance(1.5)
    assert kinds(conversation)[2:] == [SELECT, ON, OFF]
    assert selections(conversation) == [(20000, (4,))]
