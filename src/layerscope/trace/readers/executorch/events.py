"""Takes the events out of an ETDump. The numbers in this file are the slots of its FlatBuffers schema.

A dump has millions of small tables, so each field is read for all of them at once.
"""

import numpy as np
import polars as pl

from layerscope.errors import DecodeError
from layerscope.trace.self_time import Ints
from layerscope.trace.source import Data

NAME_LIMIT = 1 << 12


class _Columns:
    def __init__(self, data: Data) -> None:
        self._data = data

    def read(self, positions: Ints, dtype: str) -> Ints:
        size = np.dtype(dtype).itemsize
        outside = (positions < 0) | (positions > len(self._data) - size)
        if outside.any():
            raise DecodeError("an offset points outside the file", int(positions[outside.argmax()]))
        # One item begins at each byte, since a field need not be aligned in the file.
        items = np.ndarray(max(len(self._data) - size + 1, 0), dtype, self._data, strides=(1,))
        return items[positions].astype(np.int64)

    def follow(self, pointers: Ints) -> Ints:
        return pointers + self.read(pointers, "<u4")

    def fields(self, tables: Ints, slot: int) -> Ints:
        """Returns where each table has the field, or 0 if it has none."""
        vtables = tables - self.read(tables, "<i4")
        entry = 4 + 2 * slot
        has_entry = self.read(vtables, "<u2") > entry
        offsets = np.where(has_entry, self.read(np.where(has_entry, vtables + entry, 0), "<u2"), 0)
        return np.where(offsets > 0, tables + offsets, 0)

    def numbers(self, tables: Ints, slot: int, dtype: str, default: int) -> Ints:
        fields = self.fields(tables, slot)
        return np.where(fields > 0, self.read(fields, dtype), default)

    def lists(self, tables: Ints, slot: int) -> tuple[Ints, Ints]:
        """Returns where the items of each table's list begin, and how many there are."""
        fields = self.fields(tables, slot)
        heads = np.where(fields > 0, self.follow(fields), 0)
        return heads + 4, np.where(fields > 0, self.read(heads, "<u4"), 0)

    def tables(self, owners: Ints, slot: int) -> tuple[Ints, Ints]:
        """Returns the tables in the owners' lists, and the place in `owners` of each one's owner."""
        starts, counts = self.lists(owners, slot)
        if 4 * counts.sum() > len(self._data):
            raise DecodeError("its lists hold more items than fit in the file", int(starts[counts.argmax()]))
        owner = np.repeat(np.arange(len(owners)), counts)
        place = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
        return self.follow(starts[owner] + 4 * place), owner


def read_events(data: Data) -> pl.DataFrame:
    """Returns them in the order of their end, with times in ticks. A block is one run, or the set-up."""
    columns = _Columns(data)
    has_size = data[8:12] == b"ED00"
    if has_size and (size := 4 + int.from_bytes(data[:4], "little")) > len(data):
        # The tables that say where each field is come last, so no part can be read without the end.
        raise DecodeError(f"it should have {size:,} bytes, and ends", len(data))
    blocks, _ = columns.tables(columns.follow(np.array([4 if has_size else 0])), 1)
    events, block = columns.tables(blocks, 3)
    pointers = columns.fields(events, 0)
    events, block = columns.follow(pointers[pointers > 0]), block[pointers > 0]

    # A delegate's step has no name, but a text or a number that identifies it.
    (name_at, name_size), (step_at, step_size) = columns.lists(events, 0), columns.lists(events, 4)
    starts, sizes = np.where(name_size > 0, name_at, step_at), np.where(name_size > 0, name_size, step_size)
    ends = starts + np.minimum(sizes, NAME_LIMIT)
    numbers = columns.numbers(events, 3, "<i4", -1)
    places: dict[bytes | int, int] = {}
    label = [
        places.setdefault(data[start:end] or number, len(places))
        for start, end, number in zip(starts.tolist(), ends.tolist(), numbers.tolist(), strict=True)
    ]
    labels = [
        f"step {key}" if isinstance(key, int) else key.decode(errors="backslashreplace") for key in places
    ]
    return pl.DataFrame({"block": block}).with_columns(
        label=pl.Series(labels, dtype=pl.Categorical).gather(label),
        instruction=columns.numbers(events, 2, "<i4", -1),
        start=columns.numbers(events, 6, "<i8", 0),
        end=columns.numbers(events, 7, "<i8", 0),
    )
