"""The counter directory: which counters a target has, and what their values mean."""

from __future__ import annotations

from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple, Sequence

from layerscope.wire.binary import Body, ByteOrder, encode_name, encode_string, halves
from layerscope.wire.packets import Header, Packet

_HEAD_SIZE = 24
_COUNTER = "IIIdIII"
_COUNTER_SIZE = 32
# Offsets can point many records at one long text, so a small packet could ask for endless work.
_REREAD_LIMIT = 64

ARMNN_CATEGORY = "ArmNN_Runtime"
INFERENCES_RUN = "Inferences run"


class CounterClass(IntEnum):
    DELTA = 0
    ABSOLUTE = 1


class Interpolation(IntEnum):
    LINEAR = 0
    STEP = 1


class Device(NamedTuple):
    uid: int
    name: str
    cores: int = 0


class CounterSet(NamedTuple):
    """`at_once` is how many of its counters can be sampled together."""

    uid: int
    name: str
    at_once: int = 0


class Counter(NamedTuple):
    """A per-core counter owns the uids from `uid` to `last_uid`. A `device` or `counter_set` of 0 is none."""

    uid: int
    last_uid: int
    name: str
    description: str = ""
    units: str | None = None
    counter_class: CounterClass = CounterClass.DELTA
    interpolation: Interpolation = Interpolation.LINEAR
    multiplier: float = 1.0
    device: int = 0
    counter_set: int = 0

    @property
    def uids(self) -> range:
        return range(self.uid, self.last_uid + 1)


class Category(NamedTuple):
    name: str
    counters: tuple[Counter, ...] = ()


class CounterDirectory(NamedTuple):
    """`running_totals` marks release 20.02, whose own counters are totals although declared as deltas."""

    devices: tuple[Device, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()
    categories: tuple[Category, ...] = ()
    running_totals: bool = False

    @property
    def counters(self) -> tuple[Counter, ...]:
        return tuple(counter for category in self.categories for counter in category.counters)

    def to_packet(self, order: ByteOrder = ByteOrder.LITTLE) -> Packet:
        groups = (
            [
                order.pack("II", halves(d.uid, d.cores), 8) + encode_string(d.name, order)
                for d in self.devices
            ],
            [
                order.pack("II", halves(s.uid, s.at_once), 8) + encode_name(s.name, order)
                for s in self.counter_sets
            ],
            [_encode_category(category, order) for category in self.categories],
        )
        head, tables, pool = b"", b"", b""
        pool_at = _HEAD_SIZE + 4 * sum(map(len, groups))
        for records in groups:
            table_at = _HEAD_SIZE + len(tables)
            head += order.pack("II", halves(len(records), 0), table_at)
            tables += _encode_table(records, pool_at + len(pool) - table_at, order)
            pool += b"".join(records)
        return Packet(Header.COUNTER_DIRECTORY, head + tables + pool, order)

    @classmethod
    def from_packet(cls, packet: Packet) -> CounterDirectory:
        return _DirectoryReader(packet.reader()).directory()


def _encode_table(records: Sequence[bytes], first: int, order: ByteOrder) -> bytes:
    *offsets, _ = accumulate(map(len, records), initial=first)
    return order.pack(f"{len(offsets)}I", *offsets)


def _encode_category(category: Category, order: ByteOrder) -> bytes:
    records = [_encode_counter(counter, order) for counter in category.counters]
    name = encode_name(category.name, order)
    table = _encode_table(records, 4 * len(records) + len(name), order)
    return order.pack("III", halves(len(records), 0), 12, 12 + len(table)) + table + name + b"".join(records)


def _encode_counter(counter: Counter, order: ByteOrder) -> bytes:
    name, description = encode_string(counter.name, order), encode_string(counter.description, order)
    units = b"" if counter.units is None else encode_name(counter.units, order)
    fixed = order.pack(
        _COUNTER,
        halves(counter.last_uid, counter.uid),
        halves(counter.device, counter.counter_set),
        halves(counter.counter_class, counter.interpolation),
        counter.multiplier,
        _COUNTER_SIZE,
        _COUNTER_SIZE + len(name),
        _COUNTER_SIZE + len(name) + len(description) if units else 0,
    )
    return fixed + name + description + units


class _DirectoryReader:
    """Release 20.02 has the same records as later ones, but counts each offset from another place."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._head = body.unpack("6I", 0)
        self._old = self._head[1] == 0
        self._budget = _REREAD_LIMIT * len(body.data)

    def directory(self) -> CounterDirectory:
        devices, sets, categories = (self._records(table) for table in range(3))
        return CounterDirectory(
            tuple(Device(*self._named(at)) for at in devices),
            tuple(CounterSet(*self._named(at)) for at in sets),
            tuple(self._category(at) for at in categories),
            self._old,
        )

    def _records(self, table: int) -> list[int]:
        count, at = self._head[2 * table] >> 16, self._head[2 * table + 1]
        if not self._old:
            return self._table(at, count, at)
        after_tables = _HEAD_SIZE + 4 * sum(word >> 16 for word in self._head[::2])
        return self._table(_HEAD_SIZE + at, count, after_tables)

    def _table(self, at: int, count: int, origin: int) -> list[int]:
        return [origin + offset for offset in self._body.unpack(f"{count}I", at)] if count else []

    def _origin(self, record: int, fixed_size: int) -> int:
        return record + fixed_size if self._old else record

    def _string(self, at: int) -> str:
        text, end = self._body.string(at)
        self._budget -= end - at
        if self._budget < 0:
            raise self._body.error("its offsets point to the same records over and over", at)
        return text

    def _named(self, at: int) -> tuple[int, str, int]:
        word, name = self._body.unpack("II", at)
        return word >> 16, self._string(self._origin(at, 8) + name), word & 0xFFFF

    def _category(self, at: int) -> Category:
        if self._old:
            at += 4
        count, table, name = self._body.unpack("III", at)
        origin = self._origin(at, 12)
        counters = (
            self._counter(record) for record in self._table(origin + table, count >> 16, origin + table)
        )
        # 20.02 repeats a per-core counter's record for each core.
        return Category(self._string(origin + name), tuple(dict.fromkeys(counters)))

    def _counter(self, at: int) -> Counter:
        uids, owners, kinds, multiplier, name, description, units = self._body.unpack(_COUNTER, at)
        if kinds >> 16 > 1 or kinds & 0xFFFF > 1:
            raise self._body.error("a counter has an unknown class or interpolation", at)
        origin = self._origin(at, _COUNTER_SIZE)
        return Counter(
            uids & 0xFFFF,
            max(uids >> 16, uids & 0xFFFF),
            self._string(origin + name),
            self._string(origin + description),
            self._string(origin + units) if units else None,
            CounterClass(kinds >> 16),
            Interpolation(kinds & 0xFFFF),
            multiplier,
            owners >> 16,
            owners & 0xFFFF,
        )
