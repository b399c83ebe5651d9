"""The kernels that gather what relationships say about each entity, in whatever order they come."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.jit import inlined, kernel
from layerscope.trace.model import LONGEST_NS
from layerscope.trace.readers.armnn.pipe import decode as d
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints
from layerscope.wire.records import RelationshipType

# Columns of `nodes`. PARENT and RUNS hold rows; TYPE, NAME and BACKEND hold the GUIDs of labels.
TYPE, NAME, BACKEND, PARENT, RUNS, START, END, THREAD = range(8)
FIELDS = 8
# `words` has the attribute that sets each column up to END, and then the type of an execution.
EXECUTION = END + 1
# In place of a row in `owners`: the relationship fills no column, or one that was already full.
OTHER, REPEAT = -1, -2
# Rows of the spans that `fold` writes.
SPAN_PARENT, SPAN_RUNS = range(2)
SPAN_START, SPAN_DURATION = range(2)
# Rows of its `threads`: a thread id, and how many spans in a row have it.
TID, STREAK = range(2)

_RETENTION, _EXECUTION, _, _LABEL = (kind.value for kind in RelationshipType)
_FOLDED = -2


def slots_for(keys: int) -> NDArray[np.int32]:
    """Returns an empty hash table. It holds row + 1, so that untouched memory is empty."""
    return np.zeros(1 << (keys + keys // 4 + 64).bit_length(), np.int32)


@inlined
def is_finished(start: Any, end: Any) -> Any:
    """Takes two times, or two arrays of them."""
    return (start >= 0) & (end >= start) & (end - start < LONGEST_NS)


@inlined
def _slot(slots: Any, keys: Any, key: int) -> int:
    # Near GUIDs get near slots, which suits the cache. A collision jumps past such a group.
    mask = len(slots) - 1
    slot: int = (key + ((key >> 6) * 0x2545F4914F6CDD1D >> 32)) & mask
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + 67) & mask
    return slot


@inlined
def _row(slots: Any, guids: Any, nodes: Any, count: int, guid: int) -> int:
    """Returns the GUID's row, which is `count` if it is new."""
    slot = _slot(slots, guids, guid)
    if slots[slot] == 0:
        slots[slot], guids[count] = count + 1, guid
        for field in range(FIELDS):
            nodes[count, field] = NONE
    row: int = slots[slot] - 1
    return row


@inlined
def _field(words: Any, attribute: int, first: int, second: int) -> int:
    """Returns which of two columns the attribute sets, or NONE."""
    if attribute == words[first]:
        return first
    return second if attribute == words[second] else NONE


@kernel
def find_rows(slots: Any, guids: Any, nodes: Any, count: int, wanted: Any, rows: Any) -> int:
    """Writes the row of each wanted GUID, adding those that are new. Returns the number of nodes."""
    for index in range(len(wanted)):
        rows[index] = _row(slots, guids, nodes, count, wanted[index])
        count = max(count, rows[index] + 1)
    return count


@kernel
def link(
    types: Any, heads: Any, tails: Any, attributes: Any, times: Any, threads: Any, event_guids: Any,
    words: Any, slots: Any, event_slots: Any, guids: Any, nodes: Any, owners: Any, event_owners: Any,
) -> int:  # fmt: skip
    """Fills a row of `nodes` for each entity, from the first statement of each fact. Returns their number."""
    count, row, subject, next_event, events_hashed = 0, NONE, 0, 0, False
    for event in range(len(times)):
        event_owners[event] = OTHER
    for index in range(len(types)):
        kind, attribute = types[index], attributes[index]
        about, value, field, event = heads[index], tails[index], NONE, 0
        if kind == _EXECUTION:
            field = _field(words, attribute, START, END)
            # An event is nearly always tied before the next one is declared.
            event = next_event
            if event >= len(times) or event_guids[event] != value:
                if not events_hashed:
                    for other in range(len(times)):
                        event_slots[_slot(event_slots, event_guids, event_guids[other])] = other + 1
                    events_hashed = True
                event = event_slots[_slot(event_slots, event_guids, value)] - 1
            if event < 0:
                field = NONE
            else:
                next_event, value = event + 1, times[event]
        elif kind == _RETENTION:
            about, value = value, about
            field = _field(words, attribute, PARENT, RUNS)
        elif kind == _LABEL:
            field = BACKEND if attribute == words[BACKEND] else _field(words, attribute, TYPE, NAME)
        if field == NONE:
            owners[index] = OTHER
            continue
        if row == NONE or about != subject:
            row, subject = _row(slots, guids, nodes, count, about), about
            count = max(count, row + 1)
        if nodes[row, field] != NONE:
            owners[index] = REPEAT
            continue
        if kind == _RETENTION:
            value = _row(slots, guids, nodes, count, value)
            count = max(count, value + 1)
        elif kind == _EXECUTION:
            event_owners[event] = row
            if field == START:
                nodes[row, THREAD] = threads[event]
        nodes[row, field], owners[index] = value, row
    return count


