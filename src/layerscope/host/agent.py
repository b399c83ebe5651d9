"""The agent: the process that reads the sockets, on this machine or on a board.

One thread does all its work, and never blocks. As a thread of the collector it would have to wait for the
interpreter's lock, whatever its priority, and Arm NN drops what it cannot write at once.
"""

from __future__ import annotations

import json
import os
import select
import signal
import time
from contextlib import suppress
from math import inf

from layerscope.errors import LayerscopeError
from layerscope.host import link, preload
from layerscope.host.command import Command
from layerscope.host.link import Kind, Outbox
from layerscope.host.listener import Listener
from layerscope.host.plan import Plan
from layerscope.host.relay import Relay
from layerscope.host.signals import STOP_SIGNALS

# What the command leaves in the background may be a target, or a daemon that never ends.
_FIRST_TARGET_SECONDS, _NEXT_TARGET_SECONDS, _NOTICE_SECONDS = 30.0, 5.0, 1.0
# Linux suspends a real-time thread that never rests for 50 ms at a time, which is enough to lose packets.
_WORK_SECONDS, _REST_SECONDS = 0.0014, 0.0001
# The link is written in batches, so that the collector wakes seldom.
_BATCH_BYTES, _BATCH_SECONDS = 1 << 18, 0.02
# The same signal reaches us and, through the collector, us again.
_SAME_SIGNAL_SECONDS = 0.5
_PRELOAD_BY_HAND = "LD_PRELOAD=$(layerscope record --library-path)"


def main(link_in: int, link_out: int, remote: bool) -> None:
    os.write(link_out, link.GREETING)
    # Freeing a large block makes glibc keep freed memory, which saves a page fault for each packet.
    bytes(16 << 20)
    try:
        # Nothing follows the plan until we have answered, so the file's buffer takes no other message.
        with open(link_in, "rb", closefd=False) as file:
            plan = Plan.decode(link.read_message(file)[2])
        agent = Agent(plan, link_in, link_out, remote)
    except LayerscopeError as error:
        os.write(link_out, link.encode(Kind.FAILED, 0, json.dumps(str(error)).encode()))
    except EOFError:
        return
    else:
        agent.run()


