"""Tells which clock a target uses. Arm NN 20.08 and 23.08 differ, and their streams do not name it."""

from __future__ import annotations

import time
from math import inf


class TargetClock:
    """A time arrives soon after it was taken, and never before. The clock that fits this best is chosen."""

    def __init__(self) -> None:
        self.times_seen = 0
        self._least_delays = dict.fromkeys((time.CLOCK_MONOTONIC, time.CLOCK_MONOTONIC_RAW), inf)

    def observe(self, time_ns: int) -> None:
        """Takes a time that has just arrived from the target."""
        self.times_seen += 1
        for clock, least in self._least_delays.items():
            self._least_delays[clock] = min(least, time.clock_gettime_ns(clock) - time_ns)

    def offset_ns(self) -> int:
        """Returns what to add to a recent time of CLOCK_MONOTONIC, to get the target's."""
        possible = {clock: delay for clock, delay in self._least_delays.items() if delay >= 0}
        clock = min(possible, key=possible.__getitem__, default=time.CLOCK_MONOTONIC)
        return 0 if clock == time.CLOCK_MONOTONIC else time.clock_gettime_ns(clock) - time.monotonic_ns()
