"""The fuzzers. Each takes any bytes, and may raise nothing but a LayerscopeError."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from layerscope.dump.formats import JsonLines, TextLines
from layerscope.dump.writer import Dump
from layerscope.errors import DecodeError, LayerscopeError
from layerscope.host.framing import Framer
from layerscope.host.script import parse_script
from layerscope.live.monitor import Monitor
from layerscope.live.screen import pages, render
from layerscope.trace.load import read
from layerscope.trace.readers.armnn.pipe.decode import plan_for
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.trace.readers.armnn.pipe.tables import decode_records
from layerscope.trace.source import open_bytes
from layerscope.wire.binary import ByteOrder
from layerscope.wire.messages import decode_message
from layerscope.wire.packets import HEADER_NAMES, Header, Packet, PacketReader
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tools.fuzz import profiles
from tools.fuzz.checks import decoded_one_by_one, kernels, report
from tools.fuzz.logs import TESTS, log
from tools.fuzz.timelines import timeline

# Input that starts with this is taken as it is. Other input holds the choices that build a file.
RAW = b"\xff"
_KINDS = [(header, order) for header in Header for order in ByteOrder]


class Target(NamedTuple):
    check: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    compiled: bool = False

    def run(self, data):
        with kernels(self.compiled), suppress(LayerscopeError):
            self.check(data)


def file_of(data, build):
    return data[1:] if data.startswith(RAW) else build(data)


def _packets(data):
    size = len(data) % 97 + 1
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    decoded_one_by_one(pieces)
    Dump(JsonLines() if size % 2 else TextLines(), str.encode).run([data])
    framer = Framer(HEADER_NAMES, lambda _: None)
    assert b"".join(map(framer.feed, pieces)) + framer.rest == data
    with suppress(DecodeError):
        assert data.startswith(b"".join(packet.encode() for packet in PacketReader().feed(data)))
    decode_records(data, "fuzz")


def _directories(data):
    if not data:
        return
    header, order = _KINDS[data[0] % len(_KINDS)]
    message = decode_message(Packet(header, data[1:], order))
    if isinstance(message, TimelineDirectory):
        plan_for(message)
        # The bytes after the last declaration are free to be records.
        list(TimelineCodec(message, order).decode(Packet(Header.TIMELINE_MESSAGES, data[-48:], order)))


def _timeline(data):
    return report(read_pipe(file_of(data, timeline), "fuzz"))


def _kernels(data):
    compiled = _timeline(data)
    with kernels(compiled=False):
        assert _timeline(data) == compiled


def _live(data):
    capture, monitor = file_of(data, timeline), Monitor(window_bytes=1500)
    monitor.feed(capture)
    monitor.closed(None)
    shown = pages(monitor.views())
    for page in range(len(shown)):
        render(shown, page, "fuzz", [], 80, 24).plain.encode()


def _event_log(data):
    report(read(open_bytes(file_of(data, log), "fuzz")))


def _commands(data):
    for step in parse_script(data.decode(errors="replace"))[0]:
        assert all(0 <= number < 1 << 32 for number in step.numbers)


def _captures():
    paths = [*sorted((TESTS / "data").glob("*/*.pipe")), TESTS / "target/conventions-1.pipe"]
    starts = [path.read_bytes()[:4096] for path in paths if "branch" in path.name or "23" not in path.name]
    return [*starts, timeline(b""), timeline(b"\1\0\1\1\1")]


def _bodies():
    packets = (packet for start in _captures() for packet in PacketReader().feed(start))
    return sorted({bytes([_KINDS.index((p.kind, p.order))]) + p.body for p in packets if len(p.body) < 2000})


def _timelines():
    choices = [bytes([old, ours, 0, 0, 0, 0, shape]) for old in (0, 1) for ours in (0, 1) for shape in (0, 2)]
    return [*choices, *(RAW + data for data in _captures()[-3:])]


def _logs():
    made_up = sorted((TESTS / "data/event-logs").glob("made-up-*"))
    return [*(bytes([sample]) for sample in range(16)), *(RAW + path.read_bytes() for path in made_up)]


TARGETS = {
    "packets": Target(_packets, _captures),
    "directories": Target(_directories, _bodies),
    "timeline": Target(_timeline, _timelines),
    "kernels": Target(_kernels, _timelines, compiled=True),
    "live": Target(_live, _timelines),
    "event-log": Target(_event_log, _logs),
    "models": Target(profiles.check_model, profiles.seeds),
    "etdump": Target(profiles.check_etdump, profiles.seeds),
    "benchmark-model": Target(profiles.check_benchmark, profiles.seeds),
    "torch-profiler": Target(profiles.check_torch, profiles.seeds),
    "litert-events": Target(profiles.check_litert_events, profiles.seeds),
    "stored-run": Target(profiles.check_stored_run, profiles.seeds),
    "commands": Target(_commands, lambda: [b"LIST\nSET 10000 1, 2\nWAIT +500\n# no\nENABLE\r\nDISABLE\n"]),
}
