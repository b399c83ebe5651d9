"""One connection to the agent's socket, from its first byte to its close."""

from __future__ import annotations

import select
import socket
import time
from contextlib import suppress
from math import inf
from typing import Callable, Iterator

from layerscope.errors import DecodeError
from layerscope.host import processes, scheduling
from layerscope.host.conversation import ARM_NN_MARK, Conversation
from layerscope.host.link import Kind, Outbox
from layerscope.host.model_search import ModelSearch
from layerscope.host.plan import Plan
from layerscope.host.sampler import Sampler
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.packets import Header, PacketReader

_SMALLEST_READ, _LARGEST_READ = 1 << 12, 1 << 18
_LONGEST_TURN = 0.0005
_DISCARD_LIMIT = 1 << 20
# Linux counts a write after we have read it. If two threads match, the next metadata, 1 s later, decides.
_SEARCH_STEP, _SEARCH_SECONDS, _TIE_SECONDS = 0.001, 0.3, 1.5
_QUIET_SECONDS, _LEAVING_SECONDS, _HANG_UP_SECONDS = 0.1, 3.0, 1.0
_PACING_BYTES, _PACING_SECONDS = 4 << 20, 0.25
# After a target connects. A model may be opened before the runtime is created, or long after it.
_MODEL_SEARCH_SECONDS = (0, 0.1, 1, 10, 60)
# Waking the collector for each sample would cost more than taking it.
_SAMPLE_BATCH_SECONDS, _HELD_SAMPLES = 0.5, 30_000
_UNSENT_LIMIT, _RESEND_SECONDS = 32 << 20, 0.005
_DROPPABLE = (Header.TIMELINE_MESSAGES, Header.PERIODIC_COUNTER_CAPTURE)
_NOT_PRELOADED = (
    "runs without the preloaded library, so Arm NN can abort it or drop data. The library needs LD_PRELOAD, "
    "and a shared Arm NN that was linked without -Bsymbolic. Use such a build, or record as root"
)


