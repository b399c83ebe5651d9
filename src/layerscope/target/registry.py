"""Builds a counter directory, and refuses what the protocol or Arm's tools would not take."""

from __future__ import annotations

import math
import re

from layerscope.errors import EncodeError
from layerscope.wire.binary import encode_text
from layerscope.wire.counter_directory import (
    Category,
    Counter,
    CounterClass,
    CounterDirectory,
    CounterSet,
    Device,
    Interpolation,
)

LAST_UID = 0xFFFF


class CounterRegistry:
    """Counters have one range of uids. Devices and sets share another, in which 0 means none."""

    def __init__(self) -> None:
        self._devices: dict[str, Device] = {}
        self._sets: dict[str, CounterSet] = {}
        self._categories: dict[str, dict[str, Counter]] = {}
        self._owners: dict[int, Counter] = {}
        self._next_uid = 0

    @property
    def directory(self) -> CounterDirectory:
        categories = (Category(name, tuple(found.values())) for name, found in self._categories.items())
        return CounterDirectory(tuple(self._devices.values()), tuple(self._sets.values()), tuple(categories))

    def has_category(self, name: str) -> bool:
        return name in self._categories

    def add_category(self, name: str) -> None:
        _check_identifier("a category's name", name)
        _check_new("category", name, name in self._categories)
        self._categories[name] = {}

    def add_device(self, name: str, cores: int = 0) -> Device:
        _check_text("a device's name", name)
        _check_new("device", name, name in self._devices)
        _check_range("a device's cores", cores)
        self._devices[name] = device = Device(self._next_group_uid(), name, cores)
        return device

    def add_counter_set(self, name: str, at_once: int = 0) -> CounterSet:
        _check_identifier("a counter set's name", name)
        _check_new("counter set", name, name in self._sets)
        _check_range("the size of a counter set", at_once)
        self._sets[name] = counter_set = CounterSet(self._next_group_uid(), name, at_once)
        return counter_set

    def add_counter(
        self,
        category: str,
        name: str,
        description: str = "",
        *,
        units: str | None = None,
        counter_class: CounterClass = CounterClass.DELTA,
        interpolation: Interpolation = Interpolation.LINEAR,
        multiplier: float = 1.0,
        device: Device | None = None,
        counter_set: CounterSet | None = None,
        cores: int | None = None,
        uid: int | None = None,
    ) -> Counter:
        """The counter owns one uid for each of `cores`, which are its device's by default."""
        if category not in self._categories:
            raise EncodeError(f"the category {category!r} is not registered")
        _check_text("a counter's name", name)
        _check_new(f"counter of {category}", name, name in self._categories[category])
        # Arm's directory refuses an empty description.
        _check_text("a counter's description", description or name)
        if units is not None:
            _check_identifier("units", units)
        if counter_class not in tuple(CounterClass) or interpolation not in tuple(Interpolation):
            raise EncodeError("a counter's class and its interpolation are each 0 or 1")
        if not multiplier or not math.isfinite(multiplier):
            raise EncodeError(f"a multiplier must be finite and not 0, not {multiplier}")
        for group, known in ((device, self._devices), (counter_set, self._sets)):
            if group and known.get(group.name) != group:
                raise EncodeError(f"{group} is not registered")
        uids = self._free_uids(uid, (device.cores if device else 0) if cores is None else cores)
        counter = Counter(
            uids[0],
            uids[-1],
            name,
            description or name,
            units,
            CounterClass(counter_class),
            Interpolation(interpolation),
            multiplier,
            device.uid if device else 0,
            counter_set.uid if counter_set else 0,
        )
        self._categories[category][name] = counter
        self._owners.update(dict.fromkeys(uids, counter))
        self._next_uid = max(self._next_uid, uids.stop)
        return counter

    def _free_uids(self, first: int | None, cores: int) -> range:
        _check_range("a counter's cores", cores)
        first = self._next_uid if first is None else first
        _check_range("a counter's uid", first)
        uids = range(first, first + max(cores, 1))
        _check_range("a counter's last uid", uids[-1])
        for uid in uids:
            if uid in self._owners:
                raise EncodeError(f"uid {uid} already belongs to {self._owners[uid].name!r}")
        return uids

    def _next_group_uid(self) -> int:
        uid = len(self._devices) + len(self._sets) + 1
        _check_range("the number of devices and counter sets", uid)
        return uid


def _check_text(what: str, text: str) -> None:
    if not text:
        raise EncodeError(f"{what} cannot be empty")
    encode_text(text)


def _check_identifier(what: str, text: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_]+", text):
        raise EncodeError(f"{what} must be made of letters, digits and _, not {text!r}")


def _check_new(what: str, name: str, exists: bool) -> None:
    if exists:
        raise EncodeError(f"there is already a {what} named {name!r}")


def _check_range(what: str, value: int) -> None:
    if not isinstance(value, int) or not 0 <= value <= LAST_UID:
        raise EncodeError(f"{what} must be a whole number from 0 to {LAST_UID:,}, not {value}")
