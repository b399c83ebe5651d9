"""The hot loop of the Perfetto export: encodes millions of events without making a message for each."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.reporters.export.timeline import INSTANT, NO_INFERENCE
from layerscope.trace.jit import inlined, kernel

SEQUENCE = 1  # Perfetto drops events that have none
INFERENCE_KEY = "inference"  # must be the first text that is interned
FIXED_FIELD = np.dtype([("tag", "<u2"), ("value", "<u8")])

_FIXED_BYTES = FIXED_FIELD.itemsize
_CHUNK_EVENTS = 1 << 14
_STEPS_PER_EVENT = 5
_MOST_FRAMING_BYTES = 64  # of one packet, besides its template and its fixed fields
# In the order in which `_encode` takes them.
_COLUMNS = ("track", "start_ns", "duration_ns", "depth", "inference", "template", "fields")

# Field number and wire type.
_PACKET, _TIMESTAMP, _SEQUENCE_ID, _TRACK_EVENT = 1 << 3 | 2, 8 << 3, 10 << 3, 11 << 3 | 2
_ANNOTATION, _TYPE, _TRACK_UUID = 4 << 3 | 2, 9 << 3, 11 << 3
_NAME_IID, _INT_VALUE = 1 << 3, 4 << 3
_SLICE_END = 2


def write_events(
    file: BinaryIO, events: pl.DataFrame, templates: list[bytes], fixed: NDArray[np.void]
) -> None:
    """Writes each event with its encoded template and the next `fields` of `fixed`, and ends the slices.

    The events come by track and start, with their depths, so that ends at equal times keep their order.
    """
    if events.is_empty():
        return
    template_bytes = np.frombuffer(bytearray().join(templates), np.uint8)
    template_at = np.cumsum([0, *map(len, templates)])
    template_sizes = np.diff(template_at)
    fixed_bytes = fixed.view(np.uint8)
    open_ends = np.empty(events["depth"].to_numpy().max() + 1, np.int64)
    encode: Callable[..., int] = _encode.sized(events.height * _STEPS_PER_EVENT)
    for first in range(0, events.height, _CHUNK_EVENTS):
        chunk = events.slice(first, _CHUNK_EVENTS)
        columns = {name: chunk[name].to_numpy().astype(np.int64) for name in _COLUMNS}
        # The depth of the next event says which slices end before it.
        after = first + chunk.height
        columns["depth"] = np.append(columns["depth"], events["depth"][after] if after < events.height else 0)
        used = columns["fields"].sum() * _FIXED_BYTES
        room = template_sizes[columns["template"]].sum() + used
        out = np.empty(room + (2 * chunk.height + len(open_ends)) * _MOST_FRAMING_BYTES, np.uint8)
        size = encode(*columns.values(), template_bytes, template_at, fixed_bytes, open_ends, out)
        file.write(out[:size].data)
        fixed_bytes = fixed_bytes[used:]


@inlined
def _size_of(value: int) -> int:
    """The bytes of a field's tag and of its varint."""
    size = 2
    while value > 0x7F:
        size, value = size + 1, value >> 7
    return size


@inlined
def _put(out: NDArray[np.uint8], at: int, tag: int, value: int) -> int:
    out[at] = tag
    while value > 0x7F:
        at += 1
        out[at] = value & 0x7F | 0x80
        value >>= 7
    out[at + 1] = value
    return at + 2


@inlined
def _copy(out: NDArray[np.uint8], at: int, source: NDArray[np.uint8], first: int, size: int) -> int:
    for offset in range(size):
        out[at + offset] = source[first + offset]
    return at + size


@inlined
def _open_packet(out: NDArray[np.uint8], at: int, time_ns: int, uuid: int, rest: int) -> int:
    """Writes all of a packet but the last `rest` bytes of its event."""
    event = _size_of(uuid) + rest
    at = _put(out, at, _PACKET, _size_of(time_ns) + _size_of(SEQUENCE) + _size_of(event) + event)
    at = _put(out, at, _TIMESTAMP, time_ns)
    at = _put(out, at, _SEQUENCE_ID, SEQUENCE)
    at = _put(out, at, _TRACK_EVENT, event)
    return _put(out, at, _TRACK_UUID, uuid)


@kernel
def _encode(
    track: NDArray[np.int64],
    start_ns: NDArray[np.int64],
    duration_ns: NDArray[np.int64],
    depth: NDArray[np.int64],
    inference: NDArray[np.int64],
    template: NDArray[np.int64],
    fields: NDArray[np.int64],
    template_bytes: NDArray[np.uint8],
    template_at: NDArray[np.int64],
    fixed_bytes: NDArray[np.uint8],
    open_ends: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> int:
    at = next_fixed = 0
    for index in range(len(track)):
        first = template_at[template[index]]
        template_size, fixed_size = template_at[template[index] + 1] - first, fields[index] * _FIXED_BYTES
        annotation = 0 if inference[index] == NO_INFERENCE else 4 + _size_of(inference[index])
        at = _open_packet(out, at, start_ns[index], track[index], template_size + fixed_size + annotation)
        at = _copy(out, at, template_bytes, first, template_size)
        at = _copy(out, at, fixed_bytes, next_fixed, fixed_size)
        next_fixed += fixed_size
        if annotation:
            at = _put(out, at, _ANNOTATION, annotation - 2)
            at = _put(out, at, _NAME_IID, 1)
            at = _put(out, at, _INT_VALUE, inference[index])
        deepest = depth[index]
        if duration_ns[index] == INSTANT:
            deepest -= 1
        else:
            open_ends[deepest] = start_ns[index] + duration_ns[index]
        for level in range(deepest, depth[index + 1] - 1, -1):
            at = _open_packet(out, at, open_ends[level], track[index], _size_of(_SLICE_END))
            at = _put(out, at, _TYPE, _SLICE_END)
    return at
