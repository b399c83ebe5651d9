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

# A login script can print before the agent starts. The link begins after this line.
GREETING = b"\0layerscope agent\n"
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 60.0
HEAD = struct.Struct("<BII")  # kind, stream, length
_LENGTH_LIMIT = 32 << 20
_BUFFERS_PER_WRITE = 512


class Kind(IntEnum):
    """The stream is a target's number, or 0. The payload is JSON where no other is named."""

    # From the agent.
    READY = 1
    FAILED = 2
    NOTICE = 3
    OPENED = 4
    DATA = 5  # the target's bytes
    SENT = 6  # a packet that the target was sent
    CLOSED = 7
    STDOUT = 8  # bytes
    STDERR = 9  # bytes
    WANT_STDIN = 10
    FINISHED = 11
    SYSTEM = 12  # packets of the system's counters
    MODEL = 13  # the path of a model that a target named or opened
    MODEL_DATA = 14  # on a board: the next bytes of that model
    # From the collector.
    PLAN = 20
    SEND = 21  # a packet for the target
    DETACH = 22
    STOP = 23
    STDIN = 24  # bytes; none is the end
    HEARTBEAT = 25


def encode(kind: Kind, stream: int = 0, payload: Any = b"") -> bytes:
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return HEAD.pack(kind, stream, len(data)) + data


def decode_head(data: bytes | bytearray) -> tuple[int, int, int]:
    kind, stream, length = HEAD.unpack_from(data)
    if not Kind.READY <= kind <= Kind.HEARTBEAT or length > _LENGTH_LIMIT:
        raise LayerscopeError("something other than the agent wrote to its link")
    return kind, stream, length


def read_message(file: IO[bytes]) -> tuple[int, int, bytes]:
    """Waits for a whole message. Raises `EOFError` if the link ends first."""
    head = file.read(HEAD.size)
    if len(head) == HEAD.size:
        kind, stream, length = decode_head(head)
        payload = file.read(length)
        if len(payload) == length:
            return kind, stream, payload
    raise EOFError


def take_messages(buffer: bytearray) -> Iterator[tuple[int, int, bytes]]:
    """Takes the whole messages off the front of `buffer`."""
    while len(buffer) >= HEAD.size:
        kind, stream, length = decode_head(buffer)
        end = HEAD.size + length
        if len(buffer) < end:
            return
        payload = bytes(buffer[HEAD.size : end])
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
        self.urgent = self.urgent or kind not in (Kind.OPENED, Kind.SENT, Kind.SYSTEM)
        self._append(stream, encode(kind, stream, payload))

    def put_data(self, stream: int, data: bytes) -> None:
        """Queues a target's bytes without copying them."""
        self._append(stream, HEAD.pack(Kind.DATA, stream, len(data)))
        self._append(stream, data)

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
