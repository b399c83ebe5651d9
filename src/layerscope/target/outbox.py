"""Encoded packets on their way out, and the counts of those that were sent or dropped."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from layerscope.target.backlog import Backlog
from layerscope.target.connections import Connection
from layerscope.target.template import OutgoingPacket

PACKETS_IN_A_WRITE = 1024  # the system's limit
MESSAGE_BYTES = 16 << 20
_MESSAGE_OVERHEAD = 128


class MessageQueue:
    """Counter samples and users' own packets, which any thread can add."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._packets: deque[OutgoingPacket] = deque()
        self._size = 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._packets)

    def put(self, packet: OutgoingPacket) -> None:
        with self._lock:
            if self._size < MESSAGE_BYTES:
                self._size += len(packet.data) + _MESSAGE_OVERHEAD
                self._packets.append(packet)
                return
        self._backlog.count(messages_dropped=1)

    def take(self, most: int) -> list[OutgoingPacket]:
        with self._lock:
            taken = [self._packets.popleft() for _ in range(min(most, len(self._packets)))]
            self._size -= sum(len(packet.data) + _MESSAGE_OVERHEAD for packet in taken)
        return taken

    def drop(self) -> None:
        self._backlog.count(messages_dropped=len(self.take(len(self))))


class SendQueue:
    """The packets of one stream."""

    def __init__(self, backlog: Backlog, on_sent: Callable[[bytes], None] | None = None) -> None:
        self._backlog = backlog
        self._on_sent = on_sent
        self._packets: deque[OutgoingPacket] = deque()
        self._begun = 0  # the bytes of the first packet that have been sent

    def __len__(self) -> int:
        return len(self._packets)

    def add(self, packets: Iterable[OutgoingPacket]) -> None:
        self._packets.extend(packets)

    def write(self, connection: Connection) -> bool:
        """Writes once, and says whether any byte was taken."""
        packets = [packet.data for packet in islice(self._packets, PACKETS_IN_A_WRITE)]
        if not packets:
            return False
        packets[0] = packets[0][self._begun :]
        taken = connection.send(packets)
        self._begun += taken
        spans = 0
        while self._packets and self._begun >= len(self._packets[0].data):
            packet = self._packets.popleft()
            self._begun -= len(packet.data)
            spans += packet.spans
            if self._on_sent:
                self._on_sent(packet.data)
        self._backlog.count(spans_written=spans)
        return taken > 0

    def drop(self, keep_begun: bool) -> None:
        """Drops the waiting packets. A stream that goes on must keep the rest of one that is partly sent."""
        kept = 1 if keep_begun and self._begun else 0
        while len(self._packets) > kept:
            _, spans, inferences, messages = self._packets.pop()
            self._backlog.count(spans_dropped=spans, inferences_dropped=inferences, messages_dropped=messages)
