"""The collector: starts the agent, and writes what it sends into capture files."""

from __future__ import annotations

import json
import logging
import os
import queue
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Callable, Iterable

from layerscope.errors import LayerscopeError
from layerscope.host import launch, link
from layerscope.host.captures import Capture, CaptureFiles
from layerscope.host.feed import Echo, Feed
from layerscope.host.link import Kind
from layerscope.host.outcome import HOW_TO_SWITCH_ON, Recording
from layerscope.host.plan import Plan
from layerscope.host.remote import Remote
from layerscope.wire.handlers import CommandRegistry, HandlerGroup, PacketHandler

_log = logging.getLogger("layerscope")
_SIGNALS_BEFORE_ABORT = 3
_OUTPUTS: dict[int, int] = {Kind.STDOUT: 1, Kind.STDERR: 2}


class Collector:
    """Records targets into `output`, or for the handlers alone if that is None.

    It listens from `start`, or inside a `with` block. `notify` gets each message for the user, on a thread of
    the collector. `log` is an open file for the command's output; the command then has no input.
    """

    def __init__(
        self,
        output: str | os.PathLike[str] | None = None,
        plan: Plan | None = None,
        *,
        overwrite: bool = False,
        remote: Remote | None = None,
        handlers: Iterable[PacketHandler] = (),
        commands: CommandRegistry | None = None,
        echo: Echo | None = None,
        notify: Callable[[str], object] = _log.warning,
        log: IO[Any] | None = None,
    ) -> None:
        self.plan = plan or Plan()
        self.plan.check()
        self.remote = remote
        self._has_begun = False  # from when the command may be running
        self._signals_received = 0
        self.output = output
        self._overwrite = overwrite
        self._notify = notify
        self._log = log
        self._files: CaptureFiles | None = None
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._stdin_wanted = threading.Semaphore(0)
        self._link_ended = False
        self._finished = threading.Event()
        handlers = list(handlers)
        group = HandlerGroup(handlers, commands)
        self._feed = Feed(group, echo, self._send) if handlers or commands or echo else None
        self._recording = Recording(self.plan.starts_timeline, group.failures)
        self.captures = self._recording.captures  # grows as targets connect

    def __enter__(self) -> Collector:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self.wait()

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    def start(self) -> Collector:
        """Returns once the socket listens and the command runs."""
        if self.output is not None:
            self._files = CaptureFiles(Path(self.output), self._overwrite)
        try:
            self._agent = launch.start_remote(self.remote) if self.remote else launch.start_local(self._log)
            self._send_plan()
        except BaseException:
            self._close()
            raise
        if self._feed:
            self._feed.start()
        for job in (self._receive, self._transmit, self._forward_stdin):
            threading.Thread(target=job, name=f"layerscope{job.__name__}", daemon=True).start()
        return self

    def stop(self, signal_number: int = signal.SIGINT) -> None:
        """Ends the command, or without one the recording. Does not wait, and is safe in a signal handler."""
        self._send(Kind.STOP, 0, b"%d" % signal_number)

    def wait(self, timeout: float | None = None) -> Recording:
        """Returns when the files are complete and the handlers have had every packet."""
        if not self._finished.wait(timeout):
            raise TimeoutError("the recording goes on")
        return self._recording

    def stop_on_signal(self, number: int) -> None:
        """For `on_stop_signals`. The third signal gives up what a board or the handlers still hold."""
        if not self._has_begun:
            raise KeyboardInterrupt
        self.stop(number)
        self._signals_received += 1
        if self._signals_received < _SIGNALS_BEFORE_ABORT:
            return
        if self.remote:
            self._agent.process.kill()
        if self._link_ended and self._feed:
            self._feed.skip_the_rest()

    def _send_plan(self) -> None:
        agent, where = self._agent, f" on {self.remote.destination}" if self.remote else ""
        try:
            link.wait_for_greeting(agent.reader)
            self._has_begun = True
            self._write(link.encode(Kind.PLAN, 0, self.plan.encode()))
            kind, _, payload = link.read_message(agent.reader)
        except EOFError:
            cause = self._why_the_agent_ended()
            raise LayerscopeError(f"could not start recording{where}: {cause}") from None
        except BaseException:
            agent.process.kill()
            raise
        if kind == Kind.FAILED:
            raise LayerscopeError(json.loads(payload) + (f" ({where.strip()})" if where else ""))

    def _why_the_agent_ended(self) -> str:
        status = self._agent.process.wait()
        if self.remote:
            return self.remote.explain_failure(status)
        return f"the reading process ended with status {status}"

    def _write(self, data: bytes) -> None:
        # The reading side reports a link that has gone.
        with suppress(OSError, ValueError):
            self._agent.writer.write(data)
            self._agent.writer.flush()

    def _send(self, kind: Kind, number: int, payload: bytes) -> None:
        if not self._link_ended:
            self._messages.put(link.encode(kind, number, payload))

    def _transmit(self) -> None:
        while True:
            try:
                message = self._messages.get(timeout=link.HEARTBEAT_SECONDS)
            except queue.Empty:
                message = link.encode(Kind.HEARTBEAT)
            if message is None:
                return
            self._write(message)

    def _forward_stdin(self) -> None:
        """Sends a piece of our input each time that a board asks for one. An empty piece is the end."""
        while self._stdin_wanted.acquire() and not self._link_ended:
            try:
                data = b"" if self._log else os.read(0, 1 << 16)
            except OSError:
                data = b""
            self._send(Kind.STDIN, 0, data)

    def _receive(self) -> None:
        try:
            while self._handle_message(*link.read_message(self._agent.reader)):
                pass
        except EOFError:
            self._recording.error = f"recording ended early: {self._why_the_agent_ended()}"
        except Exception as error:
            self._recording.error = f"recording ended early: {error}"
        finally:
            self._close()

    def _handle_message(self, kind: int, number: int, payload: bytes) -> bool:
        if kind == Kind.OPENED:
            self._open(Capture(number, *json.loads(payload)))
        elif kind in (Kind.DATA, Kind.SENT, Kind.CLOSED):
            self._store(Kind(kind), self.captures[number - 1], payload)
        elif kind == Kind.SYSTEM:
            self.captures[number - 1].write_system_counters(payload)
        elif kind == Kind.MODEL:
            # A board's path is never opened here, even if the link breaks before the content has come.
            self._recording.models.append((json.loads(payload), b"" if self.remote else None))
        elif kind == Kind.MODEL_DATA:
            self._recording.models[-1] = self._recording.models[-1][0], payload
        elif kind == Kind.NOTICE:
            self._notify(json.loads(payload))
        elif kind in _OUTPUTS:
            fd = self._log.fileno() if self._log else _OUTPUTS[kind]
            with suppress(OSError), open(fd, "wb", closefd=False) as file:
                file.write(payload)
        elif kind == Kind.WANT_STDIN:
            self._stdin_wanted.release()
        elif kind == Kind.FINISHED:
            self._recording.status, why_no_targets, agent_stays = json.loads(payload)
            if agent_stays:
                self._agent.process.kill()  # only ssh, which would wait for it
            if why_no_targets:
                self._recording.remarks += [why_no_targets, *HOW_TO_SWITCH_ON]
        return kind != Kind.FINISHED

    def _open(self, capture: Capture) -> None:
        try:
            if self._files:
                self._files.open(capture)
        except OSError as error:
            self._stop_writing(capture, error)
        self.captures.append(capture)
        if self._feed:
            self._feed.open(capture)

    def _store(self, kind: Kind, capture: Capture, payload: bytes) -> None:
        try:
            if kind == Kind.DATA:
                capture.write(payload)
            elif kind == Kind.CLOSED:
                vars(capture).update(json.loads(payload), closed=True)
                capture.close_file()
        except OSError as error:
            self._stop_writing(capture, error)
        try:
            if self._feed:
                self._feed.put(kind, capture.number, payload)
        except OSError as error:
            self._notify(f"the packet handlers get no more packets: {error.strerror}")

    def _stop_writing(self, capture: Capture, error: OSError) -> None:
        capture.error = f"cannot write {capture.path or 'a capture'}: {error.strerror}"
        with suppress(OSError):
            capture.close_file()
        self._send(Kind.DETACH, capture.number, b"")
        self._notify(f"{capture.error}. It keeps {capture.size:,} bytes, and the program goes on unprofiled")

    def _close(self) -> None:
        self._link_ended = True
        self._messages.put(None)
        self._stdin_wanted.release()
        for capture in self.captures:
            with suppress(OSError):
                capture.close_file()
        if self._files:
            self._recording.remarks += self._files.close(self.captures)
        if hasattr(self, "_agent"):
            for end in (self._agent.reader, self._agent.writer):
                with suppress(OSError):
                    end.close()
            self._agent.process.wait()
        if self._feed:
            self._feed.close()
        self._finished.set()
