import os
import struct
import threading
import time

import pytest

from layerscope import Profiler
from layerscope.target import backlog, service
from layerscope.target.session import ConnectionState
from layerscope.target.spans import Mode
from layerscope.trace.load import load
from layerscope.wire.binary import Version
from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.handlers import CommandRegistry, PacketHandler, make_header
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import ARM_PACKET_LIMIT, Header, Packet, PacketReader
from tests.support import socket_name, wait_for
from tests.target.scripted import Host, kinds, named_spans


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(service, "RETRY_PERIOD", 0.05)
    # The scripted host reads only after the close.
    monkeypatch.setattr(service, "READ_TIMEOUT", 0)


def infer(profiler, *names):
    with profiler.inference("net"):
        for name in names:
            with profiler.span(name):
                pass


def switch(host, profiler, on):
    """The echo of a selection shows that the command before it has been carried out."""
    host.send(Header.ACTIVATE_TIMELINE if on else Header.DEACTIVATE_TIMELINE, PeriodicSelection())
    host.expect(Header.PERIODIC_COUNTER_SELECTION)
    assert profiler.is_recording == on


def test_the_metadata_repeats_until_the_host_acknowledges_and_no_span_is_lost(host, path):
    with Profiler(collector=host.name) as profiler:
        infer(profiler, "early")
        first = host.accept()
        host.send(Header.REQUEST_COUNTER_DIRECTORY)
        assert [next(host.packets()).body for _ in range(2)] == [first.body] * 2
        assert profiler.state is ConnectionState.WAITING_FOR_ACK
        host.send(Header.CONNECTION_ACKNOWLEDGED, Header.CONNECTION_ACKNOWLEDGED)
        host.expect(Header.COUNTER_DIRECTORY)
        assert profiler.state is ConnectionState.ACTIVE
    assert profiler.state is ConnectionState.UNINITIALISED
    trace = load(host.save(path))
    assert (len(trace.processes), trace.spans.height, trace.problems) == (1, 1, ())


def test_the_stream_meets_gators_rules(path):
    with Profiler(file=path) as profiler:
        profiler.counter("frames").set(1)
        infer(profiler, *["a", "b"] * 100)
    data = path.read_bytes()
    header, _, magic, version, _, pid, *offsets, zero = struct.unpack_from("=12I", data)
    assert (header, magic, version >> 22, pid, zero) == (0, 0x45495434, 1, os.getpid(), 0)
    assert min(offsets) >= 40
    packets = list(PacketReader().feed(data))
    versions = dict(StreamMetadata.from_packet(packets[0]).packet_versions)
    assert {versions[packet.header] for packet in packets} == {Version(1, 0, 0)}
    assert all(packet.sequence is None and len(packet.encode()) <= ARM_PACKET_LIMIT for packet in packets)
    headers = [packet.header for packet in packets]
    assert headers[:4] == [0, Header.COUNTER_DIRECTORY, Header.TIMELINE_DIRECTORY, Header.TIMELINE_MESSAGES]
    first_sample = headers.index(Header.PERIODIC_COUNTER_CAPTURE)
    directories = [p for p in packets[:first_sample] if p.header == Header.COUNTER_DIRECTORY]
    assert CounterDirectory.from_packet(directories[-1]).counters[0].name == "frames"


def test_the_host_lists_selects_and_stops_counters(host):
    with Profiler(collector=host.name) as profiler:
        profiler.counter("a").set(5)
        profiler.counter("b").set(6)
        profiler.counter("c").set(7)
        host.accept(Header.REQUEST_COUNTER_DIRECTORY)
        assert len(CounterDirectory.from_packet(host.expect(Header.COUNTER_DIRECTORY)).counters) == 3
        host.expect(Header.TIMELINE_DIRECTORY)
        host.send(PeriodicSelection(1, (2, 99, 0)))
        assert PeriodicSelection.from_packet(host.expect(Header.PERIODIC_COUNTER_SELECTION)) == (
            10_000,
            (0, 2),
        )
        for _ in range(3):
            assert PeriodicCapture.from_packet(host.expect(Header.PERIODIC_COUNTER_CAPTURE)).values == (
                (0, 5),
                (2, 7),
            )
        host.send(PeriodicSelection())
        assert host.expect(Header.PERIODIC_COUNTER_SELECTION).body == b""
        stopped = time.monotonic_ns()
        profiler.counter("a").set(8)
        time.sleep(0.05)
    late = [
        PeriodicCapture.from_packet(p) for p in host.packets() if p.kind == Header.PERIODIC_COUNTER_CAPTURE
    ]
    # One sample can have been under way.
    assert sum(capture.time_ns > stopped for capture in late) <= 1


