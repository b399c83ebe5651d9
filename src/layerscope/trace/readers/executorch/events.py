"""Takes the events out of an ETDump. The numbers in this file are the slots of its FlatBuffers schema.

A dump has millions of small tables, so each field is read for all of them at once.
"""

from collections import defaultdict
from itertools import count

import numpy as np
import polars as pl

from layerscope.errors import DecodeError
from layerscope.trace.self_time import Ints
from layerscope.trace.source import Data

NAME_LIMIT = 1 << 12


def _read(data: Data, positions: Ints, dtype: str) -> Ints:
    size = np.dtype(dtype).itemsize
    outside = (positions < 0) | (positions > len(data) - size)
    if outside.any():
        raise DecodeError("an offset points outside the file", int(positions[outside.argmax()]))
    # One item begins at each byte, since a field need not be aligned in the file.
    items = np.ndarray(max(len(data) - size + 1, 0), dtype, data, strides=(1,))
    return items[positions].astype(np.int64)


class _FlatTables:
    """Many tables of one kind. Each method returns an array with an item for each of them."""

    def __init__(self, data: Data, pointers: Ints) -> None:
        self._data = data
        self._positions = pointers + _read(data, pointers, "<u4")
        # A vtable says where a table has each field.
        self._vtables = self._positions - _read(data, self._positions, "<i4")
        self._vtable_sizes = _read(data, self._vtables, "<u2")

    def fields(self, slot: int) -> Ints:
        """Returns where each table has the field, or 0 if it has none."""
        entry = 4 + 2 * slot
        has_entry = self._vtable_sizes > entry
        offsets = _read(self._data, np.where(has_entry, self._vtables + entry, 0), "<u2")
        return np.where(has_entry & (offsets > 0), self._positions + offsets, 0)

    def numbers(self, slot: int, dtype: str, default: int) -> Ints:
        fields = self.fields(slot)
        return np.where(fields > 0, _read(self._data, fields, dtype), default)

    def lists(self, slot: int) -> tuple[Ints, Ints]:
        """Returns where the items of each table's list begin, and how many there are."""
        fields = self.fields(slot)
        heads = np.where(fields > 0, fields + _read(self._data, fields, "<u4"), 0)
        return heads + 4, np.where(fields > 0, _read(self._data, heads, "<u4"), 0)

    def listed_tables(self, slot: int) -> tuple["_FlatTables", Ints]:
        """Returns the tables in all the lists, and the place among these tables of each one's owner."""
        starts, counts = self.lists(slot)
        if 4 * counts.sum() > len(self._data):
            raise DecodeError("its lists hold more items than fit in the file", int(starts[counts.argmax()]))
        owner = np.repeat(np.arange(len(counts)), counts)
        place = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
        return _FlatTables(self._data, starts[owner] + 4 * place), owner


def read_events(data: Data) -> pl.DataFrame:
    """Returns them in the order of their end, with times in ticks. A block is one run, or the set-up."""
    has_size = data[8:12] == b"ED00"
    if has_size and (size := 4 + int.from_bytes(data[:4], "little")) > len(data):
        # The tables that say where each field is come last, so no part can be read without the end.
        raise DecodeError(f"it should have {size:,} bytes, and ends", len(data))
    blocks, _ = _FlatTables(data, np.array([4 if has_size else 0])).listed_tables(1)
    entries, block = blocks.listed_tables(3)
    pointers = entries.fields(0)  # an entry without this field is an allocation or a tensor, and has no times
    events, block = _FlatTables(data, pointers[pointers > 0]), block[pointers > 0]

    # A delegate's step has no name, but a text or a number that identifies it.
    (name_at, name_size), (step_at, step_size) = events.lists(0), events.lists(4)
    starts, sizes = np.where(name_size > 0, name_at, step_at), np.where(name_size > 0, name_size, step_size)
    ends = starts + np.minimum(sizes, NAME_LIMIT)
    numbers = events.numbers(3, "<i4", -1)
    places: dict[bytes | int, int] = defaultdict(count().__next__)  # a new key gets the next number
    label = [
        places[data[start:end] or number]
        for start, end, number in zip(starts.tolist(), ends.tolist(), numbers.tolist(), strict=True)
    ]
    labels = [
        f"step {key}" if isinstance(key, int) else key.decode(errors="backslashreplace") for key in places
    ]
    return pl.DataFrame({"block": block}).with_columns(
        label=pl.Series(labels, dtype=pl.Categorical).gather(pl.Series(label, dtype=pl.UInt32)),
        instruction=events.numbers(2, "<i4", -1),
        start=events.numbers(6, "<i8", 0),
        end=events.numbers(7, "<i8", 0),
    )
