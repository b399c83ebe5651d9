"""Reads the tables of a FlatBuffer by slot number, so that no generated code has to be imported."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flatbuffers.table import Table

from layerscope.errors import InputError
from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.source import Data, OpenFile

ITEM_LIMIT = 5_000_000


class DamagedError(Exception):
    """The file contradicts itself."""


@dataclass
class _Buffer:
    data: Data
    # Many tables can point to one long list, so a small damaged file could otherwise take hours.
    items_left: int
    position: int = 0


class FlatTable:
    def __init__(self, buffer: _Buffer, pointer: int) -> None:
        self._buffer = buffer
        buffer.position = pointer
        self._table = Table(buffer.data, pointer + struct.unpack_from("<I", buffer.data, pointer)[0])

    def number(self, slot: int, code: str) -> int:
        """`code` is that of the struct module. An absent field is 0."""
        at = self._field(slot)
        return int(struct.unpack_from("<" + code, self._buffer.data, at)[0]) if at else 0

    def table(self, slot: int) -> "FlatTable | None":
        at = self._field(slot)
        return FlatTable(self._buffer, at) if at else None

    def tables(self, slot: int) -> list["FlatTable"]:
        start, count = self._items(slot, 4)
        return [FlatTable(self._buffer, start + 4 * index) for index in range(count)]

    def integers(self, slot: int) -> list[int]:
        start, count = self._items(slot, 4)
        return list(struct.unpack_from(f"<{count}i", self._buffer.data, start))

    def shape(self, slot: int) -> list[int]:
        shape = self.integers(slot)
        if len(shape) > RANK_LIMIT:
            raise DamagedError(f"a tensor has {len(shape):,} dimensions")
        return shape

    def text(self, slot: int) -> str:
        start, count = self._items(slot, 1)
        return self._buffer.data[start : start + count].decode(errors="backslashreplace")

    def length(self, slot: int) -> int:
        """The length of a list of bytes, which are not read."""
        return self._vector(slot, 1)[1]

    def _field(self, slot: int) -> int:
        self._buffer.position = self._table.Pos
        offset: int = self._table.Offset(4 + 2 * slot)
        return self._buffer.position + offset if offset else 0

    def _vector(self, slot: int, item_size: int) -> tuple[int, int]:
        at = self._field(slot)
        if not at:
            return 0, 0
        start, count = self._table.Vector(at - self._table.Pos), self._table.VectorLen(at - self._table.Pos)
        if start + count * item_size > len(self._buffer.data):
            raise DamagedError("a list runs past the end of the file")
        return start, count

    def _items(self, slot: int, item_size: int) -> tuple[int, int]:
        start, count = self._vector(slot, item_size)
        self._buffer.items_left -= count * item_size // 4
        if self._buffer.items_left < 0:
            raise DamagedError(f"its lists hold more items than fit in the file, or more than {ITEM_LIMIT:,}")
        return start, count


@contextmanager
def root_table(file: OpenFile) -> Iterator[FlatTable]:
    """Any damage that the block meets becomes an InputError with its place."""
    buffer = _Buffer(file.data, min(len(file.data), ITEM_LIMIT))
    try:
        yield FlatTable(buffer, 0)
    except (DamagedError, struct.error, TypeError) as error:  # the library's error for a negative offset
        cause = str(error) if isinstance(error, DamagedError) else "an offset points outside the file"
        raise InputError(
            f"{file.name}: the model is damaged or cut short near byte {buffer.position:,}: {cause}"
        ) from None
