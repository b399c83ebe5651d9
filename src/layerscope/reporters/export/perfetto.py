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

from layerscope.analysis.tracks import CounterTrack
from layerscope.reporters.export.timeline import (
    INSTANT,
    NO_INFERENCE,
    ExportTimeline,
    SliceLabel,
    Track,
    build_timeline,
)
from layerscope.reporters.export.track_events import FIXED_FIELD, INFERENCE_KEY, SEQUENCE, write_events
from layerscope.trace.model import Trace

LATEST_NS = 2**62

_PACKET = 1  # the field of Trace
_SEQUENCE_ID, _INTERNED_DATA, _SEQUENCE_FLAGS, _TRACK_DESCRIPTOR = 10, 12, 13, 60  # of TracePacket
_CATEGORY, _ANNOTATION, _TYPE, _NAME = 3, 4, 9, 10  # of TrackEvent
_DOUBLE_COUNTER_VALUE, _FLOW_IDS, _TERMINATING_FLOW_IDS = 44, 47, 48  # of TrackEvent
_KEY, _INTEGER, _TEXT = 1, 4, 17  # of DebugAnnotation
_UUID, _TRACK_NAME, _PROCESS, _PARENT, _COUNTER_TRACK, _ORDERING, _RANK = 1, 2, 3, 5, 8, 11, 12  # of a track
_PID, _PROCESS_NAME, _UNIT_NAME = 1, 6, 6  # of ProcessDescriptor and CounterDescriptor

_SLICE_BEGIN, _INSTANT, _COUNTER = 1, 3, 4  # TrackEvent.Type
_STATE_CLEARED, _EXPLICIT_ORDER = 1, 3


def write_perfetto(trace: Trace, file: BinaryIO) -> None:
    timeline = build_timeline(trace, LATEST_NS)
    interned = _Interned()
    labels = [interned.event_fields(label) for label in timeline.labels]
    file.write(interned.packets())
    file.writelines(_packet(_field(_TRACK_DESCRIPTOR, each)) for each in _track_descriptors(timeline))
    _write_slices(file, timeline, labels)
    _write_samples(file, timeline)


def _write_slices(file: BinaryIO, timeline: ExportTimeline, labels: list[bytes]) -> None:
    # Each flow adds a field to the slice where it starts, and one to the slice where it ends.
    ends = timeline.flows.ravel()
    flow, column = np.divmod(np.argsort(ends, kind="stable"), 2)
    flow_fields = np.empty(len(ends), FIXED_FIELD)
    flow_fields["tag"] = np.where(column == 0, _fixed_tag(_FLOW_IDS), _fixed_tag(_TERMINATING_FLOW_IDS))
    flow_fields["value"] = flow + 1

    templates = [_field(_TYPE, kind) + label for kind in (_SLICE_BEGIN, _INSTANT) for label in labels]
    events = timeline.slices.with_columns(
        track=pl.col("track") + 1,
        template=pl.when(duration_ns=INSTANT).then(pl.col("label") + len(labels)).otherwise("label"),
        fields=np.bincount(ends, minlength=timeline.slices.height),
    )
    write_events(file, events, templates, flow_fields)


def _write_samples(file: BinaryIO, timeline: ExportTimeline) -> None:
    samples = timeline.samples()
    value_fields = np.empty(samples.height, FIXED_FIELD)
    value_fields["tag"] = _fixed_tag(_DOUBLE_COUNTER_VALUE)
    value_fields["value"] = samples["value"].to_numpy().view(np.uint64)
    events = samples.with_columns(
        track=pl.col("track") + len(timeline.tracks) + 1,
        start_ns="time_ns",
        duration_ns=INSTANT,
        inference=NO_INFERENCE,
        depth=0,
        template=0,
        fields=1,
    )
    write_events(file, events, [_field(_TYPE, _COUNTER)], value_fields)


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
        texts = b"".join(_packet(_field(_INTERNED_DATA, entry)) for entry in self.entries)
        return _packet(_field(_SEQUENCE_FLAGS, _STATE_CLEARED)) + texts

    def number(self, kind: int, text: str) -> int:
        if (kind, text) not in self.numbers:
            self.numbers[kind, text] = len(self.numbers) + 1
            self.entries.append(_field(kind, _field(1, len(self.numbers)) + _field(2, text)))
        return self.numbers[kind, text]

    def event_fields(self, label: SliceLabel) -> bytes:
        fields = _field(_CATEGORY, self.number(self.CATEGORIES, label.category))
        fields += _field(_NAME, self.number(self.NAMES, label.name))
        return fields + b"".join(starmap(self.annotation, label.arguments.items()))

    def _annotation(self, key: str, value: str | int) -> bytes:
        if isinstance(value, str):
            content = _field(_TEXT, self.number(self.VALUES, value))
        else:
            content = _field(_INTEGER, value)
        return _field(_ANNOTATION, _field(_KEY, self.number(self.KEYS, key)) + content)


def _track_descriptors(timeline: ExportTimeline) -> Iterator[bytes]:
    """The uuids count from 1: tracks of slices, then of counters, then the processes."""
    tracks: list[Track | CounterTrack] = [*timeline.tracks, *timeline.counter_tracks]
    first_process = len(tracks) + 1
    for uuid, (pid, name) in enumerate(timeline.processes, first_process):
        process = _field(_PID, pid) + _field(_PROCESS_NAME, name)
        yield _field(_UUID, uuid) + _field(_PROCESS, process) + _field(_ORDERING, _EXPLICIT_ORDER)
    for uuid, track in enumerate(tracks, 1):
        parent = first_process + track.process
        descriptor = _field(_UUID, uuid) + _field(_TRACK_NAME, track.name) + _field(_PARENT, parent)
        if isinstance(track, CounterTrack):
            descriptor += _field(_COUNTER_TRACK, _field(_UNIT_NAME, track.units) if track.units else b"")
        yield descriptor + _field(_RANK, uuid)


def _packet(fields: bytes) -> bytes:
    return _field(_PACKET, _field(_SEQUENCE_ID, SEQUENCE) + fields)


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
