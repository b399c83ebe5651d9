"""One handler in file-only mode, on a live collector and on a replayed file."""

import queue
import threading
from collections import defaultdict

from layerscope.host.collector import Collector
from layerscope.host.plan import Plan
from layerscope.host.replay import replay
from layerscope.target.profiler import Profiler
from layerscope.wire.decoder import TimelineDecoder
from layerscope.wire.handlers import CommandRegistry, PacketHandler, make_header
from layerscope.wire.packets import Header, Packet
from tests.host import helpers
from tests.support import CAPTURES, socket_name, wait_for

PING, PONG = make_header(40, 1), make_header(40, 2)


class Copier(PacketHandler):
    """Copies each stream, answers its counter directory, and fails on every packet."""

    def __init__(self):
        self.open, self.copies, self.threads = defaultdict(bytes), [], set()

    def handle(self, packet, connection):
        self.open[connection] += packet.encode()
        self.threads.add(threading.current_thread())
        if packet.kind == Header.COUNTER_DIRECTORY:
            connection.return_packet(Packet(PING, b"hello"))
        raise RuntimeError("a faulty handler")

    def closed(self, connection):
        self.copies.append(self.open.pop(connection))


def run_application(**options):
    commands, pings = CommandRegistry(), queue.SimpleQueue()
    commands.register(PING, pings.put)
    with Profiler(commands=commands, **options) as profiler:
        for _ in range(50):
            with profiler.inference(), profiler.span("layer"):
                pass
        profiler.send(Packet(PONG, pings.get(timeout=30).body))


def test_the_same_handler_works_in_all_three_places(tmp_path):
    copier, name = Copier(), socket_name()
    run_application(file=tmp_path / "own.pipe", handlers=[copier])
    with Collector(tmp_path / "collected.pipe", Plan(socket=name), handlers=[copier]):
        run_application(collector=name)
    assert threading.current_thread() not in copier.threads
    result = replay(tmp_path / "collected.pipe", [copier])

    own, collected = (tmp_path / "own.pipe").read_bytes(), (tmp_path / "collected.pipe").read_bytes()
    assert copier.copies == [own, collected, collected]
    assert all(Packet(PONG, b"hello").encode() in copy for copy in copier.copies)
    assert result.returned == [Packet(PING, b"hello")]


def test_a_decoder_on_a_live_connection_gives_the_model_of_the_file():
    live, stored, name = TimelineDecoder(), TimelineDecoder(), socket_name()
    with Collector(plan=Plan(socket=name), handlers=[live]) as collector:
        helpers.replay(name, helpers.packets_of("20.08-resnet"))
        wait_for(lambda: collector.captures and collector.captures[0].closed)
    replay(CAPTURES / "20.08-resnet.pipe", [stored])
    assert live.model.events
    assert live.model == stored.model
