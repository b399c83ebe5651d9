"""The kernels that step through packets and decode their records into columns."""

import math
import mmap
import struct
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.jit import inlined, kernel
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints
from layerscope.trace.source import Data
from layerscope.trace.unaligned import number_at
from layerscope.wire.counters import CAPTURE_HEADS, SAMPLE_LAYOUT
from layerscope.wire.layouts import SKIPPED, layouts
from layerscope.wire.packets import (
    FAMILY_SHIFT,
    HEADER_SIZE,
    KIND_MASK,
    SEQUENCE_FLAG,
    TIMELINE_FAMILY,
    Header,
)
from layerscope.wire.records import RelationshipType
from layerscope.wire.timeline_directory import TimelineDirectory

BYTES_PER_RECORD = 32
_WORTH_MAPPING = 1 << 20

# Places in `counts`. The first five are also the rows of a plan, in the order of RECORD_TYPES.
LABELS, ENTITIES, CLASSES, LINKS, EVENTS = range(SKIPPED)
SKIPPED_RECORDS, TEXT, SAMPLES, DAMAGED, FIRST_DAMAGED, LAST_DAMAGED = range(SKIPPED, SKIPPED + 6)
# Rows of `links`, `events` and `samples`.
GUID, HEAD, TAIL, ATTRIBUTE = range(4)
TIME, THREAD, EVENT_GUID = range(3)
UID_AND_VALUE, JOB = 1, 2
# What `skip_packets` does with each kind of packet.
STOP, PASS, PASS_AND_COUNT = range(3)

# Columns of a plan: five (offset, size) pairs for the fields, then the bytes after each string.
_ID, _SIZE, _STRINGS, _FIELDS, _GAPS = 0, 1, 2, 3, 13
_TIMELINE = Header.TIMELINE_MESSAGES.value
_PERIODIC, _BEFORE_JOB, _AFTER_JOB = CAPTURE_HEADS
_PERIODIC_HEAD, _JOB_HEAD = (struct.calcsize("=" + CAPTURE_HEADS[kind]) for kind in (_PERIODIC, _AFTER_JOB))
_SAMPLE_SIZE = struct.calcsize("=" + SAMPLE_LAYOUT)
_LINK_TYPES = len(RelationshipType)


@lru_cache(maxsize=16)
def plan_for(directory: TimelineDirectory) -> Ints:
    """Returns the layouts as one row each: the five records, then those to skip."""
    found = list(layouts(directory).values())
    skipped = sum(layout.kind == SKIPPED for layout in found)
    plan = np.zeros(
        (SKIPPED + skipped, _GAPS + max((len(layout.gaps) for layout in found), default=0)), np.int64
    )
    plan[:, _ID], plan[:, _SIZE] = NONE, 1 << 40
    spare_rows = iter(range(SKIPPED, len(plan)))
    for layout in found:
        row = plan[next(spare_rows) if layout.kind == SKIPPED else layout.kind]
        fields = [number for field in layout.fields for number in (field.offset, field.size)]
        row[: _FIELDS + len(fields)] = layout.id, layout.head_size, len(layout.gaps), *fields
        row[_GAPS : _GAPS + len(layout.gaps)] = layout.gaps
    return plan


