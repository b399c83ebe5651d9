"""Small operations on the arrays in which the reader holds GUIDs and rows."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Rows = NDArray[np.int32]
Mask = NDArray[np.bool_]
NONE = -1  # in place of a GUID, a row or a time


def first_of_each(values: Ints) -> Ints:
    """Returns the index at which each value first appears, in order."""
    return np.sort(np.unique(values, return_index=True)[1])


def look_up(wanted: Ints, keys: Ints, values: Ints) -> Ints:
    """Returns the value of the first key that equals each wanted one, or NONE."""
    keys, firsts = np.unique(keys, return_index=True)
    places = np.searchsorted(keys, wanted)
    is_found = (np.append(keys, NONE)[places] == wanted) & (wanted != NONE)
    return np.where(is_found, np.append(values[firsts], NONE)[places], NONE)


def null_where(values: NDArray[Any], mask: Mask) -> pl.Series:
    series = pl.Series(values)
    return series.scatter(np.flatnonzero(mask), None) if mask.any() else series
