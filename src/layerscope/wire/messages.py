"""Which value each packet carries."""

from __future__ import annotations

from typing import Callable, Union

from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import PeriodicCapture, PeriodicSelection, PerJobCapture, PerJobSelection
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet
from layerscope.wire.timeline_directory import TimelineDirectory

Message = Union[
    StreamMetadata,
    CounterDirectory,
    PeriodicSelection,
    PerJobSelection,
    PeriodicCapture,
    PerJobCapture,
    TimelineDirectory,
]

_DECODERS: dict[int, Callable[[Packet], Message]] = {
    Header.STREAM_METADATA: StreamMetadata.from_packet,
    Header.COUNTER_DIRECTORY: CounterDirectory.from_packet,
    Header.PERIODIC_COUNTER_SELECTION: PeriodicSelection.from_packet,
    Header.PER_JOB_COUNTER_SELECTION: PerJobSelection.from_packet,
    Header.PERIODIC_COUNTER_CAPTURE: PeriodicCapture.from_packet,
    Header.COUNTERS_BEFORE_JOB: PerJobCapture.from_packet,
    Header.COUNTERS_AFTER_JOB: PerJobCapture.from_packet,
    Header.TIMELINE_DIRECTORY: TimelineDirectory.from_packet,
}


def is_filler(packet: Packet) -> bool:
    """Filler is the 8 zero bytes that file-only mode adds to an incoming capture when a read times out."""
    return packet.header == Header.STREAM_METADATA and not packet.body


def decode_message(packet: Packet) -> Message | None:
    """Returns None for filler, bare commands, unknown packets, and records (see `TimelineCodec`)."""
    decoder = _DECODERS.get(packet.kind)
    return decoder(packet) if decoder and not is_filler(packet) else None
