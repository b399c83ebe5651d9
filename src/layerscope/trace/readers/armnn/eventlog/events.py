"""An event's measurements and children. Times stay in microseconds, one for each inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.eventlog.keys import KEY_SUFFIX, Node, split_key
from layerscope.trace.readers.armnn.eventlog.lines import UNFINISHED

Values = list[Any]

_MICROSECONDS = {"us": 1, "ms": 1e3, "ns": 1e-3}
_NUMBER = itemgetter(0)
_LATEST_NS = 2.0**62


class UnreadableError(Exception):
    """A document whose numbers cannot be trusted. The message says why, after "it"."""


@dataclass(slots=True)
class Event:
    wall: Values
    start: Values  # empty in the 2018 form
    kernel_keys: Sequence[str]
    kernel_times: Sequence[Values]
    children: Sequence[tuple[int, str, Node]]  # each with its running number and its label


def read_event(node: Node) -> Event:
    wall = _values(node) if "raw" in node else []  # the 2018 form
    start: Values = []
    stop: Node = {}
    kernels = []
    times = []
    children = []
    # This runs for each of up to a million members, hence one cheap test for the commonest case.
    for key, child in node.items():
        if type(child) is not dict:
            pass
        elif key[:15] == "Wall clock time":
            if (which := key[15:20]) == " (Sto":
                stop = child
            elif which == " (Sta":
                start = _values(child)
            else:
                wall = _values(child)
        elif "KernelTimer/" in key:
            kernels.append(key)
            times.append(_values(child))
        elif child.get("type") != "Measurement":
            label, number = split_key(key)
            children.append((number, label, child))
    # A tool may have sorted the keys, which puts kernel 10 before kernel 2.
    if len(children) > 1 and all(map(_NUMBER, children)):
        children.sort(key=_NUMBER)
    if len(kernels) > 10:
        kernels.sort(key=lambda key: key.find(":"))
        times = [_values(node[key]) for key in kernels]
    if times and len(times[0]) > 1 and 0 < len(stopped := _values(stop)) < len(times[0]):
        *times, wall, start, _ = _unshifted([*times, wall, start, stopped])
    return Event(wall, start, kernels or (), times or (), children or ())


def kernel_names(keys: list[str]) -> pl.Series:
    """`NeonKernelTimer/0: NEIm2ColKernel_#8` is the key of `NEIm2ColKernel`."""
    return pl.Series(keys, dtype=pl.String).str.replace(r"^[^:]*: ?", "").str.replace(KEY_SUFFIX, "")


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
