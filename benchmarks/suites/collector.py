"""How fast the collector takes in a replayed capture, and how much it slows a real Arm NN program."""

import math
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, PEERS, Result, command, in_turn, stretched
from layerscope.host.collector import Collector
from layerscope.host.listener import listen
from layerscope.host.plan import Plan
from layerscope.wire.address import socket_address
from layerscope.wire.packets import PacketReader

SOCKET = f"layerscope-benchmark-{os.getpid()}"
REPEATS = 5
LONGEST_REPLAY = 5  # seconds, after which the rest is taken to go at the same speed
LAYERS = 12  # of live-23.08's network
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
    yield from cost_for_each_layer(output)
    yield sampler_share(output)
    yield join_cost(output)
    for path in scratch.glob(f"{SOCKET}.*"):
        path.unlink()


def recording(output: Path, *options: str) -> list:
    return [LAYERSCOPE, "record", "--no-report", "--force", "-o", output, *options, "--"]


def cost_for_each_layer(output: Path) -> Iterator[Result]:
    """The peer is Arm NN's own profiling, switched on by the program and recorded without our library."""
    program = [PEERS / "live-23.08", "--width", "64", "--runs", "2000"]
    commands = [
        [*program, "--off"],
        [*recording(output), *program, "--off"],
        [*recording(output, "--no-preload"), *program],
    ]
    rounds = [[median_ms(each) for each in commands] for _ in range(3 * REPEATS)]
    off, ours, plain = map(statistics.median, zip(*rounds, strict=True))
    yield Result(f"inference of {LAYERS} layers: recorded / profiling off", ours, off, "ms")
    ours, plain = ((each - off) * 1000 / LAYERS for each in (ours, plain))
    yield Result("cost for each layer: with the library / without it", ours, plain, "µs", at_most=1)


def sampler_share(output: Path) -> Result:
    """Counts all that the recorder's two processes use while the program itself sends nothing."""
    program = [PEERS / "live-23.08", "--off", "--runs", "1", "--pause-ms", "4000"]
    words = [*ISOLATED, *recording(output, "--counter", "*memory", "--counter", "CPU*"), *program]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
        recorder.stdout.readline()
        agent = int(Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text())
        clocks = [~pid << 3 | 2 for pid in (recorder.pid, agent)]  # as clock_getcpuclockid gives them
        time.sleep(0.5)
        before = sum(map(time.clock_gettime, clocks))
        time.sleep(3)
        used = sum(map(time.clock_gettime, clocks)) - before
    return Result("sampling the system: CPU time / wall time", used, 3, at_most=0.01)


def join_cost(output: Path) -> Result:
    program = [PEERS / "live-23.08", "--off", "--width", "768", "--runs", "100"]
    subprocess.run([*ISOLATED, *recording(output), *program], capture_output=True, check=True)
    alone = shutil.copy(output, output.with_suffix(".alone"))
    ours, plain = in_turn(
        command(LAYERSCOPE, "report", output), command(LAYERSCOPE, "report", alone), repeats=11
    )
    return Result(
        "small report: with the system's counters / without", ours.seconds, plain.seconds, at_most=1.15
    )


def median_ms(words: list) -> float:
    # Without our library, Arm NN now and then aborts. The times that it printed before that stand.
    lines = subprocess.run([*ISOLATED, *words], capture_output=True).stdout.splitlines()
    return statistics.median(int(line.split()[1]) for line in lines) / 1e6


class Replay:
    """Another process, which sends the packets with one write each, once it is acknowledged."""

    def __init__(self, packets: list[bytes], limit: float = math.inf) -> None:
        self._times = FORK.Array("d", 2)
        self._process = FORK.Process(target=self._send, args=(packets, limit))
        self._process.start()

    def seconds(self, end: float | None = None) -> float:
        """From the first write to `end`, or to the last write."""
        self._process.join()
        assert self._process.exitcode == 0
        return (end or self._times[1]) - self._times[0]

    def _send(self, packets: list[bytes], limit: float) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            deadline = time.monotonic() + 10
            while connection.connect_ex(socket_address(SOCKET)) and time.monotonic() < deadline:
                time.sleep(0.01)
            connection.sendall(packets[0])
            connection.recv(4096)
            rest = [bytes(memoryview(packet)) for packet in packets[1:]]  # or each first touch copies a page
            self._times[0] = time.monotonic()
            for sent, packet in enumerate(rest, 1):
                connection.sendall(packet)
                # GatordMock sleeps for 0.5 s whenever it finds the socket empty, which can take minutes.
                if sent % 256 == 0 and time.monotonic() > self._times[0] + limit:
                    break
            self._times[1] = self._times[0] + (time.monotonic() - self._times[0]) * len(rest) / sent
            connection.shutdown(socket.SHUT_WR)


def collect(packets: list[bytes], output: Path) -> float:
    """Counts until the last byte is in the file."""
    output.unlink(missing_ok=True)
    replay = Replay(packets)
    with Collector(output, Plan(socket=SOCKET), overwrite=True) as collector:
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
    words = [PEERS / "GatordMock", "-f", script, "-n", SOCKET]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as mock:
        try:
            return Replay(packets, LONGEST_REPLAY).seconds()
        finally:
            mock.kill()
