"""Takes the packets of any number of targets on one thread, and gives views of them to another."""

import threading
import time
from collections.abc import Iterable

from layerscope.errors import DecodeError
from layerscope.live.tally import CounterTally, InferenceTally
from layerscope.live.views import TargetView
from layerscope.live.window import WINDOW_BYTES, Window
from layerscope.trace.model import Process, Trace
from layerscope.wire.handlers import PacketHandler
from layerscope.wire.packets import HEADER_SIZE, Packet
from layerscope.wire.streams import Placed, StreamTracker

ENDED_KEPT = 32
# A window is cut at both ends, so the reader's word on these is not about the stream.
_OF_THE_CUT = ("loss", "truncated")
_PASSING = ("no-timeline", "incomplete-structure")


class _Target:
    def __init__(self, window_bytes: int) -> None:
        self.window = Window(window_bytes)
        self.size = self.damaged = 0
        self.heard_at = time.monotonic()
        self._damage: DecodeError | None = None
        self._process = Process("", "pipe")
        self._inferences, self._counters = InferenceTally(), CounterTally()
        self._problems: dict[str, str] = {}
        self._view: TargetView | None = None

    def take(self, placed: Placed) -> None:
        self.heard_at, self._view = time.monotonic(), None
        if isinstance(placed.item, DecodeError):
            self.damaged, self._damage = self.damaged + 1, self._damage or placed.item
        else:
            self.size += HEADER_SIZE + len(placed.item.body)
            self.window.add(placed.item, placed.codec)

    def update(self, ended: bool = False) -> None:
        if trace := self.window.read():
            self._process = trace.metadata
            self._inferences.add(trace, self.window.step, ended)
            self._counters.add(trace, self._inferences)
            self._note_problems(trace, ended)
            # Until something runs, the description of a network may still be on its way.
            has_runs = trace.inferences.height or trace.spans.height
            self.window.slide(trace, self._inferences.needed_step(self.window.step) if has_runs else 0)

    def view(self, ended: bool = False) -> TargetView:
        if self._view is None or ended:
            self.update(ended)
            networks, problems = self._inferences.views(), list(self._problems.values())
            signs = {
                "incomplete inferences": sum(network.incomplete for network in networks),
                "executions without their inference": self._inferences.orphans,
                "inferences that ran but are not on the timeline, at least": self._counters.missing,
            }
            if any(signs.values()):
                problems.insert(
                    0, f"Data was lost ({'; '.join(f'{sign}: {n:,}' for sign, n in signs.items() if n)})."
                )
            if self._damage:
                problems.append(f"Damage: {self._damage} ({self.damaged:,} in all).")
            name, pid, counters = self._process.name, self._process.pid, self._counters.views()
            self._view = TargetView(name, pid, networks, counters, problems, self.size, ended, self.heard_at)
        return self._view

    def _note_problems(self, trace: Trace, ended: bool) -> None:
        self._problems = {kind: text for kind, text in self._problems.items() if kind not in _PASSING}
        for kind, message, offset, *_ in trace.problems:
            if offset is not None:
                # Its offset counts from the start of the window.
                self._problems[kind] = "Some packets are damaged; layerscope dump shows where."
            elif kind == "not-closed" and not ended:
                continue  # as is every program that still runs
            elif kind == "asynchronous" and not self._inferences.lacks_latency:
                continue  # the layers of the first inference may be on their way
            elif kind not in _OF_THE_CUT and (kind not in _PASSING or ended or trace.inferences.height):
                self._problems[kind] = message


class Monitor(PacketHandler):
    """A packet handler. It works off a window's worth of bytes at a time, which holds a fast source back."""

    def __init__(self, window_bytes: int = WINDOW_BYTES) -> None:
        self._window_bytes = window_bytes
        self._lock = threading.Lock()
        self._trackers: dict[object, StreamTracker] = {}
        self._open: dict[object, tuple[int, _Target]] = {}
        self._ended: list[TargetView] = []

    @property
    def held(self) -> int:
        """The bytes of packets that it keeps."""
        return sum(target.window.held + target.window.unread for _, target in self._open.values())

    def feed(self, data: bytes, connection: object = None) -> None:
        self._take(self._tracker(connection).feed(data), connection)

    def handle(self, packet: Packet, connection: object) -> None:
        self._take(self._tracker(connection).take(packet), connection)

    def closed(self, connection: object) -> None:
        self._take(self._tracker(connection).finish(), connection)
        with self._lock:
            del self._trackers[connection]
            self._end(connection)

    def views(self) -> list[TargetView]:
        """Returns the targets that are connected, and then those that have ended, the latest first."""
        with self._lock:
            return [target.view() for _, target in self._open.values()] + self._ended

    def _tracker(self, connection: object) -> StreamTracker:
        return self._trackers.get(connection) or self._trackers.setdefault(connection, StreamTracker())

    def _take(self, ready: Iterable[Placed], connection: object) -> None:
        with self._lock:
            for placed in ready:
                stream, target = self._open.get(connection, (None, None))
                if target is None or stream != placed.stream:
                    self._end(connection)
                    target = _Target(self._window_bytes)
                    self._open[connection] = placed.stream, target
                target.take(placed)
                if target.window.unread >= self._window_bytes:
                    target.update()

    def _end(self, connection: object) -> None:
        if connection in self._open:
            self._ended = [self._open.pop(connection)[1].view(ended=True), *self._ended][:ENDED_KEPT]