def _fresh(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """NumPy would ask for huge pages. They waste memory here, and virtual machines supply them slowly."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _WORTH_MAPPING:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))


class Columns:
    """Room for whatever `size` bytes can hold. Pages that stay untouched cost no memory."""

    def __init__(self, plan: Ints, size: int, samples: bool) -> None:
        def room(kind: int, *rows: int) -> Ints:
            return _fresh((*rows, size // plan[kind, _SIZE] + 1), np.int64)

        self.plan, self.size = plan, size
        self.label_guids, self.entities = room(LABELS), room(ENTITIES)
        self.classes, self.links, self.events = room(CLASSES, 2), room(LINKS, 4), room(EVENTS, 3)
        self.link_types = _fresh(self.links.shape[1:], np.uint8)
        self.text = _fresh((size,), np.uint8)  # each label's text and a NUL
        self.samples = np.empty((3, size // _SAMPLE_SIZE + 1 if samples else 0), np.int64)
        self.counts = [0] * (LAST_DAMAGED + 1)

    def fill(self, data: Data, start: int, end: int, big_endian: bool) -> None:
        counts = np.zeros(len(self.counts), np.int64)
        # The first chunk counts the steps of the whole file, so that a large one is compiled from its start.
        steps = 0 if start else len(data) // BYTES_PER_RECORD
        decode.sized(steps)(
            np.frombuffer(data, np.uint8), start, end, big_endian, self.plan, self.label_guids, self.text,
            self.entities, self.classes, self.link_types, self.links, self.events, self.samples, counts,
        )  # fmt: skip
        self.counts = counts.tolist()

    @property
    def has_records(self) -> bool:
        return any(self.counts[:TEXT])

    def labels(self) -> tuple[Ints, NDArray[np.uint8]]:
        return self.label_guids[: self.counts[LABELS]], self.text[: self.counts[TEXT]]

    def class_names(self) -> dict[int, int]:
        return dict(self.classes[:, : self.counts[CLASSES]].T.tolist())


@inlined
def _frame(data: Any, at: int, big: bool) -> tuple[int, int, int]:
    """Returns a packet's header, and where its body starts and ends. It is `frame_at` for kernels."""
    header, length = number_at(data, at, 4, big), number_at(data, at + 4, 4, big)
    body = at + HEADER_SIZE
    if length >> 24 == 1 and header >> FAMILY_SHIFT == TIMELINE_FAMILY:
        return header, body + 4, body + 4 + length - SEQUENCE_FLAG
    return header, body, body + length


@kernel
def skip_packets(data: Any, at: int, stop: int, big: bool, actions: Any) -> tuple[int, int]:
    """Skips a run of packets, except the last one. Returns where it stopped, and how many it counted."""
    last, counted, pending = at, 0, 0
    while at + HEADER_SIZE <= len(data):
        header, body, end = _frame(data, at, big)
        action = actions[header >> 16]
        if action == STOP or header & 0xFF00 or end - body >= SEQUENCE_FLAG:
            break
        last, counted = at, counted + pending
        if at >= stop:
            break
        at, pending = end, 1 if action == PASS_AND_COUNT else 0
    return last, counted


@inlined
def _after_strings(data: Any, at: int, end: int, big: bool, plan: Any, row: int, count: int) -> int:
    """Returns where the record's strings end, or something past `end` if they are damaged."""
    for index in range(count):
        length = number_at(data, at, 4, big) if at + 4 <= end else 0
        if length == 0:
            return end + 1
        at += 4 + ((length + 3) & ~3) + plan[row, _GAPS + index]
    return at


@inlined
def _layout(plan: Any, row: int) -> tuple[int, int, int, tuple[int, ...]]:
    """Returns a row of the plan as a tuple, which a compiled loop keeps in registers."""
    at = _FIELDS
    return plan[row, _ID], plan[row, _SIZE], plan[row, _STRINGS], (
        plan[row, at], plan[row, at + 1], plan[row, at + 2], plan[row, at + 3], plan[row, at + 4],
        plan[row, at + 5], plan[row, at + 6], plan[row, at + 7], plan[row, at + 8], plan[row, at + 9],
    )  # fmt: skip


_USUAL = tuple(_layout(plan_for(TimelineDirectory()).data, kind) for kind in (LINKS, EVENTS, ENTITIES))


@inlined
def _samples(data: Any, at: int, end: int, big: bool, kind: int, samples: Any, counts: Any) -> bool:
    """Decodes a packet of counter samples. Returns false if its length does not fit them."""
    first = at + (_PERIODIC_HEAD if kind == _PERIODIC else _JOB_HEAD)
    if first > end or (end - first) % _SAMPLE_SIZE:
        return False
    if samples.shape[1] == 0:  # the caller does not want them
        return True
    time = number_at(data, at, 8, big)
    job = NONE if kind == _PERIODIC else number_at(data, at + 8, 8, big)
    row = counts[SAMPLES]
    for sample in range(first, end, _SAMPLE_SIZE):
        samples[TIME, row], samples[JOB, row] = time, job
        uid, value = number_at(data, sample, 2, big), number_at(data, sample + 2, 4, big)
        samples[UID_AND_VALUE, row] = uid << 32 | value
        row += 1
    counts[SAMPLES] = row
    return True


@kernel
def decode(
    data: Any,
    start: int,
    stop: int,
    big: bool,
    plan: Any,
    label_guids: Any,
    text: Any,
    entities: Any,
    classes: Any,
    link_types: Any,
    links: Any,
    events: Any,
    samples: Any,
    counts: Any,
) -> None:
    """Decodes the packets up to `stop`. A bad record ends its packet, and is counted."""
    tables = label_guids, text, entities, classes, link_types, links, events, samples, counts
    common = _layout(plan, LINKS), _layout(plan, EVENTS), _layout(plan, ENTITIES)
    # With constants for the usual layouts, the compiler makes a second and faster copy of the loop.
    if common == _USUAL and not big:
        _decode_packets(data, start, stop, False, plan, _USUAL, tables)
    else:
        _decode_packets(data, start, stop, big, plan, common, tables)


@inlined
def _decode_packets(
    data: Any, packet: int, stop: int, big: bool, plan: Any, common: Any, tables: Any
) -> None:
    label_guids, text, entities, classes, link_types, links, events, samples, counts = tables
    link_id, link_size, link_strings, link = common[0]
    event_id, event_size, event_strings, event = common[1]
    entity_id, entity_size, entity_strings, entity = common[2]
    link_count = event_count = entity_count = 0
    while packet + HEADER_SIZE <= stop:
        header, at, end = _frame(data, packet, big)
        end, kind = min(end, stop), header & KIND_MASK
        while kind == _TIMELINE and at + 4 <= end:
            record_id = number_at(data, at, 4, big)
            if record_id == link_id:
                after = _after_strings(data, at + link_size, end, big, plan, LINKS, link_strings)
                link_type = number_at(data, at + link[0], link[1], big) if after <= end else NONE
                if not 0 <= link_type < _LINK_TYPES:
                    break
                link_types[link_count] = link_type
                links[GUID, link_count] = number_at(data, at + link[2], link[3], big)
                links[HEAD, link_count] = number_at(data, at + link[4], link[5], big)
                links[TAIL, link_count] = number_at(data, at + link[6], link[7], big)
                links[ATTRIBUTE, link_count] = number_at(data, at + link[8], link[9], big)
                link_count += 1
            elif record_id == event_id:
                after = _after_strings(data, at + event_size, end, big, plan, EVENTS, event_strings)
                if after > end:
                    break
                events[TIME, event_count] = number_at(data, at + event[0], event[1], big)
                events[THREAD, event_count] = number_at(data, at + event[2], event[3], big)
                events[EVENT_GUID, event_count] = number_at(data, at + event[4], event[5], big)
                event_count += 1
            elif record_id == entity_id:
                after = _after_strings(data, at + entity_size, end, big, plan, ENTITIES, entity_strings)
                if after > end:
                    break
                entities[entity_count] = number_at(data, at + entity[0], entity[1], big)
                entity_count += 1
            else:
                after = _rare_record(data, at, end, big, plan, label_guids, text, classes, counts)
                if after > end:
                    break
            at = after
        if kind == _TIMELINE:
            is_valid = at == end
        elif kind == _PERIODIC or kind == _BEFORE_JOB or kind == _AFTER_JOB:  # noqa: SIM109
            is_valid = _samples(data, at, end, big, kind, samples, counts)
        else:
            is_valid = True
        if not is_valid:
            if counts[DAMAGED] == 0:
                counts[FIRST_DAMAGED] = packet
            counts[LAST_DAMAGED] = packet
            counts[DAMAGED] += 1
        packet = end
    counts[LINKS], counts[EVENTS], counts[ENTITIES] = link_count, event_count, entity_count


@inlined
def _rare_record(
    data: Any, at: int, end: int, big: bool, plan: Any, label_guids: Any, text: Any, classes: Any, counts: Any
) -> int:
    """Decodes a label or an event class, or skips a record. Returns what `_after_strings` does."""
    record_id, row = number_at(data, at, 4, big), 0
    while row < plan.shape[0] and plan[row, _ID] != record_id:
        row += 1
    if row == plan.shape[0]:
        return end + 1
    _, size, strings, field = _layout(plan, row)
    string = at + size
    after = _after_strings(data, string, end, big, plan, row, strings)
    if after > end:
        return after
    if row == LABELS:
        label_guids[counts[LABELS]] = number_at(data, at + field[0], field[1], big)
        size = counts[TEXT]
        for char in range(string + 4, string + 4 + number_at(data, string, 4, big)):
            if data[char] == 0:
                break
            text[size] = data[char]
            size += 1
        text[size], counts[TEXT] = 0, size + 1
    elif row == CLASSES:
        classes[0, counts[CLASSES]] = number_at(data, at + field[0], field[1], big)
        classes[1, counts[CLASSES]] = number_at(data, at + field[2], field[3], big)
    counts[row if row < SKIPPED else SKIPPED_RECORDS] += 1
    return after
