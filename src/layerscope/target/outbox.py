"""Encoded packets on their way out, and the count of what became of them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from layerscope.target.backlog import Backlog
from layerscope.target.connections import Connection
from layerscope.target.template import Parcel

PACKETS_IN_A_WRITE = 1024  # the system's limit
MESSAGE_BYTES = 16 << 20
_MESSAGE_OVERHEAD = 128


class MessageQueue:
    """Counter samples and users' own packets, which any thread can add."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._parcels: deque[Parcel] = deque()
        self._size = 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._parcels)

    def put(self, parcel: Parcel) -> None:
        with self._lock:
            if self._size < MESSAGE_BYTES:
                self._size += len(parcel.data) + _MESSAGE_OVERHEAD
                self._parcels.append(parcel)
                return
        self._backlog.count(messages_dropped=1)

    def take(self, most: int) -> list[Parcel]:
        with self._lock:
            taken = [self._parcels.popleft() for _ in range(min(most, len(self._parcels)))]
            self._size -= sum(len(parcel.data) + _MESSAGE_OVERHEAD for parcel in taken)
        return taken

    def drop(self) -> None:
        self._backlog.count(messages_dropped=len(self.take(len(self))))


class Outbox:
    def __init__(self, backlog: Backlog, on_sent: Callable[[bytes], None] | None) -> None:
        self._backlog = backlog
        self._on_sent = on_sent
        self._parcels: deque[Parcel] = deque()
        self._begun = 0  # the bytes of the first packet that have gone

    def __len__(self) -> int:
        return len(self._parcels)

    def add(self, parcels: Iterable[Parcel]) -> None:
        self._parcels.extend(parcels)

    def write(self, connection: Connection) -> bool:
        """Writes once, and says whether any byte went."""
        packets = [parcel.data for parcel in islice(self._parcels, PACKETS_IN_A_WRITE)]
        if not packets:
            return False
        packets[0] = packets[0][self._begun :]
        taken = connection.send(packets)
        self._begun += taken
        spans = 0
        while self._parcels and self._begun >= len(self._parcels[0].data):
            parcel = self._parcels.popleft()
            self._begun -= len(parcel.data)
            spans += parcel.spans
            if self._on_sent:
                self._on_sent(parcel.data)
        self._backlog.count(spans_written=spans)
        return taken > 0

    def drop(self, keep_begun: bool) -> None:
        """A stream that goes on needs the rest of a packet that has partly gone."""
        while len(self._parcels) > (keep_begun and self._begun > 0):
            _, spans, inferences, messages = self._parcels.pop()
            self._backlog.count(spans_dropped=spans, inferences_dropped=inferences, messages_dropped=messages)
        if not self._parcels:
            self._begun = 0
