"""The collector as a library, with stand-in targets on a socket of the test's own."""

import os
import resource
import socket
import sys
import threading
from contextlib import suppress

import pytest

from layerscope.errors import InputError, LayerscopeError
from layerscope.host.collector import Collector
from layerscope.host.plan import Plan
from layerscope.wire.address import socket_address
from layerscope.wire.handlers import CommandRegistry, make_header
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet, PacketReader
from tests.host.helpers import bytes_of, connect, packets_of, replay, shake_hands
from tests.support import require, socket_name, wait_for

VWW = packets_of("20.08-vww")


@pytest.fixture
def plan():
    return Plan(socket=socket_name())


def test_each_target_gets_its_own_verbatim_file_and_none_is_overwritten(tmp_path, plan):
    (tmp_path / "run.2.pipe").write_text("older")
    streams = [packets_of(name) for name in ("20.02-branch", "23.08-threads", "20.08-kws-counters")]
    with Collector(tmp_path / "run.pipe", plan) as collector:
        connections = [shake_hands(plan.socket, packets) for packets in streams]
        rests = [bytes_of(packets[1:]) for packets in streams]
        for at in range(0, max(map(len, rests)), 999):
            for connection, rest in zip(connections, rests, strict=True):
                connection.sendall(rest[at : at + 999])
        for connection in connections:
            connection.close()
    assert [c.path.name for c in collector.captures] == ["run.pipe", "run.3.pipe", "run.4.pipe"]
    assert [c.path.read_bytes() for c in collector.captures] == list(map(bytes_of, streams))
    assert (tmp_path / "run.2.pipe").read_text() == "older"


def test_an_old_capture_goes_only_when_asked_and_a_new_one_comes(tmp_path, plan):
    path = tmp_path / "run.pipe"
    path.write_bytes(bytes(1 << 20))
    with pytest.raises(InputError, match="--force"):
        Collector(path, plan).start()
    with Collector(path, plan, overwrite=True):
        pass
    assert path.stat().st_size == 1 << 20
    with Collector(path, plan, overwrite=True):
        replay(plan.socket, VWW)
    assert path.read_bytes() == bytes_of(VWW)


def test_a_taken_name_is_an_error_that_leaves_no_file(tmp_path, plan):
    with Collector(None, plan), pytest.raises(LayerscopeError, match="taken, by gatord or another recorder"):
        Collector(tmp_path / "run.pipe", plan).start()
    assert not list(tmp_path.iterdir())


def test_silent_and_broken_clients_disturb_no_other(tmp_path, plan):
    notices = []
    with Collector(tmp_path / "run.pipe", plan, notify=notices.append) as collector:
        silent = [connect(plan.socket) for _ in range(300)]
        with connect(plan.socket) as rubbish, suppress(OSError):
            rubbish.sendall(b"rubbish " * 300_000)
        with shake_hands(plan.socket, VWW) as broken:
            broken.sendall(b"\xff" * 16)
            replay(plan.socket, VWW)
    for connection in silent:
        connection.close()
    assert [c.path.read_bytes() for c in collector.captures] == [
        VWW[0].encode() + b"\xff" * 16,
        bytes_of(VWW),
    ]
    assert "not a profiling target" in notices[0]
    assert "broke the protocol" in notices[1]
    assert collector.wait().exit_status == 2


