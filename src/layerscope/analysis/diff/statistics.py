"""How long something takes, and how sure we can be that two such times differ.

Other work on the machine only ever adds time, so a low quantile holds still between runs where the median
and the mean do not. Arrays have one row for each thing that is timed, and one column for each inference.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

QUIET = 0.1
MEDIAN = 0.5
# No order of three times against three others is rare enough to be evidence.
MIN_INFERENCES = 4
# What identical runs are taken to differ by until several show it, and how many runs that is worth.
RUN_SPREAD = 0.02
_RUN_SPREAD_WEIGHT = 2
# A layer of a few microseconds moves by about this much with the state of the caches.
_CLOCK_NOISE_NS = 500.0
_Z_95 = 1.96
_NORMAL_ENOUGH = 500


class Level(NamedTuple):
    """A time in one run, with the variance that the run's own inferences show for it."""

    value: Floats
    variance: Floats


class Difference(NamedTuple):
    before: Floats
    after: Floats
    standard_error: Floats
    degrees_of_freedom: Floats

    def margin(self, error_rate: float) -> Floats:
        """Half the width of the interval that misses the true change at this rate."""
        degrees = np.clip(self.degrees_of_freedom, 1, _NORMAL_ENOUGH).astype(int).tolist()
        return np.asarray(self.standard_error * [student_t(error_rate, each) for each in degrees], np.float64)


def level(times: NDArray[np.number], quantile: float = QUIET) -> Level:
    """The quantile of each row. Its error is read off the neighbouring quantiles."""
    ordered = np.sort(times, axis=1)
    reach = _Z_95 * np.sqrt(quantile * (1 - quantile) / _independent_samples(times, ordered))
    low, high = np.maximum(quantile - reach, 0), np.minimum(quantile + reach, 1)
    error = (_quantile(ordered, high) - _quantile(ordered, low)) / (high - low) * reach / _Z_95
    return Level(_quantile(ordered, np.full(len(times), quantile)), error**2)


def _quantile(ordered: NDArray[np.number], quantiles: Floats) -> Floats:
    position = quantiles * (ordered.shape[1] - 1)
    rows, below = np.arange(len(ordered)), position.astype(int)
    lower, upper = ordered[rows, below], ordered[rows, np.ceil(position).astype(int)]
    return np.asarray(lower + (position - below) * (upper - lower), np.float64)


def _independent_samples(times: NDArray[np.number], ordered: NDArray[np.number]) -> Floats:
    """Slow inferences come in spells. Independent ones would cross their median at every other step."""
    count = times.shape[1]
    above = times > ordered[:, (count - 1) // 2, None]
    crossings = np.count_nonzero(above[:, 1:] != above[:, :-1], axis=1)
    crossing_rate = np.minimum((crossings + 1) / (count + 1), 0.5)
    return np.asarray(np.maximum(count * crossing_rate / (1 - crossing_rate), 1), np.float64)


class _Side(NamedTuple):
    value: Floats
    runs: Floats
    within_variance: Floats
    relative_squares: Floats
    degrees_of_freedom: Floats


def _side(levels: Sequence[Level]) -> _Side:
    """Yuen's trimmed mean of the runs, so that one disturbed run in five does not count. NaN is absent."""
    values, variances = np.array([run.value for run in levels]), np.array([run.variance for run in levels])
    order = np.argsort(values, axis=0)
    values, variances = np.take_along_axis(values, order, 0), np.take_along_axis(variances, order, 0)
    count = np.count_nonzero(~np.isnan(values), axis=0)
    trimmed, rank, rows = count // 5, np.arange(len(levels))[:, None], np.arange(values.shape[1])
    is_kept, kept = (rank >= trimmed) & (rank < count - trimmed), count - 2 * trimmed
    value = values.sum(axis=0, where=is_kept) / kept
    winsorised = np.clip(values, values[trimmed, rows], values[count - trimmed - 1, rows])
    squares = np.nanvar(winsorised, axis=0) * count / np.maximum(value, 1) ** 2
    return _Side(value, kept * 1.0, variances.sum(axis=0, where=is_kept) / kept, squares, kept - 1.0)


def typical(levels: Sequence[Level]) -> Floats:
    """The time that stands for all the runs."""
    return _side(levels).value


def difference(before: Sequence[Level], after: Sequence[Level]) -> Difference:
    """Compares two sets of runs. The more runs there are, the more their spread replaces the assumed one."""
    sides = _side(before), _side(after)
    seen = sides[0].degrees_of_freedom + sides[1].degrees_of_freedom
    weight = seen + _RUN_SPREAD_WEIGHT
    spread_seen = (sides[0].relative_squares + sides[1].relative_squares) / np.maximum(seen, 1)
    assumed, measured = np.zeros_like(seen), np.zeros_like(seen)
    for side in sides:
        one_run = (RUN_SPREAD * side.value) ** 2 + side.within_variance + _CLOCK_NOISE_NS**2
        # The spread between a side's runs includes the noise within them. A lone run has only its own.
        assumed += one_run * _RUN_SPREAD_WEIGHT / weight / side.runs
        assumed += np.where(side.runs == 1, side.within_variance * seen / weight, 0)
        measured += spread_seen * side.value**2 / side.runs
    variance = assumed + measured
    degrees = np.maximum(seen, 1) * (variance / np.maximum(measured, variance / _NORMAL_ENOUGH)) ** 2
    return Difference(sides[0].value, sides[1].value, np.sqrt(variance), degrees)


@cache
def student_t(error_rate: float, degrees_of_freedom: int) -> float:
    """The two-sided critical value. With t = sqrt(df) / tan(angle), the density is sin(angle) ** (df - 1)."""
    edges = np.linspace(0, np.pi / 2, 4097)
    tail = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(error_rate, np.append(0, tail / tail[-1]), edges)
    return float(np.sqrt(degrees_of_freedom) / np.tan(angle))