class Client:
    """One connection.

    We close our half first, because a closed socket can kill a target with SIGPIPE. Arm NN 20.08 without our
    library aborts even at that, so such a connection `must_stay_open` until the program closes it.
    """

    def __init__(
        self,
        connection: socket.socket,
        plan: Plan,
        outbox: Outbox,
        numbers: Iterator[int],
        models: ModelSearch,
        warn: Callable[[str], None],
    ) -> None:
        self.socket = connection
        self.pid, self.uid = processes.peer_of(connection)
        self.launched = processes.is_descendant(self.pid)  # by the command
        self.number = 0  # until it has proved to be a target
        self.closed = False
        self.ignored = False
        self.must_stay_open = False
        self.dropped_in_target = False
        self.due = 0.0  # when to call `advance`
        self.conversation = Conversation(plan, self.notify)
        self._sampler: Sampler | None = None
        self._samples: list[PeriodicCapture] = []
        self._samples_due = 0.0
        self._plan = plan
        self._outbox = outbox
        self._numbers = numbers
        self._models = models
        self._warn = warn
        self._searches_due: list[float] = []
        self._priority = scheduling.ORDINARY
        self._read_size = 4 * _SMALLEST_READ
        self._dropped = self._discarded = 0
        self._dropping = False
        self._opened = self._last_read = time.monotonic()
        self._leaving_since: float | None = None
        self._close_at = inf
        self._hung_up = False
        self._unsent = bytearray()
        self._stage: Callable[[float], float] = lambda now: inf  # the handshake, the talk or the leaving

    @property
    def window_has_closed(self) -> bool:
        return self.conversation.window is not None and self.conversation.window.closed

    @property
    def can_abort(self) -> bool:
        """Says whether it is Arm NN without our library."""
        return self.conversation.is_arm_nn and not self.conversation.is_preloaded

    def notify(self, text: str) -> None:
        name = self.conversation.metadata and self.conversation.metadata.process_name
        self._outbox.notify(f"{name or 'a process'} (pid {self.pid}) {text}")

    def ignore(self, why: str) -> None:
        self.ignored = True
        self._warn(f"process {self.pid} is not recorded: {why}")

    def read(self, now: float) -> int:
        self.due = now
        try:
            data = self.socket.recv(self._read_size)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if not data:
            self.must_stay_open = False
            self.close()
        elif self.ignored:
            if not (self.number or self._discarded):
                self.must_stay_open = ARM_NN_MARK.encode() in data
                self._hang_up()
            self._discarded += len(data)
            if self._discarded > _DISCARD_LIMIT:
                self.close()
        else:
            self._last_read = now
            start = time.thread_time()
            self._receive(data, now)
            # A client whose bytes are costly to frame gets shorter turns.
            if time.thread_time() - start > _LONGEST_TURN:
                self._read_size = max(self._read_size // 2, _SMALLEST_READ)
            elif len(data) == self._read_size:
                self._read_size = min(self._read_size * 2, _LARGEST_READ)
        return len(data)

    def advance(self, now: float, clients: int) -> None:
        # In this order, the first sample is taken while the target still waits for our answer.
        self.due = min(self._observe(now, clients), self._talk(now))

    def _talk(self, now: float) -> float:
        """Sends the commands that are due, and returns when to call again."""
        if now >= self._close_at:
            self.close()
        if self.closed or self._hung_up:
            return self._close_at
        deadline = self._stage(now)
        if self.conversation.commands:
            self.send(b"".join(packet.encode() for packet in self.conversation.commands))
            self.conversation.commands.clear()
        elif self._unsent:
            self._write()
        return min(deadline, self._close_at, now + _RESEND_SECONDS if self._unsent else inf)

    def _observe(self, now: float, clients: int) -> float:
        """Looks at the target's process where that is due, and returns when to call again."""
        if self.closed:
            return inf
        if self._searches_due and now >= self._searches_due[0]:
            del self._searches_due[0]
            self._models.look_at(self.pid)
        if self._sampler and now >= self._sampler.due:
            if sample := self._sampler.sample(clients):
                self._samples.append(sample)
            if now >= self._samples_due and not self._awaits_clock():
                self._send_samples()
                self._samples_due = now + _SAMPLE_BATCH_SECONDS
        return min([self._sampler.due if self._sampler else inf, *self._searches_due])

    def send(self, packets: bytes) -> None:
        """Queues packets for the target. Past the limit, whole packets are dropped."""
        if self._hung_up or len(self._unsent) > _UNSENT_LIMIT:
            return
        self._unsent += packets
        self.due = 0
        if self._write():
            self._outbox.put(Kind.SENT, self.number, packets)

    def detach(self, now: float) -> None:
        self.due = now
        if not self.conversation.acknowledged:
            self._hang_up()
        if self._hung_up:
            self._close_at = min(self._close_at, now + (_HANG_UP_SECONDS if self.number else _QUIET_SECONDS))
        elif self._leaving_since is None:
            self._leaving_since = now
            self.conversation.leave()
            self._stage = self._wait_for_quiet

    def close(self) -> None:
        if self.closed:
            return
        self._observe(inf, 1)
        self._send_samples()
        self.closed, self.due = True, 0
        if self.number:
            conversation = self.conversation
            self._outbox.put(Kind.DATA, self.number, bytes(conversation.framer.rest))
            for name in conversation.unmatched_counters:
                self.notify(f"had no counter {name!r}; --list-counters shows the names")
            if conversation.window and not (conversation.window.has_opened or conversation.guard_acted):
                self.notify("ended before the delay or the skip had passed")
            if self._dropped:
                self.notify(f"lost {self._dropped:,} bytes: the disk or the link fell too far behind")
            facts = {
                "priority": self._priority,
                "is_preloaded": conversation.is_preloaded,
                "has_timeline": conversation.has_timeline,
                "early_inferences": conversation.window.early if conversation.window else 0,
                "dropped_bytes": self._dropped,
                "has_lost_data": bool(self._dropped or self.dropped_in_target or conversation.framer.error),
            }
            self._outbox.put(Kind.CLOSED, self.number, facts)

    def _write(self) -> bool:
        """Writes what fits, and says whether the target is still there. One that is not is still recorded."""
        try:
            del self._unsent[: self.socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
            return False
        return True

    def _receive(self, data: bytes, now: float) -> None:
        conversation = self.conversation
        try:
            whole = conversation.receive(data)
        except DecodeError as error:
            self.ignore(f"it is not a profiling target: {error.cause}")
            self._hang_up()
            return
        if not self.number and conversation.metadata:
            self.number, self._opened, self._stage = next(self._numbers), now, self._shake_hands
            self.must_stay_open = self.can_abort
            facts = [self.pid, conversation.metadata.process_name, conversation.is_arm_nn]
            self._outbox.put(Kind.OPENED, self.number, facts)
            if self._plan.find_models:
                self._searches_due = [now + delay for delay in _MODEL_SEARCH_SECONDS]
            if self._plan.script is None:
                self._start_sampler()
        if self._outbox.size > self._plan.buffer_bytes or self._dropping:
            whole = self._drop_if_full(whole)
        if whole:
            self._outbox.put(Kind.DATA, self.number, whole)
        if conversation.framer.error:
            self.notify(f"broke the protocol, and its capture ends there: {conversation.framer.error}")
            self.ignored = True
            self.detach(now)

    def _start_sampler(self) -> None:
        sampler = Sampler(self.pid, self.conversation.wants_counter, self._plan.period_us / 1e6)
        if sampler.counters:
            self._sampler, self._samples_due = sampler, self._opened + _SAMPLE_BATCH_SECONDS
            self._outbox.put(Kind.SYSTEM, self.number, sampler.header())

    def _awaits_clock(self) -> bool:
        """Samples cannot be put on Arm NN's clock before it has sent a time of its own."""
        will_tell = self.conversation.is_arm_nn and self._plan.timeline
        return will_tell and not self.conversation.clock.times_seen and len(self._samples) < _HELD_SAMPLES

    def _send_samples(self) -> None:
        offset_ns = self.conversation.clock.offset_ns()
        shifted = [PeriodicCapture(max(time_ns + offset_ns, 0), values) for time_ns, values in self._samples]
        if packets := b"".join(each.to_packet().encode() for each in shifted):
            self._outbox.put(Kind.SYSTEM, self.number, packets)
        self._samples.clear()

    def _drop_if_full(self, whole: bytes) -> bytes:
        """Returns what to keep when the buffer is full. A target with less than its share loses nothing."""
        outbox, limit = self._outbox, self._plan.buffer_bytes
        if self._dropping:
            self._dropping = outbox.size > limit // 2
        elif outbox.held[self.number] * len(outbox.held) >= limit:
            self._dropping = not self._drains_quickly()
        if not self._dropping:
            return whole
        packets = PacketReader(self.conversation.framer.order).feed(whole if outbox.size < 2 * limit else b"")
        kept = b"".join(packet.encode() for packet in packets if packet.kind not in _DROPPABLE)
        self._dropped += len(whole) - len(kept)
        return kept

    def _drains_quickly(self) -> bool:
        """Waits briefly for the link, since a replayed file can be faster than a healthy disk."""
        outbox, deadline = self._outbox, time.monotonic() + _PACING_SECONDS
        goal = max(outbox.size - _PACING_BYTES, 0)
        link = select.poll()  # `select.select` refuses descriptors from 1,024 on
        link.register(outbox.fd, select.POLLOUT)
        while outbox.size > goal and time.monotonic() < deadline:
            link.poll(1000 * max(deadline - time.monotonic(), 0))
            outbox.flush()
        return outbox.size <= goal

    def _shake_hands(self, now: float) -> float:
        conversation = self.conversation
        if self.launched and self._plan.priority and self.can_abort:
            size, writes = conversation.framer.offset, conversation.metadata_count
            threads = processes.threads_that_wrote(self.pid, size, writes)
            if threads and len(threads) == 1:
                self._priority = scheduling.prioritise_send_thread(threads[0])
            elif threads is not None and now < self._opened + (_TIE_SECONDS if threads else _SEARCH_SECONDS):
                return now + max(_SEARCH_STEP, (now - self._opened) / 8)
        if self.can_abort and self.launched and self._plan.preload and self._plan.timeline:
            self.notify(_NOT_PRELOADED)
        if self.can_abort and self._plan.priority:
            scheduling.prioritise(0)
        conversation.acknowledge(now)
        self._stage = conversation.advance
        return now

    def _wait_for_quiet(self, now: float) -> float:
        """Lets the inference that is running arrive whole."""
        since = self._leaving_since or now
        due = max(since, self._last_read) + _QUIET_SECONDS
        is_quiet = now >= due and not self._unsent and self.conversation.is_between_inferences()
        if is_quiet or now >= since + _LEAVING_SECONDS:
            self._hang_up()
            self.detach(now)
        return due if due > now else now + _QUIET_SECONDS

    def _hang_up(self) -> None:
        self._hung_up = True
        if not self.must_stay_open:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
