"""An event's measurements and children. Times stay in microseconds, one for each inference."""

from math import nan
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.eventlog.keys import Node, split_key
from layerscope.trace.eventlog.lines import UNFINISHED

Values = list[Any]

_MICROSECONDS = {"us": 1, "ms": 1e3, "ns": 1e-3}
_WALL, _START, _STOP = "Wall clock time", "Wall clock time (Start)", "Wall clock time (Stop)"
_LATEST_NS = 2.0**62


class UnreadableError(Exception):
    """A document whose numbers cannot be trusted. The message continues "the document at line N ..."."""


class Event(NamedTuple):
    wall: Values
    start: Values  # empty in the 2018 form
    kernels: list[tuple[str, Values]]
    children: list[tuple[str, Node]]


def read_event(node: Node) -> Event:
    wall = _values(node) if "raw" in node else []  # the 2018 form
    start: Values = []
    stop: Node = {}
    timed = []
    kernels = []
    children = []
    for key, child in node.items():
        if type(child) is not dict:
            continue
        if key.startswith(_WALL):
            if key.startswith(_STOP):
                stop = child
            elif key.startswith(_START):
                start = _values(child)
            else:
                wall = _values(child)
        elif "KernelTimer/" in key:
            timer, _, name = split_key(key)[0].partition(": ")
            timed.append((len(timer), timer, name, _values(child)))
        elif child.get("type") != "Measurement":
            children.append((*split_key(key), child))
    if timed:
        timed.sort(key=itemgetter(0, 1))  # by the number in `NeonKernelTimer/2`
        kernels = [(name, values) for _, _, name, values in timed]
        if "raw" in stop and len(stop_values := _values(stop)) < len(kernels[0][1]):
            columns = _unshifted([values for _, values in kernels] + [wall, start, stop_values])
            *kernel_columns, wall, start, _ = columns
            kernels = [(name, values) for (name, _), values in zip(kernels, kernel_columns, strict=True)]
    if len(children) > 1:
        children.sort(key=itemgetter(1))  # a tool may have sorted the keys
    return Event(wall, start, kernels, [(label, child) for label, _, child in children])


def nanoseconds(values: Values) -> NDArray[np.float64]:
    """Whole nanoseconds, with NaN for whatever is no time."""
    try:
        array = np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        raise UnreadableError('has something other than numbers under "raw"') from None
    array[~(np.abs(array) < _LATEST_NS / 1000)] = nan
    array *= 1000
    return np.rint(array, out=array)


def _values(measurement: Node) -> Values:
    values, unit = measurement.get("raw", []), measurement.get("unit")
    if type(values) is not list:
        values = [values]
    if unit == "us":
        return values
    if not values or (unit is None and UNFINISHED in measurement):
        return []
    if not isinstance(unit, str) or unit not in _MICROSECONDS:
        raise UnreadableError(f"has a time whose unit is {str(unit)[:20]!r}, and not us, ms or ns")
    return list(nanoseconds(values) * _MICROSECONDS[unit] / 1000)


def _unshifted(columns: list[Values]) -> list[Values]:
    """Undoes what Arm NN does when the first inference runs extra kernels, such as reshaping weights.

    It files each later inference's values by position, so they stand that many measurements too early:
    the duration under a kernel's name, and a time of day under the duration's.
    """
    extra = sum(len(values) < len(columns[0]) for values in columns)
    later = [[0.0] * (len(columns[0]) - 1)] * extra + [values[1:] for values in columns[:-extra]]
    return [values[:1] + rest for values, rest in zip(columns, later, strict=True)]
