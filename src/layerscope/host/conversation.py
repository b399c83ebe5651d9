"""The host's side of the protocol with one target. No I/O: bytes and the time go in, commands come out."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from fnmatch import fnmatchcase
from math import inf
from typing import Callable, Iterator

from layerscope.errors import DecodeError
from layerscope.host.clock import TargetClock
from layerscope.host.framing import Framer
from layerscope.host.leaks import UNLOADS, LeakGuard
from layerscope.host.plan import Plan
from layerscope.host.watch import TimelineWatch
from layerscope.host.window import Window
from layerscope.wire.counter_directory import INFERENCES_RUN, Counter, CounterDirectory
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection
from layerscope.wire.handlers import CommandRegistry
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import HEADER_SIZE, Header, Packet, metadata_order

ARM_NN_MARK = "Armnn"  # the start of the software version in its metadata
# So many of Arm NN's times tell its clock. Those in the timeline cost more to decode.
_COUNTER_TIMES, _TIMELINE_TIMES = 50, 8
_METADATA_LIMIT = 1 << 16
_DIRECTORY_LIMIT = 1 << 20
_CAPTURE_HEAD, _SAMPLE_SIZE = HEADER_SIZE + 8, 6


class Conversation:
    def __init__(self, plan: Plan, notify: Callable[[str], None]) -> None:
        self.metadata: StreamMetadata | None = None
        self.metadata_count = 0
        self.is_arm_nn = False
        self.commands: list[Packet] = []
        self.window: Window | None = None
        self.has_timeline = False
        self.owns_timeline = False  # the target switched the timeline on by itself
        self.is_preloaded = False  # our library cures the leaks, so it needs no guard
        self.guard_acted = False
        self.acknowledged = False
        self.watch = TimelineWatch()
        self.clock = TargetClock()
        self.unmatched_counters = dict.fromkeys(name for name in plan.counters if name != "*")
        self._selected: set[int] = set()
        self._plan = plan
        self._notify = notify
        self._timeline_on: bool | None = None
        self._activation_pending = True
        self._leaving = False
        self._guard = LeakGuard(self.watch)
        self._inference_uid = self._unload_uid = -1
        self._counted = 0
        self._steps = deque(plan.script or ())
        self._next_step = 0.0
        handlers = {
            Header.STREAM_METADATA: self._on_metadata,
            Header.COUNTER_DIRECTORY: self._on_counter_directory,
            Header.PERIODIC_COUNTER_SELECTION: self._on_selection,
            Header.PERIODIC_COUNTER_CAPTURE: self._on_capture,
            Header.TIMELINE_DIRECTORY: self.watch.read,
            Header.TIMELINE_MESSAGES: self._on_messages,
        }
        self._registry = CommandRegistry()
        for header, handler in handlers.items():
            self._registry.register(header, handler)
        self._wanted = {header.value for header in handlers}
        self.framer = Framer(self._wanted, self._dispatch)

    def receive(self, data: bytes) -> bytes:
        """Returns the bytes of the packets that are now whole. Raises if this is not a target."""
        if self.metadata is None:
            start = bytes(self.framer.rest[:12]) + data[:12]
            if len(start) >= 12 and metadata_order(start, 0) is None:
                raise DecodeError("it does not start with stream metadata", 0)
        whole = self.framer.feed(data)
        if self.metadata is None and (whole or self.framer.error or len(self.framer.rest) > _METADATA_LIMIT):
            raise DecodeError("its stream metadata cannot be read", 0)
        return whole

    def acknowledge(self, now: float) -> None:
        """Queues the acknowledgement and the first commands, which must arrive before the program goes on."""
        self.acknowledged = True
        self._send(Header.CONNECTION_ACKNOWLEDGED)
        if self._plan.starts_timeline:
            self.window = Window(self._plan, now)
            if self._is_guarded():
                # Its echo comes after a timeline that the target starts, and before one that we start.
                self._select(PeriodicSelection())
        elif self._plan.script is None:
            self._switch_timeline(False)
        self.advance(now)

    def advance(self, now: float) -> float:
        """Queues the commands that are due, and returns when to call again if no bytes come."""
        if self._leaving:
            return inf
        danger = self._is_guarded() and self._guard.danger(now)
        if danger:
            self._switch_timeline(False)
            self.guard_acted = True
            self._notify(f"{danger}. The timeline was switched off to keep it alive; counters go on")
        while self._steps and now >= self._next_step:
            self._run_step(now)
        if self.window is None:
            return self._next_step if self._steps else inf
        counted = self._counted if self._inference_uid >= 0 else None
        self._switch_timeline(self.window.wants_timeline(now, self.watch.inferences, counted))
        return self.window.deadline(now)

    def wants_counter(self, name: str) -> bool:
        name, chosen = name.lower(), self._plan.counters
        patterns = [each for each in chosen if name == each.lower() or fnmatchcase(name, each.lower())]
        for pattern in patterns:
            self.unmatched_counters.pop(pattern, None)
        return bool(patterns)

    def leave(self) -> None:
        """Stops the target's sending, so that it is not left writing to a closed socket."""
        self._switch_timeline(False)
        self._select(PeriodicSelection())
        self._leaving = True

    def is_between_inferences(self) -> bool:
        last = self.framer.last_timeline_packet()
        return last is None or self.watch.ends_inference(last)

    def _run_step(self, now: float) -> None:
        word, numbers = self._steps.popleft()
        if word == "WAIT":
            self._next_step = now + numbers[0] / 1e6
        elif word == "SET":
            self._select(PeriodicSelection(numbers[0], tuple(numbers[1:])))
        elif word == "LIST":
            self._send(Header.REQUEST_COUNTER_DIRECTORY)
        else:
            self._timeline_on = None  # a script's commands are sent even where they change nothing
            self._switch_timeline(word == "ENABLE")

    def _switch_timeline(self, on: bool) -> None:
        if on == self._timeline_on or (on and self.guard_acted):
            return
        if on and self.window is None:
            self._activation_pending = False
        self._timeline_on = on
        self._send(Header.ACTIVATE_TIMELINE if on else Header.DEACTIVATE_TIMELINE)

    def _send(self, header: Header) -> None:
        self.commands.append(Packet(header, order=self.framer.order))

    def _select(self, selection: PeriodicSelection) -> None:
        self.commands.append(selection.to_packet(self.framer.order))

    def _is_guarded(self) -> bool:
        ours = self._plan.leak_guard and not (self.is_preloaded or self.owns_timeline or self.guard_acted)
        return ours and self.is_arm_nn

    def _dispatch(self, packet: Packet) -> None:
        # A damaged packet is still recorded, and the report will name it.
        with suppress(DecodeError):
            self._registry.dispatch(packet)

    def _on_metadata(self, packet: Packet) -> None:
        self.metadata = self.metadata or StreamMetadata.from_packet(packet)
        self.metadata_count += 1
        self.is_arm_nn = self.metadata.software_version.startswith(ARM_NN_MARK)

    def _on_selection(self, packet: Packet) -> None:
        if self.window:
            self._activation_pending = False
        self._wanted.discard(packet.kind)

    def _on_counter_directory(self, packet: Packet) -> None:
        """A target sends its directory again when it gains a counter."""
        if self._plan.script is not None or self._leaving or len(packet.body) > _DIRECTORY_LIMIT:
            return
        counters = CounterDirectory.from_packet(packet).counters
        uids = set(_uids([counter for counter in counters if self.wants_counter(counter.name)]))
        self._inference_uid = next((c.uid for c in counters if c.name == INFERENCES_RUN), -1)
        self._unload_uid = next((c.uid for c in counters if c.name == UNLOADS), -1)
        if self._plan.skip and self._inference_uid >= 0:
            uids.add(self._inference_uid)
        if uids == self._selected:
            return
        self._selected, most = uids, len(uids)
        if self.metadata and self.is_arm_nn:
            # Arm NN throws on its sampling thread if a sample does not fit one packet.
            most = max(self.metadata.largest_packet - _CAPTURE_HEAD, 0) // _SAMPLE_SIZE
            if len(uids) > most:
                self._notify(f"can sample only {most} of {len(uids)} counters at once; choose with --counter")
        self._select(PeriodicSelection(self._plan.period_us, tuple(sorted(uids)[:most])))

    def _on_capture(self, packet: Packet) -> None:
        if not (self._is_guarded() or self._counted < self._plan.skip or self._needs_times(_COUNTER_TIMES)):
            self._wanted.discard(packet.kind)
            return
        capture = PeriodicCapture.from_packet(packet)
        if self.is_arm_nn:
            self.clock.observe(capture.time_ns)
        values = dict(capture.values)
        self._counted += values.get(self._inference_uid, 0)
        if self._unload_uid in values:
            self._guard.count_unloads(values[self._unload_uid])

    def _on_messages(self, packet: Packet) -> None:
        if not self.has_timeline:
            self.has_timeline, self.owns_timeline = True, self._activation_pending
        self.watch.read(packet)
        needs_times = self._needs_times(_TIMELINE_TIMES)
        if needs_times and self.watch.inferences and (time_ns := self.watch.last_time(packet)):
            self.clock.observe(time_ns)
        counts_inferences = self.window and self.window.counts_inferences
        if self.acknowledged and not (self._is_guarded() or counts_inferences or needs_times):
            self._wanted.discard(packet.kind)

    def _needs_times(self, count: int) -> bool:
        return self.is_arm_nn and self.clock.times_seen < count


def _uids(counters: list[Counter]) -> Iterator[int]:
    """Gives each uid once, however the counters overlap."""
    end = 0
    for counter in sorted(counters, key=lambda counter: counter.uid):
        yield from range(max(counter.uid, end), counter.last_uid + 1)
        end = max(end, counter.last_uid + 1)
