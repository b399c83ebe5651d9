"""The bounded store between the application and the connection, and the thread that fills it."""

from __future__ import annotations

import threading
from array import array
from collections import deque
from collections.abc import Callable
from time import monotonic, monotonic_ns
from typing import NamedTuple

from layerscope.target.pairing import Batch, Pairer
from layerscope.target.spans import EVENT_SIZE, Mode, Recorder
from layerscope.target.structure import LAYER_LIMIT, LayerTree

PERIOD = 0.05
FINISH_LIMIT = 5.0  # for the inferences that are running when the timeline is switched off
_SPAN_SIZE = 2 * EVENT_SIZE
_BATCH_SPANS = 16_384


class ProfilerStats(NamedTuple):
    """After the close, `spans_written + spans_dropped == spans_made`. Before it, the rest is on its way."""

    spans_made: int = 0
    spans_written: int = 0
    spans_dropped: int = 0
    inferences_dropped: int = 0
    messages_dropped: int = 0


class Backlog:
    """Holds at most `capacity` finished spans and inferences, and counts what does not fit.

    Its thread never waits for the connection, so a host or a disk that hangs cannot make memory grow.
    """

    def __init__(self, recorder: Recorder, capacity: int, wake_sender: Callable[[], None]) -> None:
        self.structure = LayerTree()
        self.finished = False
        self._recorder = recorder
        self._capacity = capacity
        self._wake_sender = wake_sender
        self._pairer = Pairer(self.structure)
        self._batches: deque[Batch] = deque()
        self._size = 0
        self._counts = dict.fromkeys(ProfilerStats._fields, 0)
        self._mode: Mode | None = None
        self._switched = 0.0
        self._overloaded = False
        self._closing = threading.Event()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return self._size

    @property
    def stats(self) -> ProfilerStats:
        with self._lock:
            stats = ProfilerStats(**self._counts)
            unpaired = self._recorder.skipped_spans.read() + self._pairer.lost_spans
            inferences = self._recorder.skipped_inferences.read() + self._pairer.lost_inferences
        return stats._replace(
            spans_made=stats.spans_made + unpaired,
            spans_dropped=stats.spans_dropped + unpaired,
            inferences_dropped=stats.inferences_dropped + inferences,
        )

    @property
    def cause(self) -> str:
        """Why spans were dropped, where the connection did not fail."""
        if self.structure.is_full:
            return f"there are more than {LAYER_LIMIT:,} layers, so keep ids out of names"
        if self._pairer.lost_spans == self.stats.spans_dropped:
            return "they were still open when the profiler was closed"
        return "they were made faster than they could be sent"

    @property
    def is_recording(self) -> bool:
        return self._mode is Mode.RECORD and not self._overloaded and not self._closing.is_set()

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def switch(self, mode: Mode) -> None:
        with self._lock:
            if mode is Mode.OFF and self._mode and self._mode.keeps_spans:
                mode = Mode.FINISH
            if mode is not self._mode:
                self._switched = monotonic()
                self._mode = mode
                self._apply_mode()

    def take(self) -> Batch | None:
        with self._lock:
            if not self._batches:
                return None
            self._size -= self._batches[0].size
            return self._batches.popleft()

    def discard(self, as_dropped: bool) -> None:
        """Empties the store. Spans that the host never asked for are not counted as made or dropped."""
        while batch := self.take():
            if as_dropped:
                self.count(spans_dropped=batch.span_count, inferences_dropped=len(batch.ended))
            else:
                self.count(spans_made=-batch.span_count)

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            self._recorder.stop()

    def run(self) -> None:
        try:
            while not self._closing.wait(PERIOD):
                self._drain()
            self._drain()
            self._add(self._pairer.finish(monotonic_ns()))
        finally:
            self.close()
            self.finished = True
            self._wake_sender()

    def _drain(self) -> None:
        events = self._recorder.events
        while True:
            # Many threads in tight loops can outrun this one.
            self._set_overloaded(self._overloaded or len(events) > _SPAN_SIZE * max(self._capacity, 1 << 16))
            taken = events[: _BATCH_SPANS * _SPAN_SIZE]
            del events[: len(taken)]
            for batch in self._pairer.feed(taken):
                self._add(batch)
            self._switch_off_if_finished()
            if len(taken) < _BATCH_SPANS * _SPAN_SIZE:
                break
        self._set_overloaded(False)

    def _switch_off_if_finished(self) -> None:
        with self._lock:
            is_late = monotonic() > self._switched + FINISH_LIMIT
            if self._mode is Mode.FINISH and (self._pairer.has_finished or is_late):
                self._mode = Mode.OFF
                self._apply_mode()

    def _set_overloaded(self, overloaded: bool) -> None:
        with self._lock:
            if overloaded != self._overloaded:
                self._overloaded = overloaded
                self._apply_mode()

    def _apply_mode(self) -> None:
        if self._mode and not self._closing.is_set():
            self._recorder.switch(self._mode, self._overloaded)

    def _add(self, batch: Batch) -> None:
        with self._lock:
            if batch.mode is not Mode.OFF:
                self.count(spans_made=batch.span_count)
            if not batch.mode.keeps_spans or self._size >= self._capacity:
                batch = self._refuse(batch)
            if batch.span_count or batch.ended:
                for inference in batch.running:
                    inference.queued = True
                self._batches.append(batch)
                self._size += batch.size
                self._wake_sender()

    def _refuse(self, batch: Batch) -> Batch:
        """Keeps only the ends of the inferences that the host knows of, so that each of them gets its end."""
        known = [inference for inference in batch.ended if inference.queued]
        if batch.mode is not Mode.OFF:
            self.count(spans_dropped=batch.span_count, inferences_dropped=len(batch.ended) - len(known))
        return Batch(batch.mode, array("Q"), array("Q"), [], known)
