"""Decodes a capture's chunks on all cores, and gives the results in stream order."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from layerscope.errors import DecodeError, InputError
from layerscope.machine import usable_cores
from layerscope.text import counted
from layerscope.trace.readers.armnn.pipe import decode as d
from layerscope.trace.readers.armnn.pipe.streams import Chunk, HiddenStreamError, chunks
from layerscope.trace.source import Data, release
from layerscope.wire.binary import ByteOrder
from layerscope.wire.layouts import is_old_dialect
from layerscope.wire.messages import decode_message
from layerscope.wire.packets import Header, Packet, PacketReader, frame_at
from layerscope.wire.resync import capture_order, hidden_stream, text_conversion
from layerscope.wire.streams import guess_directory
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import RELEASED_DIRECTORIES, TimelineDirectory

T = TypeVar("T")

WORKERS = min(8, usable_cores())
_BYTES_TO_GUESS_FROM = 1 << 17


@dataclass
class Scan(Generic[T]):
    """Calls `summarise` with the columns of each chunk, on any thread."""

    data: Data
    source: str
    chunk_size: int
    summarise: Callable[[Chunk, d.Columns], T]
    keeps_columns: bool  # or else a thread's next chunk overwrites them
    thorough: bool
    _scratch: threading.local = field(default_factory=threading.local)

    def __iter__(self) -> Iterator[tuple[Chunk, T]]:
        if cause := text_conversion(self.data):
            raise InputError(f"{self.source}: {cause}")
        order = capture_order(self.data)
        if order is None:
            raise InputError(f"{self.source} is not a capture of Arm NN's pipe: it has no stream metadata")
        running: deque[Future[tuple[Chunk, list[int], T]]] = deque()
        with ThreadPoolExecutor(WORKERS) as pool:
            for chunk in chunks(self.data, order, self.chunk_size, self.thorough):
                # A stream's first records settle its layout and its labels for the chunks after them.
                settled = chunk.stream.has_records
                while len(running) > (2 * WORKERS if settled else 0):
                    yield self._finish(*running.popleft().result())
                if settled:
                    running.append(pool.submit(self._work, chunk))
                else:
                    yield self._finish(*self._work(chunk))
            while running:
                yield self._finish(*running.popleft().result())

    def _work(self, chunk: Chunk) -> tuple[Chunk, list[int], T]:
        columns = self._decode(chunk, _directory(chunk))
        if not chunk.stream.has_records:
            damaged = _damaged(chunk, columns.counts)
            if damaged or (columns.has_records and chunk.directory is None):
                self._guess_directory(chunk, damaged)
                columns = self._decode(chunk, _directory(chunk))
            chunk.stream.has_records = columns.has_records
        return chunk, columns.counts, self.summarise(chunk, columns)

    def _decode(self, chunk: Chunk, directory: TimelineDirectory) -> d.Columns:
        plan, size = d.plan_for(directory), chunk.end - chunk.start
        columns: d.Columns | None = getattr(self._scratch, "columns", None)
        if self.keeps_columns:
            columns = d.Columns(plan, size, samples=False)
        elif columns is None or columns.plan is not plan or columns.size < size:
            columns = self._scratch.columns = d.Columns(plan, size + size // 8, samples=True)
        columns.fill(self.data, chunk.start, chunk.end, chunk.stream.order is ByteOrder.BIG)
        return columns

    def _guess_directory(self, chunk: Chunk, damaged: int) -> None:
        """Looks for a usual layout that fits where the directory is lost, or does not fit its records."""
        best = guess_directory(self._first_records(chunk), chunk.stream.order)
        columns = self._decode(chunk, best)
        if not columns.has_records or (chunk.directory and 2 * _damaged(chunk, columns.counts) >= damaged):
            return
        if chunk.directory and is_old_dialect(chunk.directory) and not is_old_dialect(best):
            raise InputError(
                f"{self.source}: the records from byte {chunk.start:,} are longer than their directory "
                "declares, as in Arm NN's development snapshots of May and June 2020. Record with a release."
            )
        chunk.stream.guessed_directory = best
        cause = "does not fit the records" if chunk.directory else "is missing"
        chunk.stream.note(f"The timeline directory {cause}, so Arm NN's usual one was used.", chunk.start)

    def _first_records(self, chunk: Chunk) -> list[Packet]:
        packets: list[Packet] = []
        with suppress(DecodeError):
            for packet in PacketReader(chunk.stream.order).feed(self.data[chunk.start : chunk.end]):
                if packets and packet.offset - packets[0].offset >= _BYTES_TO_GUESS_FROM:
                    break
                if packet.kind == Header.TIMELINE_MESSAGES:
                    packets.append(packet)
        return packets

    def _finish(self, chunk: Chunk, counts: list[int], result: T) -> tuple[Chunk, T]:
        release(self.data, chunk.start, chunk.end)
        chunk.stream.skipped_records += counts[d.SKIPPED_RECORDS]
        if damaged := _damaged(chunk, counts):
            at = counts[d.FIRST_DAMAGED]
            if not self.thorough and hidden_stream(self.data, at + 1, chunk.end):
                raise HiddenStreamError
            cause = self._cause(chunk, at)
            message = f"The packet at byte {at:,} is damaged and the rest of it was skipped{cause}."
            if damaged > 1:
                others = counted(damaged - 1, "more packet")
                message += f" The same happened to {others} before byte {chunk.end:,}."
            chunk.stream.note(message, at)
        return chunk, result

    def _cause(self, chunk: Chunk, at: int) -> str:
        """The kernel only counts damage. The per-record decoder can say what it is."""
        try:
            if frame := frame_at(self.data, at, chunk.stream.order):
                packet = frame.packet(self.data)
                decode_message(packet)
                if packet.kind == Header.TIMELINE_MESSAGES:
                    list(TimelineCodec(_directory(chunk), packet.order).decode(packet))
        except DecodeError as error:
            return f" ({error})"
        return ""


def retry_if_joined(read: Callable[[bool], T]) -> T:
    """Calls `read(thorough)`. Looking inside every packet for another capture is slow, so it comes second."""
    try:
        return read(False)
    except HiddenStreamError:
        return read(True)


def _directory(chunk: Chunk) -> TimelineDirectory:
    return chunk.stream.guessed_directory or chunk.directory or RELEASED_DIRECTORIES[0]


def _damaged(chunk: Chunk, counts: list[int]) -> int:
    """A packet that was cut is reported as that, and not again as damaged."""
    last_was_cut = counts[d.DAMAGED] and counts[d.LAST_DAMAGED] == chunk.cut_packet
    return counts[d.DAMAGED] - 1 if last_was_cut else counts[d.DAMAGED]
