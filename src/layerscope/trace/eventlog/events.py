"""An event's measurements and children. Times stay in microseconds, one for each inference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.eventlog.keys import Node, split_key
from layerscope.trace.eventlog.lines import UNFINISHED

Values = list[Any]

_MICROSECONDS = {"us": 1, "ms": 1e3, "ns": 1e-3}
_KERNEL = re.compile(r"\w*KernelTimer/(\d{1,9}): (?:(.*)_#\d+|([^\0]*))", re.DOTALL | re.ASCII)
_NUMBER = itemgetter(0)
_LATEST_NS = 2.0**62


class UnreadableError(Exception):
    """A document whose numbers cannot be trusted. The message says why, after "it"."""


@dataclass(slots=True)
class Event:
    wall: Values
    start: Values  # empty in the 2018 form
    kernel_names: Sequence[str] = ()
    kernel_times: Sequence[Values] = ()
    children: Sequence[tuple[int, str, Node]] = ()  # each with its running number and its label


def read_event(node: Node) -> Event:
    wall = _values(node) if "raw" in node else []  # the 2018 form
    start: Values = []
    stop: Node = {}
    others = []
    # This runs for each of up to a million members, hence one cheap test for the commonest case.
    for key, child in node.items():
        if type(child) is not dict:
            pass
        elif key[:15] != "Wall clock time":
            others.append((key, child))
        elif (which := key[15:20]) == " (Sto":
            stop = child
        elif which == " (Sta":
            start = _values(child)
        else:
            wall = _values(child)
    return _with_others(wall, start, stop, others) if others else Event(wall, start)


def _with_others(wall: Values, start: Values, stop: Node, others: list[tuple[str, Node]]) -> Event:
    kernels = []
    children = []
    for key, child in others:
        if kernel := _KERNEL.match(key):
            kernels.append((int(kernel[1]), kernel[2] or kernel[3] or "", _values(child)))
        elif child.get("type") != "Measurement":
            label, number = split_key(key)
            children.append((number, label, child))
    if len(children) > 1 and all(map(_NUMBER, children)):
        children.sort(key=_NUMBER)  # a tool may have sorted the keys
    if not kernels:
        return Event(wall, start, (), (), children)
    kernels.sort(key=_NUMBER)
    _, names, times = zip(*kernels, strict=True)
    if len(times[0]) > 1 and 0 < len(stopped := _values(stop)) < len(times[0]):
        *columns, wall, start, _ = _unshifted([*times, wall, start, stopped])
        return Event(wall, start, names, columns, children)
    return Event(wall, start, names, times, children)


def nanoseconds(*rows: Values) -> NDArray[np.float64]:
    """The rows end to end in whole nanoseconds, with NaN for whatever is no time."""
    array = _floats(rows)
    array *= 1000
    return np.rint(array, out=array)


def _floats(rows: Sequence[Values]) -> NDArray[np.float64]:
    count = sum(map(len, rows))
    try:
        array = np.fromiter(chain.from_iterable(rows), np.float64, count)
    except (TypeError, ValueError, OverflowError):
        numbers = (value if _is_number(value) else nan for value in chain.from_iterable(rows))
        array = np.fromiter(numbers, np.float64, count)
    array[~(np.abs(array) < _LATEST_NS / 1000)] = nan
    return array


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _LATEST_NS


def _values(measurement: Node) -> Values:
    values, unit = measurement.get("raw"), measurement.get("unit")
    if type(values) is not list:
        values = [] if values is None else [values]
    if unit == "us":
        return values
    if not values or (unit is None and UNFINISHED in measurement):
        return []
    if not isinstance(unit, str) or unit not in _MICROSECONDS:
        raise UnreadableError(f"has a time whose unit is {str(unit)[:20]!r}, and not us, ms or ns")
    return list(_floats([values]) * _MICROSECONDS[unit])


def _unshifted(columns: list[Values]) -> list[Values]:
    """Undoes what Arm NN does when the first inference runs extra kernels, such as reshaping weights.

    It files each later inference's values by position, so they stand that many measurements too early:
    the duration under a kernel's name, and a time of day under the duration's.
    """
    extra = sum(len(values) < len(columns[0]) for values in columns)
    later = [[0.0] * (len(columns[0]) - 1)] * extra + [values[1:] for values in columns[:-extra]]
    return [values[:1] + rest for values, rest in zip(columns, later, strict=True)]
