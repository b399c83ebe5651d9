"""How fast the collector takes in a replayed capture, and how much it slows a real Arm NN program."""

import multiprocessing
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, PEERS, Result, stretched
from layerscope.host.collector import Collector
from layerscope.host.listener import listen
from layerscope.host.plan import Plan
from layerscope.wire.address import socket_address
from layerscope.wire.packets import PacketReader

SOCKET = f"layerscope-benchmark-{os.getpid()}"
REPEATS = 5
# Arm NN's socket has one name, so its programs run in a network namespace of their own.
ISOLATED = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
FORK = multiprocessing.get_context("fork")


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    capture = stretched(scratch, "20.08-vww", 100)
    packets = [packet.encode() for packet in PacketReader().feed(capture.read_bytes())]
    output = scratch / f"{SOCKET}.pipe"
    pairs = [(collect(packets, output), discard(packets)) for _ in range(REPEATS)]
    ours, plain = map(min, zip(*pairs, strict=True))
    yield Result("collector, 100 MB replayed / reading and discarding", ours, plain, at_most=2)
    # GatordMock's speed swings threefold from run to run, so both sides are medians here.
    ours = statistics.median(seconds for seconds, _ in pairs)
    mock = statistics.median(gatord_mock(packets, output) for _ in range(REPEATS))
    yield Result("GatordMock / collector, 100 MB replayed", ours, mock, at_least=20)
    for width, runs in ((64, 2000), (512, 100))[: 1 if quick else 2]:
        program = [PEERS / "live-23.08", "--width", str(width), "--runs", str(runs)]
        recorded = [LAYERSCOPE, "record", "--no-report", "--force", "-o", output, "--", *program]
        pairs = [(median_ms(recorded), median_ms([*program, "--off"])) for _ in range(REPEATS)]
        ours, plain = map(min, zip(*pairs, strict=True))
        yield Result(f"inference, 12 layers of width {width}: recorded / profiling off", ours, plain, "ms")
    output.unlink()


def median_ms(command: list) -> float:
    # Arm NN now and then aborts at the highest rate. The times that it printed before that stand.
    lines = subprocess.run([*ISOLATED, *command], capture_output=True).stdout.splitlines()
    return statistics.median(int(line.split()[1]) for line in lines) / 1e6


class Replay:
    """Another process, which sends the packets with one write each, once it is acknowledged."""

    def __init__(self, packets: list[bytes]) -> None:
        self._times = FORK.Array("d", 2)
        self._process = FORK.Process(target=self._send, args=(packets,))
        self._process.start()

    def seconds(self, end: float | None = None) -> float:
        """From the first write to `end`, or to the last write."""
        self._process.join()
        assert self._process.exitcode == 0
        return (end or self._times[1]) - self._times[0]

    def _send(self, packets: list[bytes]) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            deadline = time.monotonic() + 10
            while connection.connect_ex(socket_address(SOCKET)) and time.monotonic() < deadline:
                time.sleep(0.01)
            connection.sendall(packets[0])
            connection.recv(4096)
            rest = [bytes(memoryview(packet)) for packet in packets[1:]]  # or each first touch copies a page
            self._times[0] = time.monotonic()
            for packet in rest:
                connection.sendall(packet)
            self._times[1] = time.monotonic()
            connection.shutdown(socket.SHUT_WR)


def collect(packets: list[bytes], output: Path) -> float:
    """Counts until the last byte is in the file."""
    output.unlink(missing_ok=True)
    replay = Replay(packets)
    with Collector(output, Plan(socket=SOCKET)) as collector:
        size = sum(map(len, packets))
        while not any(capture.closed or capture.size == size for capture in collector.captures):
            time.sleep(0.002)
        seconds = replay.seconds(time.monotonic())
    assert output.stat().st_size == size
    return seconds


def discard(packets: list[bytes]) -> float:
    replay, buffer = Replay(packets), bytearray(1 << 18)
    with listen(SOCKET) as listener:
        listener.setblocking(True)
        with listener.accept()[0] as connection:
            connection.sendall(bytes.fromhex("0000010000000000"))
            with suppress(ConnectionResetError):
                while connection.recv_into(buffer):
                    pass
            return replay.seconds(time.monotonic())


def gatord_mock(packets: list[bytes], script: Path) -> float:
    script.write_text("WAIT 600000000\n")
    command = [PEERS / "GatordMock", "-f", script, "-n", SOCKET]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as mock:
        try:
            return Replay(packets).seconds()
        finally:
            mock.kill()
