"""How long something takes, and how sure we can be that two such times differ.

Arrays have one row for each thing that is timed, and one column for each inference.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.statistics import Floats, Ints, quantile

P10, MEDIAN, MEAN, P90, P99 = "p10", "median", "mean", "p90", "p99"
_ERROR_RATE = 0.05
# No order of three times against three others is rare enough to be evidence.
MIN_INFERENCES = 4
# Until several runs show their spread, identical runs are taken to differ by this share of their time,
_RUN_SPREAD = 0.02
# and by this share of the part above the undisturbed time, since other load on the machine may have added it.
_LOAD_SPREAD = 0.6
# A layer of a few microseconds moves by about this much with the state of the caches.
_CACHE_NOISE_NS = 500.0
_Z_95 = 1.96
_NORMAL_ENOUGH = 500


class Estimate(NamedTuple):
    """A statistic of one run, and the variance that is expected of it between identical runs."""

    value: Floats
    variance: Floats


class Difference(NamedTuple):
    before: Floats
    after: Floats
    standard_error: Floats
    degrees_of_freedom: Floats

    def margin(self) -> Floats:
        """Returns half the width of the 95% interval, widened to hold for all the rows together.

        The widening is Bonferroni's for a normal distribution, since the rows share most of their noise.
        """
        degrees = np.clip(self.degrees_of_freedom, 1, _NORMAL_ENOUGH).astype(int).tolist()
        widening = student_t(_ERROR_RATE / max(len(degrees), 1), _NORMAL_ENOUGH) / _Z_95
        factors = [student_t(_ERROR_RATE, each) * widening for each in degrees]
        return np.asarray(self.standard_error * factors, np.float64)


def quantile_of(statistic: str) -> float:
    """Reads `median`, `max`, or a percentile such as `p99`."""
    named = {MEDIAN: 0.5, "max": 1.0}
    return named[statistic] if statistic in named else float(statistic[1:]) / 100


def undisturbed(times: NDArray[np.number]) -> Floats:
    """Other load only adds time, so a low percentile is near the time that an idle machine would take."""
    return quantile(np.sort(times), quantile_of(P10))


def estimate(times: NDArray[np.number], statistic: str, undisturbed_ns: Floats | float) -> Estimate:
    """Returns the statistic of each row. The error of a percentile comes from the percentiles beside it."""
    ordered = np.sort(times)
    samples = _independent_samples(times, ordered)
    if statistic == MEAN:
        return with_run_spread(times.mean(axis=1), times.var(axis=1) / samples, undisturbed_ns)
    share = quantile_of(statistic)
    reach = np.maximum(_Z_95 * np.sqrt(share * (1 - share) / samples), 1e-9)
    low, high = np.maximum(share - reach, 0), np.minimum(share + reach, 1)
    error = (quantile(ordered, high) - quantile(ordered, low)) / (high - low) * reach / _Z_95
    return with_run_spread(quantile(ordered, share), error**2, undisturbed_ns)


def with_run_spread(value: Floats, variance: Floats | float, undisturbed_ns: Floats | float) -> Estimate:
    """Adds to the variance within a run what identical runs are assumed to differ by."""
    from_load = _LOAD_SPREAD * np.maximum(value - undisturbed_ns, 0)
    return Estimate(value, variance + (_RUN_SPREAD * value) ** 2 + from_load**2 + _CACHE_NOISE_NS**2)


def _independent_samples(times: NDArray[np.number], ordered: NDArray[np.number]) -> Floats:
    """Slow inferences come in a row. Independent ones would cross their median at every other step."""
    count = times.shape[1]
    above = times > ordered[:, (count - 1) // 2, None]
    crossings = np.count_nonzero(above[:, 1:] != above[:, :-1], axis=1)
    crossing_rate = np.minimum((crossings + 1) / (count + 1), 0.5)
    return np.asarray(np.maximum(count * crossing_rate / (1 - crossing_rate), 1), np.float64)


class Combined(NamedTuple):
    """A statistic over several runs."""

    value: Floats
    runs: Ints
    kept_runs: Ints
    expected_variance: Floats  # of one run
    relative_squares: Floats  # the sum of the runs' squared deviations, as shares of `value`

    def take(self, rows: Ints) -> "Combined":
        return Combined._make(column[rows] for column in self)


def combined(runs: Sequence[Estimate], statistic: str) -> Combined:
    """Takes NaN for a run that lacks a row.

    A percentile is Yuen's trimmed mean of the runs, which leaves out the highest and the lowest fifth.
    The mean counts every run, so that no slow inference is lost.
    """
    values, variances = np.array([run.value for run in runs]), np.array([run.variance for run in runs])
    order = np.argsort(values, axis=0)
    values, variances = np.take_along_axis(values, order, 0), np.take_along_axis(variances, order, 0)
    count = np.count_nonzero(~np.isnan(values), axis=0)
    trimmed = np.zeros_like(count) if statistic == MEAN else count // 5
    rank, rows = np.arange(len(runs))[:, None], np.arange(values.shape[1])
    is_kept, kept = (rank >= trimmed) & (rank < count - trimmed), count - 2 * trimmed
    value = values.sum(axis=0, where=is_kept) / kept
    winsorised = np.clip(values, values[trimmed, rows], values[count - trimmed - 1, rows])
    squares = np.nanvar(winsorised, axis=0) * count / np.maximum(value, 1) ** 2
    return Combined(value, count, kept, variances.sum(axis=0, where=is_kept) / kept, squares)


def difference(before: Combined, after: Combined) -> Difference:
    """The more runs there are, the more their measured spread replaces the expected one."""
    degrees_seen = np.maximum(before.kept_runs + after.kept_runs - 2, 1)
    spread_seen = (before.relative_squares + after.relative_squares) / degrees_seen
    weight = 1 / (before.runs + after.runs - 1)
    expected, measured = np.zeros_like(weight), np.zeros_like(weight)
    for side in (before, after):
        # The runs of the other side do not show whether a single run was disturbed.
        expected += side.expected_variance * np.where(side.runs == 1, 1, weight / side.runs)
        measured += spread_seen * side.value**2 / side.kept_runs
    variance = np.maximum(expected + measured, 1)  # a layer that never ran has none
    degrees = degrees_seen * (variance / np.maximum(measured, variance / _NORMAL_ENOUGH)) ** 2
    return Difference(before.value, after.value, np.sqrt(variance), degrees)


@cache
def student_t(error_rate: float, degrees_of_freedom: int) -> float:
    """The two-sided critical value. With t = sqrt(df) / tan(angle), the density is sin(angle) ** (df - 1)."""
    edges = np.linspace(0, np.pi / 2, 4097)
    tail = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(error_rate, np.append(0, tail / tail[-1]), edges)
    return float(np.sqrt(degrees_of_freedom) / np.tan(angle))