def test_a_selected_job_is_sampled_before_and_after(host):
    with Profiler(collector=host.name) as profiler:
        work = profiler.counter("work", delta=True)
        work.add(100)
        host.accept(PerJobSelection(7, (0, 9)))
        assert PerJobSelection.from_packet(host.expect(Header.PER_JOB_COUNTER_SELECTION)) == (7, (0,))
        for job in (6, 7):
            with profiler.job(job):
                work.add(job)
    captures = [PerJobCapture.from_packet(packet)[1:] for packet in host.packets() if packet.family == 3]
    assert captures == [(7, False, ((0, 0),)), (7, True, ((0, 7),))]


def test_late_activation_and_reactivation_keep_every_span_with_its_layer(host, path):
    with Profiler(collector=host.name, timeline=False) as profiler:
        host.accept(Header.REQUEST_COUNTER_DIRECTORY)
        infer(profiler, "unseen")
        with profiler.inference("net"):
            switch(host, profiler, on=True)
            with profiler.span("unseen"):
                pass
        infer(profiler, "a", "b")
        with profiler.inference("net"):
            switch(host, profiler, on=False)
            infer(profiler, "unseen")
            time.sleep(0.12)
            with profiler.span("b"):
                pass
        wait_for(lambda: profiler.stats.spans_written == 3)
        infer(profiler, "unseen")
        switch(host, profiler, on=True)
        infer(profiler, "c", "b", "a")
    trace = load(host.save(path))
    assert "".join(span["name"] for span in named_spans(trace)) == "abbcba"
    assert sorted(trace.layers["name"]) == ["a", "b", "c"]
    assert (trace.inferences["whole"].to_list(), trace.problems) == ([True] * 3, ())
    assert profiler.stats[:3] == (6, 6, 0)

    # A host that began to listen at the second activation has all it needs too.
    packets = list(PacketReader().feed(host.data))
    replay = max(at for at, packet in enumerate(packets) if packet.kind == Header.TIMELINE_DIRECTORY)
    path.write_bytes(b"".join(packet.encode() for packet in [packets[0], *packets[replay:]]))
    assert "".join(span["name"] for span in named_spans(load(path))) == "cba"


def test_an_activation_describes_the_layers_again_though_the_timeline_is_on(host, path):
    """gator drops what comes before its capture starts, and then activates the timeline."""
    with Profiler(collector=host.name) as profiler:
        metadata = host.accept(Header.REQUEST_COUNTER_DIRECTORY)
        infer(profiler, "a", "b")
        wait_for(lambda: profiler.stats.spans_written == 2)
        host.send(PeriodicSelection())
        host.expect(Header.PERIODIC_COUNTER_SELECTION)
        host.send(Header.ACTIVATE_TIMELINE)
        directory = host.expect(Header.TIMELINE_DIRECTORY)
        infer(profiler, "a", "b")
    path.write_bytes(b"".join(packet.encode() for packet in (metadata, directory, *host.packets())))
    trace = load(path)
    assert ([span["name"] for span in named_spans(trace)], trace.problems) == (["a", "b"], ())


def test_an_inference_that_runs_on_long_after_the_deactivation_is_cut(host, path, monkeypatch):
    monkeypatch.setattr(backlog, "FINISH_LIMIT", 0)
    with Profiler(collector=host.name) as profiler, profiler.inference():
        host.accept(Header.ACTIVATE_TIMELINE)
        with profiler.span("a"):
            wait_for(lambda: profiler.state is ConnectionState.ACTIVE)
        wait_for(lambda: profiler.stats.spans_written)
        switch(host, profiler, on=False)
        wait_for(lambda: profiler._service.backlog._mode is Mode.OFF)
        with profiler.span("b"):
            pass
    assert profiler.stats.spans_made == 1
    assert load(host.save(path)).inferences["whole"].to_list() == [False]


