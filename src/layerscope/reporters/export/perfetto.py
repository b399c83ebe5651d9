"""Perfetto's native format: a protobuf stream of TracePackets, each holding a TrackEvent or a definition.

The field numbers are those of Perfetto's trace_packet.proto and track_event/*.proto.
"""

import mmap
from collections.abc import Iterator
from functools import lru_cache
from itertools import starmap
from typing import BinaryIO

import numpy as np
import polars as pl

from layerscope.reporters.export import track_events
from layerscope.reporters.export.timeline import (
    INSTANT,
    NO_INFERENCE,
    ExportTimeline,
    SliceLabel,
    build_timeline,
)
from layerscope.reporters.export.track_events import INFERENCE_KEY, SEQUENCE, write_events
from layerscope.trace.model import Trace

LATEST_NS = 2**62

_SLICE_BEGIN, _INSTANT, _COUNTER = 1, 3, 4  # TrackEvent.Type
_STATE_CLEARED, _EXPLICIT_ORDER = 1, 3
_DOUBLE_COUNTER_VALUE, _FLOW_IDS, _TERMINATING_FLOW_IDS = 44, 47, 48


def write_perfetto(trace: Trace, file: BinaryIO) -> None:
    timeline = build_timeline(trace, LATEST_NS)
    interned = _Interned()
    kinds = [_field(9, kind) for kind in (_SLICE_BEGIN, _INSTANT)]
    templates = [kind + fields for fields in map(interned.event_fields, timeline.labels) for kind in kinds]
    file.write(interned.packets())
    file.writelines(_packet(_field(60, descriptor)) for descriptor in _track_descriptors(timeline))

    ends = timeline.flows.ravel()
    order = np.argsort(ends, kind="stable")
    flow_fields = np.empty(len(order), track_events.FIXED_FIELD)
    flow_fields["tag"] = np.where(order & 1, _fixed_tag(_TERMINATING_FLOW_IDS), _fixed_tag(_FLOW_IDS))
    flow_fields["value"] = (order >> 1) + 1
    events = timeline.slices.with_columns(
        track=pl.col("track") + 1,
        template=pl.col("label") * 2 + (pl.col("duration_ns") == INSTANT),
        fields=np.bincount(ends, minlength=timeline.slices.height),
    )
    write_events(file, events, templates, flow_fields)

    value_fields = np.empty(timeline.samples.height, track_events.FIXED_FIELD)
    value_fields["tag"] = _fixed_tag(_DOUBLE_COUNTER_VALUE)
    value_fields["value"] = timeline.samples["value"].to_numpy().view(np.uint64)
    samples = timeline.samples.with_columns(
        track=pl.col("track") + len(timeline.tracks) + 1,
        start_ns="time_ns",
        duration_ns=INSTANT,
        inference=NO_INFERENCE,
        depth=0,
        template=0,
        fields=1,
    )
    write_events(file, samples, [_field(9, _COUNTER)], value_fields)


def is_our_perfetto(content: mmap.mmap) -> bool:
    start = _Interned().packets()
    return content[: len(start)] == start


class _Interned:
    """Sends each text once, so that the events can refer to it by number."""

    CATEGORIES, NAMES, KEYS, VALUES = 1, 2, 3, 29  # the fields of InternedData

    def __init__(self) -> None:
        self.numbers: dict[tuple[int, str], int] = {}
        self.entries: list[bytes] = []
        self.annotation = lru_cache(1024)(self._annotation)
        self.number(self.KEYS, INFERENCE_KEY)

    def packets(self) -> bytes:
        """The start of the file."""
        texts = b"".join(_packet(_field(12, entry)) for entry in self.entries)
        return _packet(_field(13, _STATE_CLEARED)) + texts

    def number(self, kind: int, text: str) -> int:
        if (kind, text) not in self.numbers:
            self.numbers[kind, text] = len(self.numbers) + 1
            self.entries.append(_field(kind, _field(1, len(self.numbers)) + _field(2, text)))
        return self.numbers[kind, text]

    def event_fields(self, label: SliceLabel) -> bytes:
        fields = _field(3, self.number(self.CATEGORIES, label.category))
        fields += _field(10, self.number(self.NAMES, label.name))
        return fields + b"".join(starmap(self.annotation, label.arguments.items()))

    def _annotation(self, key: str, value: str | int) -> bytes:
        content = _field(17, self.number(self.VALUES, value)) if isinstance(value, str) else _field(4, value)
        return _field(4, _field(1, self.number(self.KEYS, key)) + content)


def _track_descriptors(timeline: ExportTimeline) -> Iterator[bytes]:
    """The uuids count from 1: tracks of slices, then of counters, then the processes."""
    tracks = timeline.tracks + timeline.counter_tracks
    first_process = len(tracks) + 1
    for uuid, (pid, name) in enumerate(timeline.processes, first_process):
        yield _field(1, uuid) + _field(3, _field(1, pid) + _field(6, name)) + _field(11, _EXPLICIT_ORDER)
    for uuid, track in enumerate(tracks, 1):
        descriptor = _field(1, uuid) + _field(2, track.name) + _field(5, first_process + track.process)
        if uuid > len(timeline.tracks):
            descriptor += _field(8, _field(6, track.units) if track.units else b"")
        yield descriptor + _field(12, uuid)


def _packet(fields: bytes) -> bytes:
    return _field(1, _field(10, SEQUENCE) + fields)


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _fixed_tag(number: int) -> int:
    return int.from_bytes(_varint(number << 3 | 1), "little")


@lru_cache(1024)
def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
