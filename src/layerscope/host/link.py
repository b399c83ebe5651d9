"""Messages between the collector and its agent, over a pair of pipes or over ssh."""

from __future__ import annotations

import json
import os
import struct
from collections import Counter, deque
from enum import IntEnum
from itertools import islice
from typing import IO, Any, Iterator

from layerscope.errors import LayerscopeError

# A login script can print before our code starts on a board. A link begins after this line.
GREETING = b"\0layerscope\n"
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 60.0
_HEAD = struct.Struct("<BII")  # kind, stream, length
MODEL_BYTES_LIMIT = 64 << 20
_LENGTH_LIMIT = 2 * MODEL_BYTES_LIMIT
_BANNER_LIMIT = 1 << 20
_BUFFERS_PER_WRITE = 512


class Kind(IntEnum):
    """The stream is a target's number, or 0. The payload is JSON where no other is named."""

    # From the agent.
    READY = 1
    FAILED = 2
    NOTICE = 3
    OPENED = 4
    DATA = 5  # the target's bytes
    SENT = 6  # packets that the target was sent
    CLOSED = 7
    STDOUT = 8  # bytes
    STDERR = 9  # bytes
    WANT_STDIN = 10
    FINISHED = 11
    SYSTEM = 12  # packets of the system's counters
    MODEL = 13  # the path of a model that a target named or opened
    MODEL_DATA = 14  # from a board: the bytes of the model that was named last
    # From the collector.
    PLAN = 20
    SEND = 21  # a packet for the target
    DETACH = 22
    STOP = 23
    STDIN = 24  # bytes; none is the end
    HEARTBEAT = 25


# These wait for the next batch. All others are written at once.
_BATCHED = {Kind.OPENED, Kind.DATA, Kind.SENT, Kind.SYSTEM}


def encode(kind: Kind, stream: int = 0, data: bytes = b"") -> bytes:
    return _HEAD.pack(kind, stream, len(data)) + data


def wait_for_greeting(file: IO[bytes]) -> None:
    """Skips what a login script prints. Raises `EOFError` if the link ends first."""
    lines = iter(lambda: file.readline(_BANNER_LIMIT), b"")
    if not any(line.endswith(GREETING) for line in lines):
        raise EOFError


def _decode_head(data: bytes | bytearray) -> tuple[int, int, int]:
    kind, stream, length = _HEAD.unpack_from(data)
    if not Kind.READY <= kind <= Kind.HEARTBEAT or length > _LENGTH_LIMIT:
        raise LayerscopeError("something other than the agent wrote to its link")
    return kind, stream, length


def read_message(file: IO[bytes]) -> tuple[int, int, bytes]:
    """Waits for a whole message. Raises `EOFError` if the link ends first."""
    head = file.read(_HEAD.size)
    if len(head) == _HEAD.size:
        kind, stream, length = _decode_head(head)
        payload = file.read(length)
        if len(payload) == length:
            return kind, stream, payload
    raise EOFError


def take_messages(buffer: bytearray) -> Iterator[tuple[int, int, bytes]]:
    """Takes the whole messages off the front of `buffer`."""
    while len(buffer) >= _HEAD.size:
        kind, stream, length = _decode_head(buffer)
        end = _HEAD.size + length
        if len(buffer) < end:
            return
        payload = bytes(buffer[_HEAD.size : end])
        del buffer[:end]
        yield kind, stream, payload


class Outbox:
    """Messages that wait for a non-blocking descriptor. `held` has the bytes that wait for each stream."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.size = 0
        self.held: Counter[int] = Counter()
        self.urgent = self.blocked = self.broken = False
        self._buffers: deque[tuple[int, bytes | memoryview]] = deque()

    def put(self, kind: Kind, stream: int = 0, payload: Any = b"") -> None:
        """Queues a message. Bytes are not copied, and any other payload becomes JSON."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.urgent = self.urgent or kind not in _BATCHED
        self._append(stream, _HEAD.pack(kind, stream, len(data)))
        self._append(stream, data)

    def notify(self, text: str) -> None:
        """Queues a message for the user."""
        self.put(Kind.NOTICE, 0, text)

    def flush(self) -> None:
        """Writes what fits."""
        self.urgent, self.blocked = False, True
        while self._buffers:
            try:
                written = os.writev(self.fd, [data for _, data in islice(self._buffers, _BUFFERS_PER_WRITE)])
            except BlockingIOError:
                return
            except OSError:
                self.abandon()
                return
            self.size -= written
            while written:
                stream, data = self._buffers.popleft()
                taken = min(written, len(data))
                written -= taken
                self.held[stream] -= taken
                if not self.held[stream]:
                    del self.held[stream]
                if taken < len(data):
                    self._buffers.appendleft((stream, memoryview(data)[taken:]))
                    return
        self.blocked = False

    def abandon(self) -> None:
        self.size, self.blocked, self.broken = 0, False, True
        self.held.clear()
        self._buffers.clear()

    def _append(self, stream: int, data: bytes) -> None:
        if data and not self.broken:
            self._buffers.append((stream, data))
            self.size += len(data)
            self.held[stream] += len(data)
