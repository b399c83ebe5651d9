"""Calls packet handlers on a thread of their own, so that a slow one does not delay the sender."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable

from layerscope.target.threads import log, start_thread
from layerscope.wire.handlers import HandlerConnection, HandlerGroup, PacketHandler
from layerscope.wire.packets import Packet

BACKLOG_LIMIT = 64 << 20
# What a queued packet takes beyond its body, so that empty packets fill the backlog too.
_PACKET_OVERHEAD = 256


class HandlerRunner(HandlerGroup):
    """Calls handlers on one thread of their own, in the order of submission, for any number of connections.

    At most `limit` bytes wait for them. The thread does not survive `fork`: a child needs a new runner.
    """

    def __init__(self, handlers: Iterable[PacketHandler], limit: int = BACKLOG_LIMIT) -> None:
        super().__init__(handlers)
        self.dropped = 0
        self._limit = limit
        self._backlog: deque[tuple[Packet | None, HandlerConnection, int]] = deque()
        self._size = 0
        self._closing = False
        self._changed = threading.Condition()
        self._thread = start_thread("handlers", self._run) if self._handlers else None

    def submit(self, packet: Packet, connection: HandlerConnection, timeout: float | None = None) -> bool:
        """Queues a packet, waiting up to `timeout` seconds for room. Returns False if it was dropped."""
        if not self.accepts(packet):
            return True
        size = len(packet.body) + _PACKET_OVERHEAD
        with self._changed:
            has_room = self._changed.wait_for(lambda: self._closing or self._size < self._limit, timeout)
            if has_room and not self._closing:
                self._enqueue(packet, connection, size)
                return True
            self.dropped += 1
            is_first = self.dropped == 1
        if is_first:
            cause = "are closed" if has_room else "are too slow"
            log.warning("Some packets do not reach the packet handlers, because the handlers %s.", cause)
        return False

    def end(self, connection: HandlerConnection) -> None:
        """Tells the handlers, after the packets that wait, that this connection has closed. Never blocks."""
        with self._changed:
            if self._handlers and not self._closing:
                self._enqueue(None, connection, 0)

    def close(self, timeout: float | None = None) -> bool:
        """Waits until the handlers have had every queued packet, and says whether they have."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(timeout)
        return not (self._thread and self._thread.is_alive())

    def __enter__(self) -> HandlerRunner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _enqueue(self, packet: Packet | None, connection: HandlerConnection, size: int) -> None:
        self._backlog.append((packet, connection, size))
        self._size += size
        self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._closing)
                if not self._backlog:
                    return
                packet, connection, size = self._backlog.popleft()
                self._size -= size
                self._changed.notify_all()
            self.deliver(packet, connection)
