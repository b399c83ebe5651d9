"""Plays a capture file to handlers, as if its target were connected."""

from __future__ import annotations

import gzip
import io
import logging
import os
import sys
import zlib
from typing import Callable, Iterable, Iterator, NamedTuple

from layerscope.errors import DecodeError, InputError
from layerscope.wire.binary import ByteOrder
from layerscope.wire.handlers import CommandRegistry, HandlerFailure, HandlerGroup, PacketHandler
from layerscope.wire.messages import is_filler
from layerscope.wire.packets import Packet
from layerscope.wire.resync import text_conversion
from layerscope.wire.salvage import is_capture
from layerscope.wire.streams import StreamItem, StreamTracker

Wait = Callable[[int, int], bool]

CHUNK_SIZE = 1 << 20
KEPT = 1000
# Console output can come before a capture, so this much is read before a file is called foreign.
_START_SIZE = 1 << 17
_SHORTEST_START = 12
_GZIP_MAGIC = b"\x1f\x8b"
_log = logging.getLogger("layerscope")


class Replay(NamedTuple):
    """The lists hold the first few of their kind. A file cannot answer, so `returned` packets end up here."""

    streams: int
    packets: int
    damage: list[DecodeError]
    failures: list[HandlerFailure]
    returned: list[Packet]


class _Connection:
    def __init__(self, stream: int, returned: list[Packet]) -> None:
        self.stream = stream
        self.is_open = True
        self.has_packets = False
        self.order = ByteOrder.LITTLE
        self._returned = returned

    def set_byte_order(self, order: ByteOrder) -> None:
        self.order = order

    def return_packet(self, packet: Packet) -> None:
        if self.is_open and len(self._returned) < KEPT:
            self._returned.append(packet._replace(order=self.order))

    def close(self) -> None:
        self.is_open = False


def read_capture(path: str | os.PathLike[str], wait: Wait | None = None) -> Iterator[bytes]:
    """Yields a capture in pieces as they come; `-` is standard input. It can be packed with gzip.

    At the end of the file, `wait` gets its descriptor and the bytes read, and says whether to try again.
    """
    name = "standard input" if path == "-" else os.fsdecode(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            chunks, start = _chunks(file, wait), b""
            for chunk in chunks:
                start += chunk
                # A file that is being written has nothing before its metadata.
                if len(start) >= _SHORTEST_START and (wait or is_capture(start) or len(start) >= _START_SIZE):
                    break
            if not start:
                raise InputError(f"{name} is empty")
            if cause := text_conversion(start):
                raise InputError(f"{name}: {cause}")
            if not is_capture(start):
                raise InputError(
                    f"{name} is not a capture of the profiling pipe: it starts with {start[:12]!r}"
                )
            yield start
            yield from chunks
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name}: the gzip file is cut short or damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None


def _chunks(file: io.BufferedReader, wait: Wait | None) -> Iterator[bytes]:
    source: io.BufferedIOBase = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    position = 0
    while (chunk := source.read1(CHUNK_SIZE)) or (wait and wait(file.fileno(), position)):
        if chunk:
            position += len(chunk) if source is file else 0
            yield chunk


def _contents(path: str | os.PathLike[str]) -> Iterator[StreamItem]:
    tracker = StreamTracker()
    for chunk in read_capture(path):
        yield from tracker.feed(chunk)
    yield from tracker.finish()


def replay(
    path: str | os.PathLike[str],
    handlers: Iterable[PacketHandler] = (),
    commands: CommandRegistry | None = None,
) -> Replay:
    """Hands each packet to `handlers` and `commands` on the calling thread, and returns after the last.

    Each stream of a joined file has a connection of its own. Closing it skips the rest of that stream.
    """
    group = HandlerGroup(handlers, commands, interruptible=True)
    damage: list[DecodeError] = []
    returned: list[Packet] = []
    connection, packets = _Connection(0, returned), 0
    for item, stream, _ in _contents(path):
        if stream != connection.stream:
            group.deliver(None, connection)
            connection = _Connection(stream, returned)
        if isinstance(item, DecodeError):
            if not damage:
                _log.warning("%s: %s", os.fsdecode(path), item)
            if len(damage) < KEPT:
                damage.append(item)
        elif connection.is_open and not is_filler(item):
            if not connection.has_packets:
                connection.order, connection.has_packets = item.order, True
            packets += 1
            group.deliver(item, connection)
    group.deliver(None, connection)
    return Replay(connection.stream + 1, packets, damage, group.failures, returned)
