"""Reads the packets of one target as they come, and gives a view of it at any time."""

import time

from layerscope.errors import DecodeError
from layerscope.trace.model import ProblemKind, Process, Trace
from layerscope.trace.readers.armnn.pipe.live.tally import CounterTally, InferenceTally
from layerscope.trace.readers.armnn.pipe.live.views import TargetView
from layerscope.trace.readers.armnn.pipe.live.window import PacketWindow
from layerscope.wire.packets import HEADER_SIZE
from layerscope.wire.streams import StreamItem

# The next packets can still solve these.
_TEMPORARY = (ProblemKind.NO_TIMELINE, ProblemKind.INCOMPLETE_STRUCTURE)


class LiveReader:
    def __init__(self, window_bytes: int) -> None:
        self.window = PacketWindow(window_bytes)
        self._size = self._damage_count = 0
        self._heard_at = time.monotonic()
        self._first_damage: DecodeError | None = None
        self._process = Process("", "pipe")
        self._inferences, self._counters = InferenceTally(), CounterTally()
        self._problems: dict[ProblemKind, str] = {}
        self._view: TargetView | None = None

    def take(self, taken: StreamItem) -> None:
        self._heard_at, self._view = time.monotonic(), None
        if isinstance(taken.item, DecodeError):
            self._damage_count += 1
            self._first_damage = self._first_damage or taken.item
            return
        self._size += HEADER_SIZE + len(taken.item.body)
        self._inferences.activations.take(taken.item.kind)
        self.window.add(taken.item, taken.codec)
        if self.window.is_full:
            self._update(ended=False)

    def view(self, ended: bool = False) -> TargetView:
        if self._view is None or ended:
            self._update(ended)
            problems = [self._inferences.loss_sentence(ended), *self._problems.values()]
            if self._first_damage:
                problems.append(f"Damaged places: {self._damage_count:,}. The first: {self._first_damage}.")
            self._view = TargetView(
                name=self._process.name,
                pid=self._process.pid,
                networks=self._inferences.views(),
                counters=self._counters.views(),
                problems=[problem for problem in problems if problem],
                size=self._size,
                ended=ended,
                heard_at=self._heard_at,
            )
        return self._view

    def _update(self, ended: bool) -> None:
        if trace := self.window.read():
            self._process = trace.metadata
            self._inferences.add(trace, self.window.steps, ended)
            self._counters.add(trace)
            self._note_problems(trace, ended)
            # Until something runs, the description of a network may still be on its way.
            has_runs = trace.inferences.height or trace.spans.height
            self.window.slide(trace, self._inferences.needed_step(self.window.steps[-1]) if has_runs else 0)

    def _note_problems(self, trace: Trace, ended: bool) -> None:
        is_shown = {
            # A window is cut at both ends, so these two say nothing about the stream.
            ProblemKind.LOSS: False,
            ProblemKind.TRUNCATED: False,
            ProblemKind.NOT_CLOSED: ended,
            ProblemKind.ASYNCHRONOUS: self._inferences.lacks_latency,
            **dict.fromkeys(_TEMPORARY, ended or trace.inferences.height > 0),
        }
        self._problems = {kind: text for kind, text in self._problems.items() if kind not in _TEMPORARY}
        for problem in trace.problems:
            if problem.offset is not None:
                # Its offset counts from the start of the window, and would mislead.
                self._problems[problem.kind] = "Some packets are damaged; layerscope dump shows where."
            elif is_shown.get(problem.kind, True):
                self._problems[problem.kind] = problem.message
