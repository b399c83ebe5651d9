"""The socket that targets connect to, who is let in, and whose turn it is."""

from __future__ import annotations

import errno
import itertools
import os
import select
import socket
from math import inf

from layerscope.errors import LayerscopeError
from layerscope.host.client import Client
from layerscope.host.link import Kind, Outbox
from layerscope.host.plan import Plan
from layerscope.host.scheduling import Stirrer
from layerscope.wire.address import socket_address

TARGET_LIMIT = 512
# Refused and silent clients. Past this the oldest are closed, so that they cannot use up our descriptors.
_STRANGER_LIMIT = 256
_COMPLAINT_LIMIT = 10
_LARGE_READ, _START_UP_BYTES = 1 << 17, 1 << 20


class Listener:
    def __init__(self, plan: Plan, outbox: Outbox, poll: select.epoll) -> None:
        self.clients: dict[int, Client] = {}
        self.windows_have_closed = False
        self.stirrer = Stirrer()
        self._plan = plan
        self._outbox = outbox
        self._poll = poll
        self._numbers = itertools.count(1)
        self._complaints = self._received = self._largest_read = 0
        self._deadlines: dict[int, float] = {}
        self._socket = listen(plan.socket)
        poll.register(self._socket, select.EPOLLIN)

    def serve(self, fd: int, now: float) -> None:
        if fd in self.clients:
            size = self.clients[fd].read(now)
            self._received += size
            self._largest_read = max(self._largest_read, size)
            self._deadlines[fd] = now
        elif fd == self._socket.fileno():
            self._accept(now)

    def advance(self, now: float) -> float:
        """Gives each client that is due its turn, and returns when the next one is."""
        for fd in [fd for fd, deadline in self._deadlines.items() if deadline <= now]:
            client = self.clients[fd]
            self._deadlines[fd] = client.advance(now)
            if client.switched and self._plan.priority:
                self.stirrer.begin(now)
                client.switched = False
            if client.complaint:
                self._complain(client.complaint)
                client.complaint = None
            if client.window_has_closed and not self._plan.command:
                targets = (other for other in self.clients.values() if other.number)
                self.windows_have_closed = all(target.window_has_closed for target in targets)
            if client.closed:
                self._poll.unregister(fd)
                client.socket.close()
                del self.clients[fd]
            if client.closed or self._deadlines[fd] == inf:
                del self._deadlines[fd]
        return min(self._deadlines.values(), default=inf)

    def should_rest(self) -> bool:
        """Waking for each packet costs both sides more than the packet. Only start-up needs haste."""
        largest, self._largest_read = self._largest_read, 0
        return 0 < largest < _LARGE_READ and self._received > _START_UP_BYTES

    def has_launched_targets(self) -> bool:
        return any(client.launched and client.number for client in self.clients.values())

    def send(self, number: int, packet: bytes, now: float) -> None:
        for fd, client in self.clients.items():
            if client.number == number:
                client.send([packet])
                self._deadlines[fd] = now

    def detach_target(self, number: int, now: float) -> None:
        self._detach([fd for fd, client in self.clients.items() if client.number == number], now)

    def detach(self, now: float, keep_launched: bool) -> None:
        if keep_launched and self.has_launched_targets():
            return
        self._detach(list(self.clients), now)
        # Or a client that keeps coming back would keep us here.
        self.close()

    def close(self) -> None:
        self._socket.close()

    def _detach(self, fds: list[int], now: float) -> None:
        for fd in fds:
            self.clients[fd].detach(now)
            self._deadlines[fd] = now

    def _accept(self, now: float) -> None:
        for _ in range(_STRANGER_LIMIT // 4):
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            connection.setblocking(False)
            client = Client(connection, self._plan, self._outbox, self._numbers)
            refusal = self._refusal(client)
            if refusal:
                client.ignore(refusal)
            self.clients[connection.fileno()] = client
            self._poll.register(connection, select.EPOLLIN)
            self.serve(connection.fileno(), now)
            strangers = [fd for fd, other in self.clients.items() if not (other.number or other.closed)]
            for fd in strangers[:-_STRANGER_LIMIT]:
                self.clients[fd].close()
                self._deadlines[fd] = now

    def _refusal(self, client: Client) -> str | None:
        accept = self._plan.accept or ("command" if self._plan.command else "user")
        if not client.launched and accept != "anyone":
            if client.uid != os.geteuid():
                return f"it belongs to user {client.uid}; --accept anyone lets it in"
            if accept == "command":
                return "the command did not start it; --accept user lets it in"
        if sum(bool(other.number) for other in self.clients.values()) >= TARGET_LIMIT:
            return f"the limit is {TARGET_LIMIT} targets at once"
        return None

    def _complain(self, text: str) -> None:
        self._complaints += 1
        if self._complaints <= _COMPLAINT_LIMIT:
            last = self._complaints == _COMPLAINT_LIMIT
            self._outbox.put(Kind.NOTICE, 0, text + " (further ones are not named)" * last)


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
