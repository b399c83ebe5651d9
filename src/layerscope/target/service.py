"""The service thread: it connects, follows the host's commands, and sends the backlog."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from layerscope.errors import DecodeError, InputError
from layerscope.target.backlog import PERIOD, Backlog
from layerscope.target.capture_file import open_capture
from layerscope.target.connections import Connection, connect_to_host
from layerscope.target.counters import CounterSampler
from layerscope.target.encoding import TimelineEncoder
from layerscope.target.handler_runner import HandlerRunner
from layerscope.target.local import LocalStream
from layerscope.target.outbox import PACKETS_IN_A_WRITE, MessageQueue, SendQueue
from layerscope.target.session import ConnectionState, HostSession
from layerscope.target.spans import Mode, Recorder
from layerscope.target.template import encode_packets
from layerscope.target.threads import log, start_thread
from layerscope.target.writer import Sendable
from layerscope.wire.conventions import Attribute
from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import PeriodicSelection
from layerscope.wire.handlers import CommandRegistry, PacketHandler
from layerscope.wire.packets import Header, Packet

RETRY_PERIOD = 0.5  # seconds between attempts to connect, copies of the metadata, and totals
HOST_TIMEOUT = 2.0  # how long the close waits for a host that takes nothing
LONGEST_CLOSE = 30.0  # how long it waits for a host that is slow
READ_TIMEOUT = 1.0  # how long it then waits for the host to read the last bytes
FILE_TIMEOUT = 30.0
HANDLERS_TIMEOUT = 60.0  # how long the close waits for packet handlers that have missed nothing
_NO_COLLECTOR = "no collector was listening (run the program under `layerscope record`, or give file=)"


class ServiceOptions(NamedTuple):
    file: Path | None
    socket: str | None
    timeline: bool
    period_us: int
    capacity: int
    handlers: Sequence[PacketHandler]
    commands: CommandRegistry | None
    forked: bool = False


class TargetService:
    """Lives from `start` to `close`, in one process. A failure of the host or the disk never raises."""

    def __init__(self, options: ServiceOptions, recorder: Recorder, sampler: CounterSampler) -> None:
        self.is_running = True
        self.directory = CounterDirectory()
        self.path: Path | None = None
        self.session: HostSession | None = None
        self._options, self._sampler = options, sampler
        self._wake = threading.Event()
        self.backlog = Backlog(recorder, options.capacity, self._wake.set)
        self._handlers = HandlerRunner(options.handlers)
        self._local = LocalStream(self._handlers, self._wake.set)
        self._outbox = SendQueue(self.backlog)
        self._messages = MessageQueue(self.backlog)
        self._connection = Connection()
        self._threads: dict[str, threading.Thread | None] = {}
        self._may_retry = options.file is None
        self._runs_without_host = False
        self._closing = False
        self._due = self._last_progress = 0.0
        self._totals_sent: dict[Attribute, int] = {}
        self._cause = ""

    @property
    def state(self) -> ConnectionState:
        if not self.is_running:
            return ConnectionState.UNINITIALISED
        session = self.session
        return session.state if session else ConnectionState.NOT_CONNECTED

    def start(self) -> None:
        """Does not wait for the host: spans are kept until it acknowledges."""
        self.backlog.switch(Mode.COUNT if self._options.timeline else Mode.OFF)
        self._connect()
        if self.session and not self._connection.host:
            self._take_commands(self.session)
        jobs = {"spans": self.backlog.run, "counters": self._sampler.run, "sender": self._run}
        self._threads = {name: start_thread(name, job) for name, job in jobs.items()}
        if not all(self._threads.values()):
            self.backlog.close()

    def send(self, items: Iterable[Sendable]) -> None:
        """Raises `EncodeError` for what the protocol cannot carry."""
        for packet in encode_packets(items, messages=1):
            self._messages.put(packet)

    def announce(self, directory: CounterDirectory) -> None:
        self.directory = directory
        if self._runs_without_host:
            self._select_all()
        self._wake.set()

    def close(self) -> None:
        """Waits for as long as the connection keeps taking what is left."""
        self.backlog.close()
        self._closing, self._last_progress = True, monotonic()
        self._wake.set()
        sender = self._threads.get("sender")
        if sender is threading.current_thread():
            return
        while sender and sender.is_alive() and monotonic() < self._last_progress + FILE_TIMEOUT:
            sender.join(PERIOD)
        self._handlers.close(0 if self._handlers.dropped else HANDLERS_TIMEOUT)
        made, written, dropped, *_ = self.backlog.stats
        if sender is None or sender.is_alive():
            self._cause = "the connection hung"
            self.backlog.count(spans_dropped=made - written - dropped)
        if made > written:
            cause = self._cause or self.backlog.cause
            log.warning("layerscope dropped %s of %s spans: %s", f"{made - written:,}", f"{made:,}", cause)

    def leave_to_parent(self) -> None:
        """Is called in a forked child, where the threads are gone and the locks may be held."""
        self._connection.close()

    def _run(self) -> None:
        try:
            while not self._closing:
                if not self._step():
                    self._wake.wait(PERIOD / 10 if self.state is ConnectionState.WAITING_FOR_ACK else PERIOD)
                    self._wake.clear()
            self._flush()
        finally:
            self.backlog.close()
            self._sampler.close()
            self.is_running = False
            self._disconnect()

    def _step(self) -> bool:
        """Connects, reads and writes once. Says whether there is more to do at once."""
        if self.session is None and self._may_retry and monotonic() >= self._due and not self._closing:
            self._connect()
        if self.session is None:
            self._drop_queues()
            return False
        try:
            self._fill_outbox(self.session)
            # Answers are not dropped, so a host that asks and does not read is no longer listened to.
            if len(self._outbox) < 4 * PACKETS_IN_A_WRITE:
                self._take_commands(self.session)
            if self._outbox.write(self._connection):
                if self.state is ConnectionState.ACTIVE:
                    self._last_progress = monotonic()
                return True
        except (OSError, DecodeError) as error:
            self._cause = f"the connection ended ({error})"
            self._end_stream()
        return bool(self._outbox)

    def _connect(self) -> None:
        options, self._due = self._options, monotonic() + RETRY_PERIOD
        host = file = run = None
        # The file comes first, so that a collector that wants the same name finds it locked.
        if options.file:
            try:
                file, run = open_capture(options.file, options.forked)
                self.path = Path(file.name)
            except OSError as error:
                self._cause = f"{options.file} cannot be written ({error.strerror})"
                log.warning("layerscope: %s", self._cause)
        if options.socket:
            try:
                host = connect_to_host(options.socket)
            except InputError as error:
                self._cause = str(error)
            except (OSError, AttributeError):  # the second where there are no Unix sockets
                if not options.file and not self.backlog.stats.spans_written:
                    self._cause = _NO_COLLECTOR
        if not (host or file) and (options.socket or options.file):
            return
        self._connection, self._runs_without_host = Connection(host, file), False
        self._local = LocalStream(self._handlers, self._wake.set)
        self._outbox = SendQueue(self.backlog, self._local.deliver if options.handlers else None)
        self._totals_sent = {}
        encoder = TimelineEncoder(self.backlog.structure, {Attribute.RUN: run} if run else {})
        self.session = HostSession(self._outbox, encoder, self._sampler, options.timeline, options.commands)
        self.session.send_metadata()
        self.backlog.switch(Mode.RECORD if options.timeline else Mode.OFF)

    def _take_commands(self, session: HostSession) -> None:
        session.announce(self.directory)
        try:
            if self._connection.host:
                self._listen_to_host(session)
            for _ in range(len(self._local.returned)):
                session.handle_command(self._local.returned.popleft())
            if not self._connection.host and not self._runs_without_host:
                self._runs_without_host, session.wants_timeline = True, self._options.timeline
                session.handle_command(Packet(Header.CONNECTION_ACKNOWLEDGED))
                self._select_all()
                if self.path and not (session.wants_timeline or session.encoder.has_begun):
                    self._outbox.add(session.encoder.begin())  # for the file's attributes
        finally:
            session.switch_timeline()
            self.backlog.switch(Mode.RECORD if session.wants_timeline else Mode.OFF)
        if self._local.is_closed:
            self._may_retry = False
            raise ConnectionAbortedError("a packet handler closed it")

    def _listen_to_host(self, session: HostSession) -> None:
        try:
            session.receive(self._connection.receive())
        except DecodeError:
            if not self._connection.file:
                raise
            self._connection.stop_waiting()  # the file goes on alone

    def _select_all(self) -> None:
        self._sampler.select(PeriodicSelection(self._options.period_us, tuple(self._sampler.by_uid)))

    def _fill_outbox(self, session: HostSession) -> None:
        is_due = monotonic() >= self._due and len(self._outbox) < PACKETS_IN_A_WRITE
        if is_due:
            self._due = monotonic() + RETRY_PERIOD
        if session.state is not ConnectionState.ACTIVE:
            if is_due and not self._outbox:
                session.send_metadata()
            return
        if len(self._outbox) < PACKETS_IN_A_WRITE:
            # In this order, no sample comes before the directory that lists its counter.
            messages = self._messages.take(PACKETS_IN_A_WRITE)
            session.announce(self.directory)
            self._outbox.add(messages)
        if not session.encoder.has_begun:
            self.backlog.discard(as_dropped=False)
        while len(self._outbox) < PACKETS_IN_A_WRITE and (batch := self.backlog.take()):
            self._outbox.add(session.encoder.encode(batch))
        if is_due and session.wants_timeline:
            self._send_totals(session)

    def _send_totals(self, session: HostSession, closed: bool = False) -> None:
        stats = self.backlog.stats
        totals = {
            Attribute.SPANS_DROPPED: stats.spans_dropped,
            Attribute.INFERENCES_DROPPED: stats.inferences_dropped,
            Attribute.MESSAGES_DROPPED: stats.messages_dropped,
        }
        # The close repeats them all, since the last change may have been dropped with the outbox.
        sent = {} if closed else self._totals_sent
        changed = {name: total for name, total in totals.items() if total != sent.get(name, 0)}
        self._totals_sent = totals
        if session.encoder.has_begun:
            self._outbox.add(
                session.encoder.stream_attributes({**changed, Attribute.CLOSED: 1} if closed else changed)
            )

    def _flush(self) -> None:
        started, sampler = monotonic(), self._threads["counters"]
        while True:
            is_finished, busy, now = self.backlog.finished, self._step(), monotonic()
            hosted = self.session if self._connection.host else None
            # A short program can end before the host has answered, or has chosen its counters.
            awaits_host = hosted is not None and hosted.awaits_host
            if not awaits_host:
                self._sampler.close()
            sampling = sampler and sampler.is_alive() and now < started + HOST_TIMEOUT
            has_work = busy or awaits_host or sampling or self.backlog or self._messages
            if is_finished and not has_work:
                break
            if hosted and (now > self._last_progress + HOST_TIMEOUT or now > started + LONGEST_CLOSE):
                if self._connection.file:
                    self._connection.stop_waiting()
                elif self.backlog.finished:
                    self._cause = "the collector stopped reading"
                    break
            if not busy:
                self._wake.wait(0.001)
                self._wake.clear()
        self._end_stream()

    def _end_stream(self) -> None:
        """Drops what is left, and sends the totals to a host that may still read them."""
        if self.session:
            self.backlog.switch(Mode.COUNT if self.session.wants_timeline else Mode.OFF)
            self._outbox.drop(keep_begun=True)
            self._drop_queues()
            self._send_totals(self.session, closed=True)
            with suppress(OSError):
                self._write_what_fits()
                if self._outbox:
                    self._connection.stop_waiting()
                    self._write_what_fits()
                # GatordMock reads twice a second, and gives up what it has not read when we hang up.
                deadline = monotonic() + READ_TIMEOUT
                while self._closing and self._connection.has_unread() and monotonic() < deadline:
                    sleep(0.002)
        self._disconnect()

    def _write_what_fits(self) -> None:
        while self._outbox.write(self._connection):
            pass

    def _drop_queues(self) -> None:
        self.backlog.discard(as_dropped=True)
        self._messages.drop()

    def _disconnect(self) -> None:
        had_session, self.session = self.session, None
        self._due = monotonic() + RETRY_PERIOD
        self._sampler.select(PeriodicSelection())
        self._outbox.drop(keep_begun=False)
        self._drop_queues()
        self._connection.close()
        if had_session:
            self._handlers.end(self._local)