def test_a_host_that_starts_with_the_timeline_off_gets_none(host):
    with Profiler(collector=host.name) as profiler:
        infer(profiler, "early")
        host.accept(Header.DEACTIVATE_TIMELINE)
    assert [packet.name for packet in host.packets() if packet.family == 1] == []
    assert profiler.stats == (0, 0, 0, 0, 0)


def test_a_collector_that_comes_late_is_told_what_it_missed(path, caplog):
    name = socket_name()
    profiler = Profiler(collector=name)
    assert profiler.state is ConnectionState.NOT_CONNECTED
    infer(profiler, "a", "b", "c")
    with Host(name) as host:
        host.accept(Header.ACTIVATE_TIMELINE)
        host.expect(Header.COUNTER_DIRECTORY)
        infer(profiler, "a", "b")
        profiler.close()
        trace = load(host.save(path))
    assert profiler.stats[:4] == (5, 2, 3, 1)
    assert (trace.spans.height, kinds(trace)) == (2, ["dropped"])
    assert "3 spans and 1 inferences" in trace.problems[0].message
    assert "dropped 3 of 5 spans: no collector was listening" in caplog.text


def test_a_host_that_never_answers_costs_only_the_spans(host, monkeypatch):
    monkeypatch.setattr(service, "HOST_TIMEOUT", 0.1)
    with Profiler(collector=host.name) as profiler:
        infer(profiler, "a")
    assert profiler.stats[:3] == (1, 0, 1)


def test_bad_commands_are_passed_over_and_broken_framing_ends_the_stream(host, caplog):
    with Profiler(collector=host.name) as profiler:
        short = Packet(Header.PERIODIC_COUNTER_SELECTION, b"\1")
        host.accept(short, make_header(9, 9), PeriodicSelection(20_000))
        assert (
            PeriodicSelection.from_packet(host.expect(Header.PERIODIC_COUNTER_SELECTION)).period_us == 20_000
        )
        host.send(b"\xff" * 8)
        list(host.packets())
        host.accept(Header.ACTIVATE_TIMELINE)
        wait_for(lambda: profiler.state is ConnectionState.ACTIVE)
    assert "unknown packet 24090000: it has no handler" in caplog.text


def test_users_add_commands_and_packets_of_their_own(host):
    ping, pong, commands = make_header(8, 1), make_header(8, 2), CommandRegistry()
    commands.register(ping, lambda packet: profiler.send(Packet(pong, packet.body[::-1])), Version(2, 1, 0))
    with Profiler(collector=host.name, commands=commands) as profiler:
        metadata = StreamMetadata.from_packet(host.accept(Packet(ping, b"abc")))
        assert (ping, Version(2, 1, 0)) in metadata.packet_versions
        assert host.expect(pong).body == b"cba"


def test_a_file_beside_the_socket_holds_the_same_bytes(host, path):
    with Profiler(path, collector=host.name) as profiler:
        host.accept(Header.ACTIVATE_TIMELINE)
        infer(profiler, "a", "b")
    list(host.packets())
    assert path.read_bytes() == host.data
    assert load(path).spans.height == 2


def test_the_host_goes_on_without_a_file_whose_disk_is_full(host, path, caplog):
    with Profiler("/dev/full", collector=host.name) as profiler:
        host.accept(Header.ACTIVATE_TIMELINE)
        infer(profiler, "a", "b")
    assert load(host.save(path)).spans.height == 2
    assert caplog.text.count("copy of the capture stops here") == 1


@pytest.mark.parametrize("host_is", ["absent", "gone", "silent", "unreadable"])
def test_the_file_goes_on_without_the_host(path, monkeypatch, host_is):
    monkeypatch.setattr(service, "HOST_TIMEOUT", 0.1)
    with (
        Host() as host,
        Profiler(path, collector=socket_name() if host_is == "absent" else host.name) as profiler,
    ):
        infer(profiler, "a")
        if host_is == "gone":
            host.accept(Header.ACTIVATE_TIMELINE)
            host.__exit__()
        elif host_is == "unreadable":
            host.accept(Header.ACTIVATE_TIMELINE)
            host.send(b"\xff" * 8)
            list(host.packets())
        infer(profiler, "a")
    trace = load(path)
    assert (trace.spans.height, trace.problems) == (2, ())


