"""Nested spans: which span encloses which, and the time that each has to itself."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.jit import kernel

Ints = NDArray[np.int64]
NO_PARENT = -1


def self_times(start_ns: Ints, duration_ns: Ints, parents: Ints) -> Ints:
    """Returns each span's duration, less the time in which any of its children was open.

    `parents` has the row of each span's parent, or NO_PARENT. Children can overlap, or outlast their parent.
    """
    child = np.flatnonzero(parents != NO_PARENT)
    parent = parents[child]
    # With the parents laid end to end, one running maximum merges the children that overlap in each.
    origin = (np.cumsum(duration_ns) - duration_ns)[parent]
    offset = start_ns[child] - start_ns[parent]
    begins = origin + np.clip(offset, 0, duration_ns[parent])
    ends = origin + np.clip(offset + duration_ns[child], 0, duration_ns[parent])
    order = np.argsort(begins, kind="stable")
    begins, ends = begins[order], np.maximum.accumulate(ends[order])
    begins[1:] = np.maximum(begins[1:], ends[:-1])
    own = duration_ns.copy()
    np.subtract.at(own, parent[order], ends - begins)
    return own


def enclosing_spans(threads: Ints, start_ns: Ints, duration_ns: Ints) -> Ints:
    """Returns the row of the innermost span that holds each span on its thread, or NO_PARENT.

    Of two spans with the same times, the earlier row is the parent.
    """
    order = np.lexsort((-duration_ns, start_ns, threads))
    parents = np.empty(len(order), np.int64)
    _find_parents.sized(len(order))(threads[order], (start_ns + duration_ns)[order], parents)
    rows = np.empty_like(parents)
    rows[order] = np.where(parents == NO_PARENT, NO_PARENT, order[parents])
    return rows


@kernel
def _find_parents(threads: Any, ends: Any, parents: Any) -> None:
    for span in range(len(threads)):
        parent = span - 1 if span and threads[span - 1] == threads[span] else NO_PARENT
        while parent != NO_PARENT and ends[parent] < ends[span]:
            parent = parents[parent]
        parents[span] = parent