@pytest.fixture(params=[0, 1024], ids=["few open files", "many open files"])
def open_files(request):
    """With many, the agent's link gets a descriptor with a high number."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    descriptors = [os.open(os.devnull, os.O_RDONLY) for _ in range(request.param)]
    yield
    for descriptor in descriptors:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_stalled_disk_costs_whole_packets_and_never_blocks_the_socket(tmp_path, plan, open_files):
    os.mkfifo(fifo := tmp_path / "run.pipe")
    disk = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    packets, notices = VWW + VWW[-10:] * 600, []
    collector = Collector(fifo, plan._replace(buffer_bytes=1 << 20), notify=notices.append)
    with collector, open(disk, "rb") as file:
        replay(plan.socket, packets)
        collector.stop()
        os.set_blocking(disk, True)
        kept = file.read()
    dropped = collector.captures[0].dropped_bytes
    assert len(kept) < 5 << 20 < dropped
    assert len(kept) + dropped == len(bytes_of(packets))
    assert bytes_of(PacketReader().feed(kept)) == kept
    assert f"lost {dropped:,} bytes" in notices[0]


def test_on_a_full_disk_the_target_is_let_go_and_not_cut_off(plan):
    notices = []
    with Collector("/dev/full", plan, notify=notices.append), shake_hands(plan.socket, VWW) as target:
        commands = b""
        while Packet(Header.DEACTIVATE_TIMELINE).encode() not in commands:
            commands += (data := target.recv(4096))
            assert data
        target.sendall(VWW[1].encode())  # Arm NN would die here if the socket were closed
    assert "No space left on device" in notices[0]


def test_a_command_shuts_out_our_other_processes(tmp_path, plan):
    plan, notices = plan._replace(command=["sleep", "60"]), []
    with Collector(tmp_path / "a", plan, notify=notices.append) as collector, connect(plan.socket) as other:
        other.sendall(StreamMetadata(1).to_packet().encode())
        assert other.recv(4096) == b""
    assert not collector.captures
    assert "the command did not start it" in notices[0]
    with Collector(tmp_path / "b", plan._replace(accept="user")) as collector:
        replay(plan.socket, VWW)
    assert (tmp_path / "b").read_bytes() == bytes_of(VWW)


@pytest.mark.parametrize(("accept", "count"), [(None, 0), ("anyone", 1)])
def test_another_user_gets_in_only_by_the_option(plan, accept, count):
    require(os.geteuid() == 0, "needs root, to act as another user")
    collector = Collector(None, plan._replace(accept=accept), notify=list)
    with collector, socket.socket(socket.AF_UNIX) as other:
        os.seteuid(65534)
        try:
            other.connect(socket_address(plan.socket))
        finally:
            os.seteuid(0)
        other.sendall(StreamMetadata(1).to_packet().encode())
        assert bool(other.recv(4096)) == bool(count)
    assert len(collector.captures) == count


def test_a_process_that_outlives_the_command_is_still_recorded(tmp_path, plan):
    program = f"""
import os, socket, time
done, tell = os.pipe()
if os.fork():
    os.read(done, 1), os._exit(7)
parent = os.getpid()
if os.fork():
    os._exit(0)
os.setsid()
while os.getppid() == parent:
    time.sleep(0.01)
target = socket.socket(socket.AF_UNIX)
target.connect({socket_address(plan.socket)!r})
target.sendall({VWW[0].encode()!r})
target.recv(4096), os.write(tell, b"x"), time.sleep(0.3)
target.sendall({VWW[1].encode()!r})
"""
    with Collector(
        tmp_path / "run.pipe", plan._replace(command=[sys.executable, "-c", program])
    ) as collector:
        assert collector.wait().status == 7
    assert (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW[:2])


def test_a_stuck_or_failing_handler_holds_nothing_up_and_misses_nothing(tmp_path, plan):
    class Stuck:
        def handle(self, packet, connection):
            release.wait()
            seen.append(packet)
            raise ValueError

        def closed(self, connection):
            seen.append(connection.capture.pid)

    release, seen = threading.Event(), []
    with Collector(tmp_path / "run.pipe", plan, handlers=[Stuck()]) as collector:
        try:
            replay(plan.socket, VWW)
            wait_for(lambda: collector.captures and collector.captures[0].closed)
            assert (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW)
        finally:
            release.set()
    assert seen == [*VWW, os.getpid()]
    assert isinstance(collector.wait().handler_failures[0].error, ValueError)


@pytest.mark.parametrize(
    "body", [b"hello", bytes(range(256)) * 4096], ids=["short", "larger than the socket"]
)
def test_users_packets_are_dispatched_answered_and_end_the_stream(plan, body):
    ping, pong, dispatched, commands = make_header(20, 1), make_header(20, 2), [], CommandRegistry()
    commands.register(ping, dispatched.append)

    class Answer:
        headers = (ping,)

        def handle(self, packet, connection):
            connection.return_packet(Packet(pong, packet.body))
            connection.close()

    collector = Collector(None, plan, handlers=[Answer()], commands=commands)
    with collector, shake_hands(plan.socket, [StreamMetadata(1).to_packet()]) as target:
        target.sendall(Packet(ping, body).encode())
        answer, *rest = PacketReader().feed(b"".join(iter(lambda: target.recv(4096), b"")))
    assert (answer.header, answer.body) == (pong, body)
    assert [packet.body for packet in dispatched] == [body]
    assert Header.DEACTIVATE_TIMELINE in [packet.kind for packet in rest]
