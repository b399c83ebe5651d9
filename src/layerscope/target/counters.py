"""The values of a program's counters, and the thread that samples them."""

from __future__ import annotations

import math
import threading
from time import monotonic, monotonic_ns
from typing import Callable, Iterable, Sequence, Union

from layerscope.target.registry import CounterRegistry
from layerscope.target.threads import log
from layerscope.wire.counter_directory import Counter, CounterClass
from layerscope.wire.counters import SHORTEST_PERIOD_US, PeriodicCapture, PeriodicSelection

Poll = Callable[[], Union[float, Sequence[float]]]
LARGEST_SAMPLE = 0xFFFF_FFFF
_SAMPLES_IN_A_PACKET = 680


class LiveCounter:
    """Holds a level, or for a delta counter a running total, in the counter's own units."""

    def __init__(self, record: Counter, poll: Poll | None, sampler: CounterSampler) -> None:
        self.record = record
        self.is_delta = record.counter_class is CounterClass.DELTA
        self.poll = poll
        self.values: list[float | None] = [0 if self.is_delta else None] * len(record.uids)
        self._sampler = sampler

    def set(self, value: float, core: int = 0) -> None:
        """While the counter is selected, each level is also sent with the time at which it was set."""
        self.values[core] = value
        if not self.is_delta:
            self._sampler.push(self.record.uid + core)

    def add(self, amount: float = 1, core: int = 0) -> None:
        with self._sampler.lock:
            self.values[core] = (self.values[core] or 0) + amount


class CounterSampler:
    def __init__(self, send: Callable[[PeriodicCapture], object], lose: Callable[[], None]) -> None:
        self.registry = CounterRegistry()
        self.by_uid: dict[int, LiveCounter] = {}
        self._send, self._lose = send, lose
        self._sent: dict[int, int] = {}  # the part of each delta counter's raw total that has been sent
        self._warned: set[int] = set()
        self._reset()

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self._selection = PeriodicSelection()
        self._selected: frozenset[int] = frozenset()
        self._changed = threading.Event()
        self._closing = False

    def reset_in_child(self) -> None:
        """What was counted before the fork is the parent's to send."""
        self._reset()
        for uid, counter in self.by_uid.items():
            if counter.is_delta and counter.poll is None:
                self._sent[uid] = self._raw(uid) or 0
            else:
                self._sent.pop(uid, None)

    def add(self, record: Counter, poll: Poll | None) -> LiveCounter:
        counter = LiveCounter(record, poll, self)
        with self.lock:
            self.by_uid = {**self.by_uid, **dict.fromkeys(record.uids, counter)}
            if poll is None:
                self._sent.update(dict.fromkeys(record.uids, 0))
        return counter

    def known(self, uids: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted(self.by_uid.keys() & uids))

    def select(self, wanted: PeriodicSelection) -> PeriodicSelection:
        """Selects the counters that exist, and returns the selection that is now in force."""
        uids = self.known(wanted.uids) if wanted.period_us else ()
        period_us = max(wanted.period_us, SHORTEST_PERIOD_US) if wanted.period_us else 0
        self._selection, self._selected = PeriodicSelection(period_us, uids), frozenset(uids)
        self._changed.set()
        return self._selection

    def push(self, uid: int) -> None:
        if uid in self._selected and (raw := self._checked(uid, self._raw(uid))) is not None:
            self._send(PeriodicCapture(monotonic_ns(), ((uid, raw),)))

    def read(self, uids: Sequence[int], sent: dict[int, int]) -> tuple[tuple[int, int], ...]:
        """Samples the counters. A delta is the change since its total in `sent`, which is then updated."""
        for counter in dict.fromkeys(self.by_uid[uid] for uid in uids):
            self._poll(counter)
        samples = []
        for uid in uids:
            raw = self._raw(uid)
            if raw is not None and self.by_uid[uid].is_delta:
                # A total that fell was reset. A change too large for one sample goes on in the next.
                before = min(sent.get(uid, raw), raw)
                raw = min(raw - before, LARGEST_SAMPLE)
                sent[uid] = before + raw
            if (raw := self._checked(uid, raw)) is not None:
                samples.append((uid, raw))
        return tuple(samples)

    def close(self) -> None:
        self._closing = True
        self._changed.set()

    def run(self) -> None:
        """Takes a last sample at the close, so that a delta counter's samples add up to its total."""
        extra = 0  # samples taken at once, for a change that one could not hold
        while True:
            self._changed.clear()
            closing, (period_us, uids), started = self._closing, self._selection, monotonic()
            samples, time_ns = self.read(uids, self._sent), monotonic_ns()
            for at in range(0, len(samples), _SAMPLES_IN_A_PACKET):
                self._send(PeriodicCapture(time_ns, samples[at : at + _SAMPLES_IN_A_PACKET]))
            has_more = any(raw == LARGEST_SAMPLE and self.by_uid[uid].is_delta for uid, raw in samples)
            if has_more and extra < 1000:
                extra += 1
                continue
            if closing:
                return
            extra = 0
            self._changed.wait(max(started + period_us / 1e6 - monotonic(), 0.001) if uids else None)

    def _poll(self, counter: LiveCounter) -> None:
        if counter.poll is None:
            return
        try:
            value = counter.poll()
            values: list[float | None] = list(value) if isinstance(value, Iterable) else [value]
            if len(values) != len(counter.values):
                raise ValueError(f"it gave {len(values)} values for {len(counter.values)} cores")
            counter.values = values
        except Exception as error:
            counter.values = [None] * len(counter.values)
            self._drop_sample(counter.record.uid, f"polling it failed: {error!r}")

    def _raw(self, uid: int) -> int | None:
        counter = self.by_uid[uid]
        value = counter.values[uid - counter.record.uid]
        if value is None:
            return None
        try:
            if isinstance(value, int) and counter.record.multiplier == 1:
                return int(value)
            return math.floor(float(value) / counter.record.multiplier + 0.5)
        except (TypeError, ValueError, OverflowError):
            self._drop_sample(uid, f"{value!r} is not a finite number")
            return None

    def _checked(self, uid: int, raw: int | None) -> int | None:
        if raw is None or 0 <= raw <= LARGEST_SAMPLE:
            return raw
        self._drop_sample(uid, f"its value over its multiplier, {raw:,}, is not from 0 to {LARGEST_SAMPLE:,}")
        return None

    def _drop_sample(self, uid: int, cause: str) -> None:
        self._lose()
        if uid not in self._warned:
            self._warned.add(uid)
            log.warning("layerscope drops samples of the counter %r: %s", self.by_uid[uid].record.name, cause)