@kernel
def fold(
    guids: Any, nodes: Any, count: int, execution: int, marks: Any,
    span_ids: Any, span_times: Any, mentioned: Any, threads: Any,
) -> tuple[int, int, int]:  # fmt: skip
    """Turns each finished execution into a span, whose ids are places in `mentioned`."""
    spans = mentions = streaks = 0
    for row in range(count):
        marks[row] = NONE
    for row in range(count):
        start, end = nodes[row, START], nodes[row, END]
        if nodes[row, TYPE] != execution or nodes[row, PARENT] < 0 or nodes[row, RUNS] < 0:
            continue
        if not is_finished(start, end) or nodes[row, NAME] != NONE or marks[row] != NONE:
            continue
        if marks[nodes[row, PARENT]] == _FOLDED or marks[nodes[row, RUNS]] == _FOLDED:
            continue
        if nodes[row, PARENT] == row or nodes[row, RUNS] == row:
            continue
        for field in range(2):
            other = nodes[row, PARENT + field]
            if marks[other] == NONE:
                marks[other], mentioned[mentions] = mentions, guids[other]
                mentions += 1
            span_ids[SPAN_PARENT + field, spans] = marks[other]
        if streaks == 0 or threads[TID, streaks - 1] != nodes[row, THREAD]:
            threads[TID, streaks], threads[STREAK, streaks] = nodes[row, THREAD], 0
            streaks += 1
        threads[STREAK, streaks - 1] += 1
        span_times[SPAN_START, spans], span_times[SPAN_DURATION, spans] = start, end - start
        marks[row] = _FOLDED
        spans += 1
    return spans, mentions, streaks


@kernel
def unfolded(owners: Any, marks: Any, kept: Any) -> int:
    """Lists the records that went into no span."""
    count = 0
    for index in range(len(owners)):
        if owners[index] < 0 or marks[owners[index]] != _FOLDED:
            kept[count] = index
            count += 1
    return count


class Nodes:
    """Runs `link` over relationships and events, each given as the rows that `decode` names."""

    def __init__(
        self, types: NDArray[np.uint8], links: Any, events: Any, words: Ints, spare: int = 0
    ) -> None:
        room = 2 * len(types) + spare + 1
        self.slots = slots_for(room)
        self.guids = np.empty(room, np.int64)
        self.fields = np.empty((room, FIELDS), np.int64)
        self.owners = np.empty(len(types), np.int32)
        self.event_owners = np.empty(len(events[d.TIME]), np.int32)
        times, threads, event_guids = events
        self.count = link.sized(len(types))(
            types, links[d.HEAD], links[d.TAIL], links[d.ATTRIBUTE], times, threads, event_guids, words,
            self.slots, slots_for(len(times)), self.guids, self.fields, self.owners, self.event_owners,
        )  # fmt: skip

    def rows(self, guids: Ints) -> NDArray[np.int32]:
        """New GUIDs get empty rows, out of `spare`."""
        rows = np.empty(len(guids), np.int32)
        self.count = find_rows.sized(len(guids))(self.slots, self.guids, self.fields, self.count, guids, rows)
        return rows

    def __getitem__(self, field: int) -> Ints:
        return self.fields[: self.count, field]