class Agent:
    def __init__(self, plan: Plan, link_in: int, link_out: int, remote: bool) -> None:
        self._plan = plan
        self._remote = remote
        self._link_in = link_in
        self._inbox = bytearray()
        self._outbox = Outbox(link_out)
        self._poll = select.epoll()
        self._stopping = self._link_lost = False
        self._signalled = -inf
        self._rested = 0.0
        self._background_notice = self._background_deadline = inf
        self._heard = self._flushed = time.monotonic()
        self._signals = _catch_signals(remote)
        self._watched: dict[int, int] = {}
        for fd in (link_in, link_out):
            os.set_inheritable(fd, False)
        self._listener = Listener(plan, self._outbox, self._poll)
        self._command = Command(plan, piped=remote) if plan.command else None
        os.set_blocking(link_out, False)
        self._outbox.put(Kind.READY)
        self._relay = Relay(self._command.process, self._outbox) if self._command and remote else None
        for fd in (link_in, self._signals):
            self._poll.register(fd, select.EPOLLIN)

    def run(self) -> None:
        while True:
            now = time.monotonic()
            deadline = self._advance(now)
            if self._is_over(now) and not self._listener.clients:
                break
            self._serve(min(deadline, self._flush(now)) - now)
        self._listener.close()
        if self._relay:
            self._relay.drain()
            self._relay = None
        if self._plan.find_models and self._listener.has_had_targets:
            self._send_models()
        command = self._command
        stays = bool(self._remote and command and command.has_children)
        self._outbox.put(Kind.FINISHED, 0, [command and command.status, self._why_no_targets(), stays])
        self._outbox.flush()
        while self._outbox.size:
            self._serve(link.HEARTBEAT_SECONDS)
            self._advance(time.monotonic())
        if command and stays:
            command.wait_for_daemons()

    def _is_over(self, now: float) -> bool:
        command = self._command
        if command is None or (self._link_lost and not self._remote):
            return self._stopping
        if command.status is None:
            return False
        if not command.has_children:
            return True
        # It has left processes in the background. If we are stopping, they get signals up to SIGKILL.
        return command.deadline == inf if self._stopping else now >= self._background_deadline

    def _send_models(self) -> None:
        """A board's models go over the link, as long as they are small enough to wait for."""
        room = link.MODEL_BYTES_LIMIT
        for path in self._listener.models.paths.values():
            with suppress(OSError), open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size if self._remote else 0
                if size > room:
                    self._outbox.notify(f"{path} is too large to fetch. Copy it, and name it in `report`")
                    continue
                room -= size
                self._outbox.put(Kind.MODEL, 0, path)
                if self._remote:
                    self._outbox.put(Kind.MODEL_DATA, 0, file.read(size))

    def _why_no_targets(self) -> str | None:
        plan = self._plan
        if self._listener.has_had_targets or self._listener.has_explained:
            return None
        if not plan.preload:
            return "no program connected"
        if not plan.command:
            return f"no program connected. Start it after the recorder, with {_PRELOAD_BY_HAND}"
        return preload.obstacle(plan.command[0]) or (
            "the command ran no network that can be recorded, or the preloaded library had no effect: "
            "it needs LD_PRELOAD, and a shared Arm NN that was linked without -Bsymbolic"
        )

    def _advance(self, now: float) -> float:
        """Does what is due, and returns when to call again."""
        command, deadline = self._command, inf
        if self._outbox.broken or (self._remote and now > self._heard + link.SILENCE_SECONDS):
            self._lose_link(now)
        if command:
            if now >= command.deadline:
                command.end(command.next_signal, now)
            deadline = min(command.deadline, self._wait_for_background(command, now))
        elif self._listener.windows_have_closed:
            self._stopping = True
        if self._is_over(now) and (self._stopping or not self._listener.has_launched_targets()):
            self._listener.detach_all(now)
        return min(deadline, self._listener.advance(now))

    def _wait_for_background(self, command: Command, now: float) -> float:
        """Times the wait for processes that outlive the command, and returns when to call again."""
        if command.status is None or not command.has_children or self._stopping:
            return inf
        if self._background_deadline == inf:
            self._background_notice = now + _NOTICE_SECONDS
        if now >= self._background_notice:
            self._background_notice = inf
            text = "the command has ended. Waiting for the processes that it started; Ctrl-C stops"
            self._outbox.notify(text)
        if self._background_deadline == inf or self._listener.has_launched_targets():
            patience = _NEXT_TARGET_SECONDS if self._listener.has_had_targets else _FIRST_TARGET_SECONDS
            self._background_deadline = now + patience
        return min(due for due in (self._background_notice, self._background_deadline, inf) if due > now)

    def _flush(self, now: float) -> float:
        """Returns when the next batch is due."""
        outbox = self._outbox
        is_due = outbox.urgent or outbox.size >= _BATCH_BYTES or now >= self._flushed + _BATCH_SECONDS
        if is_due and not outbox.blocked:
            outbox.flush()
            self._flushed = time.monotonic()
        return self._flushed + _BATCH_SECONDS if outbox.size and not outbox.blocked else inf

    def _serve(self, timeout: float) -> None:
        self._update_watched_files()
        if self._listener.should_pause() or time.thread_time() > self._rested + _WORK_SECONDS:
            time.sleep(_REST_SECONDS)
            self._rested = time.thread_time()
        ready = [fd for fd, _ in self._poll.poll(min(max(timeout, 0), link.HEARTBEAT_SECONDS))]
        now = time.monotonic()
        for fd in ready:
            if fd == self._outbox.fd:
                self._outbox.flush()
            elif fd in self._watched and self._relay:
                self._relay.serve(fd)
            elif fd not in (self._signals, self._link_in):
                self._listener.serve(fd, now)
        # After the listener, which must see a process before it is reaped.
        if self._signals in ready or self._link_in in ready:
            self._take_signals(now)
        if self._link_in in ready:
            self._read_link(now)

    def _update_watched_files(self) -> None:
        wanted = {self._outbox.fd: select.EPOLLOUT} if self._outbox.blocked else {}
        if self._relay:
            wanted.update(dict.fromkeys(self._relay.readable(), select.EPOLLIN))
            wanted.update(dict.fromkeys(self._relay.writable(), select.EPOLLOUT))
        if wanted != self._watched:
            for fd in self._watched:
                with suppress(OSError):  # closing has unregistered it
                    self._poll.unregister(fd)
            for fd, events in wanted.items():
                self._poll.register(fd, events)
            self._watched = wanted

    def _take_signals(self, now: float) -> None:
        with suppress(BlockingIOError):
            for number in os.read(self._signals, 4096):
                if number in STOP_SIGNALS:
                    # Here we share the command's process group, so it has had the signal too.
                    self._stop(number, now, forward=self._remote)
                    self._signalled = now
                elif self._command:
                    self._command.reap()

    def _read_link(self, now: float) -> None:
        try:
            data = os.read(self._link_in, 1 << 17)
        except OSError:
            data = b""
        self._heard = now
        self._inbox += data
        if not data:
            self._lose_link(now)
        for kind, number, payload in link.take_messages(self._inbox):
            if kind == Kind.STOP:
                self._stop(json.loads(payload), now, forward=now > self._signalled + _SAME_SIGNAL_SECONDS)
            elif kind == Kind.STDIN and self._relay:
                self._relay.give_input(payload)
            elif kind == Kind.SEND and (target := self._listener.targets.get(number)):
                target.send(payload)
            elif kind == Kind.DETACH and (target := self._listener.targets.get(number)):
                target.detach(now)

    def _stop(self, number: int, now: float, forward: bool) -> None:
        self._stopping = True
        if self._command and forward:
            self._command.end(number, now)

    def _lose_link(self, now: float) -> None:
        """A local command goes on unprofiled. A remote one has lost its terminal, and must not be left."""
        if not self._link_lost:
            self._link_lost = True
            self._poll.unregister(self._link_in)
            self._outbox.abandon()
            self._stop(signal.SIGTERM, now, forward=self._remote)


def _catch_signals(remote: bool) -> int:
    """Returns a descriptor that gives the number of each signal."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (*STOP_SIGNALS, signal.SIGCHLD):
        # What nohup ignores stays ignored, for the command too.
        if remote or number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    return reader
