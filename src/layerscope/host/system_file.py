"""Writes the system's counters beside a capture, with a checksum that ties them to it."""

from __future__ import annotations

import zlib
from contextlib import suppress
from typing import BinaryIO

from layerscope.host.sampler import CHECK_COUNTERS, PROCESS_COUNTERS
from layerscope.side_files import SYSTEM_SUFFIX, create_side_file
from layerscope.wire.counter_directory import CounterClass, CounterDirectory
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.packets import Header, PacketReader

# Enough to reach past the description of a network to the first times, which no other run has.
_MOST_CHECKED_BYTES = 1 << 20


class SystemTotals:
    """`values` has the process's counters by name: the total of a delta, and otherwise the last sample."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self.names: list[str] = []  # of all that are sampled
        self._reader = PacketReader()

    def add(self, packets: bytes) -> None:
        for packet in self._reader.feed(packets):
            if packet.kind == Header.COUNTER_DIRECTORY:
                counters = CounterDirectory.from_packet(packet).counters
                self.names = [counter.name for counter in counters[: -len(CHECK_COUNTERS)]]
            elif packet.kind == Header.PERIODIC_COUNTER_CAPTURE:
                raw = dict(PeriodicCapture.from_packet(packet).values)
                for counter in (each for each in PROCESS_COUNTERS if each.uid in raw):
                    is_delta = counter.counter_class is CounterClass.DELTA
                    earlier = self.values.get(counter.name, 0) if is_delta else 0
                    self.values[counter.name] = earlier + raw[counter.uid] * counter.multiplier


class SystemFile:
    """The capture matters more, so an error here only ends this file."""

    def __init__(self, capture: str, overwrite: bool) -> None:
        self._checked = self._checksum = self._checked_in_file = 0
        self._capture = capture
        self._overwrite = overwrite
        self._file: BinaryIO | None = None
        self._has_failed = False

    def check(self, capture_bytes: bytes | memoryview) -> None:
        """Takes the capture's bytes as they are written."""
        if self._checked < _MOST_CHECKED_BYTES:
            part = capture_bytes[: _MOST_CHECKED_BYTES - self._checked]
            self._checked, self._checksum = self._checked + len(part), zlib.crc32(part, self._checksum)

    def write(self, packets: bytes) -> None:
        """Takes a `Sampler`'s packets, the header first."""
        if self._has_failed or (self._file and self._file.closed):
            return
        # The checksum is kept up to date, so that the file is valid if we are killed.
        if self._checked > self._checked_in_file:
            self._checked_in_file = self._checked
            values = zip((counter.uid for counter in CHECK_COUNTERS), (self._checked, self._checksum))
            packets += PeriodicCapture(0, tuple(values)).to_packet().encode()
        try:
            self._file = self._file or create_side_file(self._capture, SYSTEM_SUFFIX, self._overwrite)
            self._file.write(packets)
        except OSError:
            self._has_failed = True

    def check_again(self) -> None:
        """Ties the closed file to the capture again, after the capture was rewritten."""
        if self._file:
            self._checked = self._checksum = self._checked_in_file = 0
            with suppress(OSError), open(self._capture, "rb") as capture:
                self.check(capture.read(_MOST_CHECKED_BYTES))
                self._file = open(self._file.name, "ab", buffering=0)  # noqa: SIM115
                self.close()

    def close(self) -> None:
        if self._file:
            self.write(b"")
            with suppress(OSError):
                self._file.close()
