"""The socket that targets connect to. It decides who is recorded, and serves each client in turn."""

from __future__ import annotations

import errno
import itertools
import os
import select
import socket
from contextlib import suppress
from math import inf
from subprocess import DEVNULL, Popen

from layerscope.errors import LayerscopeError
from layerscope.host import notes, processes
from layerscope.host.client import Client
from layerscope.host.link import Outbox
from layerscope.host.model_search import ModelSearch
from layerscope.host.plan import Plan
from layerscope.wire.address import socket_address

TARGET_LIMIT = 512
# Refused and silent clients. Past this the oldest are closed, so that they cannot use up our descriptors.
_UNKNOWN_CLIENT_LIMIT = 256
_WARNING_LIMIT = 10
_LARGE_READ, _START_UP_BYTES = 1 << 17, 1 << 20


class Listener:
    def __init__(self, plan: Plan, outbox: Outbox, poll: select.epoll) -> None:
        self.clients: dict[int, Client] = {}
        self.windows_have_closed = False
        self.has_had_targets = False
        self.has_explained = False  # a process was refused, or the library has been heard from
        self.models = ModelSearch()
        self._plan = plan
        self._outbox = outbox
        self._poll = poll
        self._numbers = itertools.count(1)
        self._warnings: set[str] = set()
        self._preloaded: set[int] = set()
        self._kept_open: list[socket.socket] = []
        self._received = self._largest_read = 0
        self._socket = listen(plan.socket)
        poll.register(self._socket, select.EPOLLIN)
        self._notes = notes.NoteSocket()
        if plan.preload:
            # If the name is taken or too long, the library gets no answer and switches nothing on.
            with suppress(OSError, LayerscopeError):
                self._notes.listen(plan.socket)
                poll.register(self._notes.socket, select.EPOLLIN)

    @property
    def targets(self) -> dict[int, Client]:
        """The clients that have proved to be targets, by their numbers."""
        return {client.number: client for client in self.clients.values() if client.number}

    def serve(self, fd: int, now: float) -> None:
        if fd in self.clients:
            size = self.clients[fd].read(now)
            self._received += size
            self._largest_read = max(self._largest_read, size)
        elif fd == self._socket.fileno():
            self._accept(now)
        else:
            self.read_notes()

    def advance(self, now: float) -> float:
        """Gives each client that is due its turn, and returns when the next one is."""
        for fd, client in [(fd, client) for fd, client in self.clients.items() if client.due <= now]:
            client.advance(now, len(self.clients))
            self.has_had_targets = self.has_had_targets or bool(client.number)
            if client.window_has_closed and not self._plan.command:
                self.windows_have_closed = all(target.window_has_closed for target in self.targets.values())
            if client.closed:
                self._poll.unregister(fd)
                self._let_go(client)
                del self.clients[fd]
        return min((client.due for client in self.clients.values()), default=inf)

    def read_notes(self) -> None:
        for note in self._notes.receive():
            # Only the sender of READY waits for us. Of one that has ended, we know only the user.
            was_ours = note.uid == os.geteuid() and not os.path.exists(f"/proc/{note.pid}")
            refusal = self._refusal(note.uid, was_ours or processes.is_descendant(note.pid))
            if note.word == notes.READY:
                if self._socket.fileno() < 0:
                    refusal = "the recording is ending"
                self._answer(note, refusal)
            elif note.word == notes.MODEL and not refusal:
                self.models.add(note.pid, [note.detail])
            elif note.word in notes.EXPLANATIONS and (note.pid in self._preloaded or not refusal):
                self._warn(f"process {note.pid} {notes.EXPLANATIONS[note.word]}")
            for client in self.clients.values():
                if note.word == notes.LOST and client.pid == note.pid:
                    client.dropped_in_target = True

    def should_pause(self) -> bool:
        """Says whether to let packets gather, since waking for each one costs more than reading it."""
        largest, self._largest_read = self._largest_read, 0
        return 0 < largest < _LARGE_READ and self._received > _START_UP_BYTES

    def has_launched_targets(self) -> bool:
        return any(target.launched for target in self.targets.values())

    def detach_all(self, now: float) -> None:
        for client in self.clients.values():
            client.detach(now)
        # A client that connects again and again must not keep the recording open.
        self._socket.close()

    def close(self) -> None:
        self._socket.close()
        self.read_notes()
        self._notes.socket.close()
        for connection in self._kept_open:
            _hold_until_closed(connection)

    def _let_go(self, client: Client) -> None:
        if client.must_stay_open and len(self._kept_open) < TARGET_LIMIT:
            self._kept_open.append(client.socket)
        else:
            client.socket.close()

    def _answer(self, note: notes.Note, refusal: str | None) -> None:
        answer = notes.RECORD_TIMELINE if self._plan.starts_timeline else notes.RECORD_COUNTERS
        if refusal:
            self._notes.answer(note, notes.DO_NOT_RECORD)
            self._warn(f"process {note.pid} is not recorded: {refusal}")
        elif self._notes.answer(note, answer):
            self._preloaded.add(note.pid)
            self.has_explained = True
        else:
            self._warn(f"process {note.pid} is not recorded: the recorder did not answer in time")

    def _accept(self, now: float) -> None:
        for _ in range(_UNKNOWN_CLIENT_LIMIT // 4):
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            connection.setblocking(False)
            client = Client(connection, self._plan, self._outbox, self._numbers, self.models, self._warn)
            client.conversation.is_preloaded = client.pid in self._preloaded
            refusal = self._refusal(client.uid, client.launched)
            if refusal:
                client.ignore(refusal)
            self.clients[connection.fileno()] = client
            self._poll.register(connection, select.EPOLLIN)
            self.serve(connection.fileno(), now)
            unknown = [other for other in self.clients.values() if not (other.number or other.closed)]
            for oldest in unknown[:-_UNKNOWN_CLIENT_LIMIT]:
                oldest.close()

    def _refusal(self, uid: int, launched: bool) -> str | None:
        accept = self._plan.accept or ("command" if self._plan.command else "user")
        if not launched and accept != "anyone":
            if uid != os.geteuid():
                return f"it belongs to user {uid}; --accept anyone lets it in"
            if accept == "command":
                return "the command did not start it; --accept user lets it in"
        if len(self.targets) >= TARGET_LIMIT:
            return f"the limit is {TARGET_LIMIT} targets at once"
        return None

    def _warn(self, text: str) -> None:
        self.has_explained = True
        if text in self._warnings or len(self._warnings) == _WARNING_LIMIT:
            return
        self._warnings.add(text)
        if len(self._warnings) == _WARNING_LIMIT:
            text += " (further processes are not named)"
        self._outbox.notify(text)


def _hold_until_closed(connection: socket.socket) -> None:
    """Leaves the connection to a process that discards what comes, and ends when the other side does."""
    connection.setblocking(True)
    with suppress(OSError), open(connection.detach(), "rb") as file:
        Popen(["cat"], stdin=file, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True)


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        listener.bind(socket_address(name))
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise LayerscopeError(
                f"the socket {name} is taken, by gatord or another recorder; `ss -xlp` shows the process"
            ) from None
        raise LayerscopeError(f"cannot listen on the socket {name}: {error.strerror}") from None
    listener.listen(TARGET_LIMIT)
    listener.setblocking(False)
    return listener
