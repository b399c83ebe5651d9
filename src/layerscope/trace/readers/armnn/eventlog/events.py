"""An event's measurements and children. Times stay in microseconds, one for each inference."""

from collections.abc import Sequence
from itertools import chain
from math import nan
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.eventlog.keys import MAX_DEPTH, Node, split_key

Values = list[Any]

_MICROSECONDS = {"us": 1, "ms": 1e3, "ns": 1e-3}
_NO_VALUES: Values = []  # shared, since a large log would need a million empty lists
_NUMBER = attrgetter("number")
_LATEST_NS = 2.0**62


class UnreadableError(Exception):
    """The numbers of a document cannot be trusted. The message completes a sentence that begins "it"."""


class TimedEvent(msgspec.Struct, gc=False):
    label: str
    number: int  # the running number, or 0
    node: Node
    wall: Values
    start: Values  # the 2018 form has only durations
    stop: Values
    stop_key: str = ""  # which has the running number of the event that the stop times belong to
    kernel_keys: Sequence[str] = ()
    kernel_times: Sequence[Values] = ()
    children: Sequence["TimedEvent"] = ()


def read_event(event_key: str, node: Node, depth: int = 0) -> TimedEvent:
    label, number = split_key(event_key)
    wall = _values(node) if "raw" in node else _NO_VALUES  # the 2018 form
    start = stop = _NO_VALUES
    if wall and len(node) == 2:
        return TimedEvent(label, number, node, wall, start, stop)
    stop_key = ""
    kernels = []
    times = []
    children = []
    # This loop runs a million times on a large log, and slices are faster than startswith().
    for key, child in node.items():
        if type(child) is not dict:
            continue
        if key[:15] == "Wall clock time":
            if (which := key[15:20]) == " (Sto":
                stop, stop_key = _values(child), key
            elif which == " (Sta":
                start = _values(child)
            else:
                wall = _values(child)
        elif "KernelTimer/" in key:
            kernels.append(key)
            times.append(_values(child))
        elif child.get("type") != "Measurement" and depth < MAX_DEPTH:
            children.append(read_event(key, child, depth + 1))
    # A tool may have sorted the keys, which puts kernel 10 before kernel 2.
    if len(children) > 1 and all(map(_NUMBER, children)):
        children.sort(key=_NUMBER)
    if len(kernels) > 10:
        kernels.sort(key=lambda key: key.find(":"))  # by the number of digits, and then as they are
        times = [_values(node[key]) for key in kernels]
    if times and len(stop) == 1 and len(times[0]) > 1:
        *times, wall, start, _ = _realigned([*times, wall, start, stop])
    elif len(wall) < len(start) == len(stop):  # some lines of the durations were lost
        wall = list((nanoseconds(stop) - nanoseconds(start)) / 1000)
    elif 0 < len(start) < len(wall) == len(stop):
        start = list((nanoseconds(stop) - nanoseconds(wall)) / 1000)
    return TimedEvent(
        label, number, node, wall, start, stop, stop_key, kernels or (), times or (), children or ()
    )


def nanoseconds(*rows: Values) -> NDArray[np.float64]:
    """Joins rows of microseconds into one array of whole nanoseconds. An invalid time becomes NaN."""
    count = sum(map(len, rows))
    try:
        array = np.fromiter(chain.from_iterable(rows), np.float64, count)
    except (TypeError, ValueError, OverflowError):
        numbers = (value if _is_number(value) else nan for value in chain.from_iterable(rows))
        array = np.fromiter(numbers, np.float64, count)
    array[(array >= _LATEST_NS / 1000) | (array <= -_LATEST_NS / 1000)] = nan
    array *= 1000
    return np.rint(array, out=array)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _LATEST_NS


def _values(measurement: Node) -> Values:
    values, unit = measurement.get("raw"), measurement.get("unit")
    if type(values) is not list:
        values = [] if values is None else [values]
    # The line with the unit may be lost, and Arm NN prints no other unit.
    if unit == "us" or unit is None or not values:
        return values
    if not isinstance(unit, str) or unit not in _MICROSECONDS:
        raise UnreadableError(f"has a time whose unit is {str(unit)[:20]!r}, and not us, ms or ns")
    return [value * _MICROSECONDS[unit] if _is_number(value) else nan for value in values]


def _realigned(columns: list[Values]) -> list[Values]:
    """Undoes what Arm NN does when the first inference runs extra kernels, such as reshaping weights.

    It files each later inference's values by position, so they stand that many measurements too early:
    the duration under a kernel's name, and a time of day under the duration's.
    """
    extra = sum(1 for values in columns if len(values) < len(columns[0]))
    zeros = [0.0] * (len(columns[0]) - 1)
    later = [zeros for _ in range(extra)] + [values[1:] for values in columns[:-extra]]
    return [values[:1] + rest for values, rest in zip(columns, later, strict=True)]
