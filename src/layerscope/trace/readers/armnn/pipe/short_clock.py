"""Repairs the times of Arm NN 20.08 on 32-bit machines, which has only 32 bits for them.

They arrive with their sign extended, and start again every 4.29 s.
"""

import numpy as np

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.arrays import Ints
from layerscope.trace.readers.armnn.pipe.streams import Stream

_PERIOD_NS = 1 << 32
_HALF = _PERIOD_NS // 2
# A thread can be interrupted between taking an event's GUID and reading the clock.
_LONGEST_STEP_BACK_NS = _PERIOD_NS - 4_000_000_000
_LONGEST_WAIT_NS = 3_000_000_000  # of an event, before it is sent
_LONG_STEP_NS = 1_000_000_000
_MAY_BE_TOO_SHORT = Problem(
    ProblemKind.LIMIT,
    "The clock of this 32-bit build of Arm NN starts again every 4.29 s. A layer or a pause of over 4 s "
    "appears shorter than it was. Later releases, such as 23.08, do not have this fault.",
)


def fits_short_clock(stream: Stream, *times: Ints) -> bool:
    is_armnn = stream.metadata is not None and stream.metadata.software_version.startswith("Armnn")
    return is_armnn and all(part.min(initial=0) >= -_HALF and part.max(initial=0) < _HALF for part in times)


class ShortClock:
    """Makes the times count on. Given the parts of a live stream in turn, it keeps them on one clock."""

    def __init__(self) -> None:
        self._now: int | None = None  # of the latest sample, or without samples of the latest event
        self._has_samples = False

    def repair(
        self, event_times: Ints, event_guids: Ints, sample_times: Ints, early_samples: int
    ) -> list[Problem]:
        """Works in place. A later part has only new samples, but its events start with old ones."""
        order = np.argsort(event_guids, kind="stable")  # which is the order of their times
        times, is_later_part = event_times[order], self._now is not None
        if not len(times) and not len(sample_times):
            return []
        if self._now is None:
            # Sampling starts first. The extra period keeps a step back from giving a negative time.
            self._now = int(sample_times[0] if len(sample_times) else times[0]) + _PERIOD_NS
        sample_times[:] = _counted_on(sample_times, self._now)
        # A timeline that came on late follows the last of the samples that were sent before it.
        start = int(sample_times[early_samples - 1]) if early_samples else self._now
        times = _counted_on(times, 2 * _LONGEST_STEP_BACK_NS if is_later_part else start)
        if len(sample_times):
            self._now, self._has_samples = int(sample_times[-1]), True
        if len(times) and is_later_part:
            # The last event came shortly before the latest sample, or else after the last part's events.
            earliest = self._now - _LONGEST_WAIT_NS if self._has_samples else self._now
            times += max(_counted_on(times[-1:], earliest)[0] - times[-1], 0)
        if not self._has_samples:
            self._now = int(times[-1])
        event_times[order] = times
        return [_MAY_BE_TOO_SHORT] if (np.diff(times) > _LONG_STEP_NS).any() else []


def _counted_on(times: Ints, start: int) -> Ints:
    """Adds whole periods, so that each time follows the one before it, and the first follows `start`."""
    steps = (np.diff(times, prepend=start) + _LONGEST_STEP_BACK_NS) % _PERIOD_NS - _LONGEST_STEP_BACK_NS
    counted: Ints = start + np.cumsum(steps)
    return counted
