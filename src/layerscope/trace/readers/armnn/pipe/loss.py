"""The signs that a stream lost data, for a stored capture and for a live one."""

import numpy as np
import polars as pl

from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints
from layerscope.wire.counter_directory import INFERENCES_RUN
from layerscope.wire.counters import CAPTURE_HEADS
from layerscope.wire.packets import Header

_PENDING_LIMIT = 10_000
# A damaged multiplier can make a count negative or infinite.
_COUNTS_INFERENCES = (pl.col("name") == INFERENCES_RUN) & pl.col("value").is_between(0, 1 << 32)


def loss_sentence(
    inferences: int,
    incomplete: int,
    orphans: int,
    missing: int,
    only_inputs: int = 0,
    undeclared: int = 0,
    strays: int = 0,
) -> str:
    """Takes the count of all inferences, and of each sign of loss. No loss gives an empty text."""
    signs = {
        f"of {inferences:,} inferences are incomplete and left out of the statistics": incomplete,
        "executions belong to inferences whose start is missing": orphans,
    }
    # These two also follow from the losses above, so they would only repeat them.
    if not any(signs.values()):
        signs["or more inferences were lost after their inputs"] = only_inputs
    signs["relationships refer to labels that are missing"] = undeclared
    if not any(signs.values()):
        signs["start or end events belong to nothing"] = strays
    signs[f'or more inferences did not arrive, as the "{INFERENCES_RUN}" counter shows'] = missing
    found = [f"{count:,} {text}" for text, count in signs.items() if count]
    return f"Data was lost: {'; '.join(found)}." if found else ""


class Activations:
    """Tells whether inferences may have run while the timeline was off. Those are counted, but not lost.

    A target sends the timeline directory when the timeline comes on. It sends the counter directory when it
    connects, and both directories whenever the host asks for them.
    """

    def __init__(self) -> None:
        self.came_on_late = self.came_on_again = False
        self._counter_directories = self._timeline_directories = 0

    def take(self, packet_kind: int) -> None:
        if packet_kind == Header.COUNTER_DIRECTORY:
            self._counter_directories += 1
        elif packet_kind == Header.TIMELINE_DIRECTORY:
            self._timeline_directories += 1
            self.came_on_again |= self._timeline_directories > max(self._counter_directories, 1)
        elif packet_kind in CAPTURE_HEADS:
            self.came_on_late |= self._timeline_directories < self._counter_directories


class CounterCheck:
    """Compares Arm NN's count of inferences with those that arrived. It can take a stream in parts.

    It compares only while the timeline was surely on: from its first inference to its last.
    """

    def __init__(self, came_on_late: bool) -> None:
        # After a late activation, the first samples also count inferences from before it.
        self._samples_to_skip = 2 if came_on_late else 0
        self._counted = self._arrived = 0
        self._first_start: int | None = None
        self._last_start = -1
        self._has_times = True
        # Samples after the last start, and starts after the last sample that was counted.
        self._times, self._counts = np.empty(0, np.int64), np.empty(0)
        self._starts_after_samples: Ints = np.empty(0, np.int64)

    def add(self, counters: pl.DataFrame, new_starts: Ints) -> None:
        """`new_starts` has a time for each inference that arrived, or NONE if its start did not."""
        self._arrived += len(new_starts)
        if len(starts := np.sort(new_starts[new_starts != NONE])):
            self._first_start = self._first_start or starts[0]
            self._last_start = max(self._last_start, starts[-1])
        new = counters.lazy().filter(_COUNTS_INFERENCES).select("time_ns", "value").collect()
        new_times, new_counts = (column.to_numpy() for column in new)
        # Some backends write the period in place of the time.
        self._has_times &= bool((np.diff(new_times) > 0).all())
        times, counts = np.append(self._times, new_times), np.append(self._counts, new_counts)
        due, later = np.flatnonzero(times <= self._last_start), np.flatnonzero(times > self._last_start)
        if self._samples_to_skip and self._first_start is not None:
            after_start = due[times[due] > self._first_start]
            due = after_start[self._samples_to_skip :]
            self._samples_to_skip -= len(after_start) - len(due)
        self._counted += int(counts[due].sum())
        starts = np.append(self._starts_after_samples, starts)
        if len(due):
            starts = starts[starts > times[due[-1]]]
        self._starts_after_samples = starts[-_PENDING_LIMIT:]
        self._times, self._counts = times[later[-_PENDING_LIMIT:]], counts[later[-_PENDING_LIMIT:]]

    def missing(self, ended: bool) -> int:
        """Until the end, later inferences make up for those that other threads have not sent yet."""
        arrived = self._arrived - len(self._starts_after_samples) if ended else self._arrived
        return max(0, self._counted - arrived) if self._has_times else 0