class Keeper(PacketHandler):
    def __init__(self, headers=(), react=lambda packet, connection: None):
        self.headers, self.packets, self.threads, self.react = headers, [], set(), react

    def handle(self, packet, connection):
        self.packets.append(packet.encode())
        self.threads.add(threading.current_thread())
        self.react(packet, connection)

    def closed(self, connection):
        self.packets.append(b"closed")


def test_local_handlers_get_every_packet_off_the_application_thread(path):
    everything, raises = Keeper(), Keeper([Header.COUNTER_DIRECTORY], lambda *_: 1 / 0)
    with Profiler(path, handlers=[raises, everything]) as profiler:
        infer(profiler, *"ab" * 1000)
    assert b"".join(everything.packets) == path.read_bytes() + b"closed"
    assert threading.current_thread() not in everything.threads
    assert len(raises.packets) == 2


def test_a_local_handler_can_command_and_close():
    def react(packet, connection):
        if packet.kind == Header.COUNTER_DIRECTORY:
            connection.return_packet(PeriodicSelection(30_000).to_packet())
        else:
            connection.close()

    handler = Keeper([Header.COUNTER_DIRECTORY, Header.PERIODIC_COUNTER_SELECTION], react)
    with Profiler(collector=False, handlers=[handler]) as profiler:
        wait_for(lambda: b"closed" in handler.packets)
        assert profiler.state is ConnectionState.NOT_CONNECTED
        infer(profiler, "a")
    assert handler.packets[1] == PeriodicSelection(30_000).to_packet().encode()
    assert profiler.stats[:3] == (1, 0, 1)


@pytest.mark.parametrize(
    ("file", "cause"), [("missing/run.pipe", "No such file"), ("/dev/full", "No space left")]
)
def test_a_file_that_cannot_be_written_is_logged_and_raises_nothing(tmp_path, caplog, file, cause):
    with Profiler(tmp_path / file) as profiler:
        infer(profiler, "a", "b")
    assert profiler.stats[:3] == (2, 0, 2)
    assert cause in caplog.text


def test_a_second_profiler_leaves_the_file_of_the_first_alone(path):
    with Profiler(path) as first, Profiler(path) as second:
        infer(first, "a")
        infer(second, "b", "c")
    assert (first.path, second.path.name) == (path, f"run.{os.getpid()}.pipe")
    assert [load(profiler.path).spans.height for profiler in (first, second)] == [1, 2]


def test_a_file_that_hangs_holds_up_neither_the_program_nor_its_close(path, monkeypatch):
    monkeypatch.setattr(service, "FILE_TIMEOUT", 0.2)
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        with Profiler(path, capacity=1000) as profiler:
            infer(profiler, *"a" * 100_000)
        assert profiler.stats.spans_made == 100_000
        assert profiler.stats.spans_dropped > 99_000


def test_a_socket_name_that_cannot_be_is_logged_and_raises_nothing(caplog):
    with Profiler(collector=socket_name() * 3) as profiler:
        infer(profiler, "a")
    assert "dropped 1 of 1 spans: a socket name has 1 to 107 bytes" in caplog.text


def test_the_count_of_drops_reaches_a_host_that_had_stopped_reading(host, path, monkeypatch):
    monkeypatch.setattr(service, "HOST_TIMEOUT", 0.1)
    with Profiler(collector=host.name) as profiler:
        host.accept(Header.ACTIVATE_TIMELINE)
        host.expect(Header.TIMELINE_DIRECTORY)
        # The count queues behind packets that never leave, and is dropped with them.
        profiler.send(*[Packet(make_header(8, 1), bytes(4000))] * 500)
        wait_for(lambda: len(profiler._service._outbox) > 100)
        profiler._service.backlog.count(inferences_dropped=7)
        wait_for(lambda: any(profiler._service._totals_sent.values()))
    assert "7 inferences" in load(host.save(path)).problems[-1].message
