"""Repairs the times of Arm NN 20.08 on 32-bit machines, which has only 32 bits for them.

They arrive with their sign extended, and start again every 4.29 s.
"""

import numpy as np

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.decode import Ints
from layerscope.trace.readers.armnn.pipe.streams import Stream

_PERIOD_NS = 1 << 32
_HALF = _PERIOD_NS // 2
# A thread can be interrupted between taking an event's GUID and reading the clock.
_LONGEST_STEP_BACK_NS = _PERIOD_NS - 4_000_000_000
_LONG_STEP_NS = 1_000_000_000
_MAY_BE_TOO_SHORT = Problem(
    ProblemKind.LIMIT,
    "The clock of this 32-bit build of Arm NN starts again every 4.29 s. A layer or a pause of over 4 s "
    "appears shorter than it was. Later releases, such as 23.08, do not have this fault.",
)


def fits_short_clock(stream: Stream, *times: Ints) -> bool:
    is_armnn = stream.metadata is not None and stream.metadata.software_version.startswith("Armnn")
    return is_armnn and all(part.min(initial=0) >= -_HALF and part.max(initial=0) < _HALF for part in times)


def repair_times(event_times: Ints, event_guids: Ints, sample_times: Ints) -> list[Problem]:
    """Makes the times count on, in place. The order of the GUIDs is that of the events."""
    order = np.argsort(event_guids, kind="stable")
    # Sampling starts first, so the first sample puts both on one clock.
    first = sample_times[:1].copy()
    times = _unwrapped(np.concatenate([first, event_times[order]]))[len(first) :]
    event_times[order], sample_times[:] = times, _unwrapped(sample_times)
    return [_MAY_BE_TOO_SHORT] if (np.diff(times) > _LONG_STEP_NS).any() else []


def _unwrapped(times: Ints) -> Ints:
    steps = (np.diff(times, prepend=times[:1]) + _LONGEST_STEP_BACK_NS) % _PERIOD_NS - _LONGEST_STEP_BACK_NS
    # The extra period keeps a step back at the very start from giving a negative time.
    unwrapped: Ints = times[:1] + _PERIOD_NS + np.cumsum(steps)
    return unwrapped
