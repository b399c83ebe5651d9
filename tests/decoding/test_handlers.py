import threading

import pytest

from layerscope import HandlerRunner
from layerscope.errors import EncodeError
from layerscope.host.replay import replay
from layerscope.wire.binary import ByteOrder, Version
from layerscope.wire.handlers import CommandRegistry, PacketHandler, make_header
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet
from tests.support import CAPTURES

OURS = make_header(9, 3)


class Recorder(PacketHandler):
    def __init__(self, headers=(), then=lambda packet, connection: None):
        self.headers, self.then = headers, then
        self.seen, self.threads = [], set()

    def handle(self, packet, connection):
        self.seen.append(packet)
        self.threads.add(threading.current_thread())
        self.then(packet, connection)

    def closed(self, connection):
        self.seen.append("closed")


def numbered(count):
    return [Packet(OURS, b"%d" % number) for number in range(count)]


@pytest.mark.parametrize(
    ("listed", "chosen"),
    [(None, "1.0.0"), ((1, 1, 9), "1.0.0"), ((1, 2, 0), "1.2.0"), ((1, 7, 0), "1.2.0"), ((2, 0, 0), None)],
)
def test_the_streams_metadata_picks_the_version(listed, chosen):
    registry, called = CommandRegistry(), []
    for version in (Version(1, 0, 0), Version(1, 2, 0), Version(2, 1, 0)):
        registry.register(OURS, lambda packet, version=version: called.append(str(version)), version)
    registry.dispatch(
        StreamMetadata(1, packet_versions=((OURS, Version(*listed)),) if listed else ()).to_packet()
    )
    assert registry.dispatch(Packet(OURS | 5)) == bool(chosen)
    assert called == [chosen] * bool(chosen)


def test_family_and_id_both_count():
    registry = CommandRegistry()
    registry.register(OURS, print)
    assert (Packet(OURS).family, Packet(OURS).id) == (9, 3)
    assert [registry.find(make_header(*key)) for key in ((9, 3), (9, 4), (8, 3))] == [print, None, None]
    for wrong in (
        lambda: make_header(64, 0),
        lambda: make_header(0, 1024),
        lambda: registry.register(3, print),
    ):
        with pytest.raises(EncodeError):
            wrong()


def test_each_stream_of_a_replayed_file_has_its_own_versions(tmp_path):
    commands, called = CommandRegistry(), []
    commands.register(OURS, lambda packet: called.append((1, packet.body)))
    commands.register(OURS, lambda packet: called.append((2, packet.body)), Version(2))
    newer = StreamMetadata(1, packet_versions=((OURS, Version(2)),))
    packets = newer.to_packet(), Packet(OURS, b"a"), StreamMetadata(2).to_packet(), Packet(OURS, b"b")
    (tmp_path / "run.pipe").write_bytes(b"".join(packet.encode() for packet in packets))
    assert replay(tmp_path / "run.pipe", commands=commands).streams == 2
    assert called == [(2, b"a"), (1, b"b")]


def test_handlers_get_what_they_accept_on_another_thread_up_to_the_close():
    everything, timeline = Recorder(), Recorder([Header.TIMELINE_MESSAGES])
    packets = [*numbered(2000), Packet(Header.TIMELINE_MESSAGES | 3)]
    with HandlerRunner([everything, timeline], limit=1000) as runner:
        for packet in packets:
            assert runner.submit(packet, None)
        runner.end(None)
    assert (everything.seen, timeline.seen) == ([*packets, "closed"], [packets[-1], "closed"])
    assert threading.current_thread() not in everything.threads


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_a_handler_that_raises_disturbs_nobody(error, caplog):
    def fail(packet, connection):
        raise error

    failing, other = Recorder(then=fail), Recorder()
    with HandlerRunner([failing, other]) as runner:
        for packet in numbered(50):
            runner.submit(packet, None)
    assert failing.seen == other.seen == numbered(50)
    assert (runner.failure_count, type(runner.failures[0].error)) == (50, error)
    assert len(caplog.records) == 1


def test_a_stuck_handler_costs_bounded_memory_and_the_loss_is_counted():
    release = threading.Event()
    stuck = Recorder(then=lambda *_: release.wait())
    runner = HandlerRunner([stuck], limit=10_000)
    taken = [runner.submit(Packet(OURS, bytes(1000)), None, timeout=0) for _ in range(100)]
    assert not runner.close(timeout=0.01)
    release.set()
    assert runner.close()
    assert len(stuck.seen) == sum(taken) == 100 - runner.dropped <= 11


def test_a_handler_can_close_its_own_runner():
    handler = Recorder(then=lambda *_: runner.close())
    with HandlerRunner([handler]) as runner:
        runner.submit(Packet(OURS), None)
    assert (handler.seen, runner.failures) == ([Packet(OURS)], [])


@pytest.mark.parametrize("wrong", [print, Recorder])
def test_what_is_no_handler_is_refused_at_once(wrong):
    with pytest.raises(TypeError, match="handle"):
        HandlerRunner([wrong])


def test_a_replayed_connection_takes_packets_and_closes_one_stream(tmp_path):
    def answer(packet, connection):
        if packet.kind == Header.COUNTER_DIRECTORY:
            connection.set_byte_order(ByteOrder.BIG)
            connection.return_packet(Packet(Header.ACTIVATE_TIMELINE))
            connection.close()

    (tmp_path / "two.pipe").write_bytes((CAPTURES / "20.08-resnet.pipe").read_bytes() * 2)
    handler = Recorder(then=answer)
    result = replay(tmp_path / "two.pipe", [handler])
    assert [getattr(p, "name", p) for p in handler.seen] == [
        "stream metadata",
        "counter directory",
        "closed",
    ] * 2
    assert [packet.encode().hex() for packet in result.returned] == ["0006000000000000"] * 2
