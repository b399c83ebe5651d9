import numpy as np
import pytest

from layerscope.analysis.diff.statistics import (
    combined,
    difference,
    estimate,
    student_t,
    undisturbed,
    with_run_spread,
)


@pytest.mark.parametrize(
    ("error_rate", "degrees", "from_tables"),
    [(0.05, 1, 12.706), (0.05, 4, 2.776), (0.001, 5, 6.869), (0.001, 30, 3.646), (0.05, 500, 1.965)],
)
def test_critical_values(error_rate, degrees, from_tables):
    assert student_t(error_rate, degrees) == pytest.approx(from_tables, rel=1e-3)


@pytest.mark.parametrize(
    ("statistic", "quantile"), [("median", 0.5), ("p90", 0.9), ("p99.9", 0.999), ("max", 1)]
)
def test_a_percentile_is_that_of_numpy(statistic, quantile):
    times = np.random.default_rng(0).integers(1000, 2000, (5, 37))
    assert estimate(times, statistic, 0).value == pytest.approx(np.quantile(times, quantile, axis=1))


def test_slow_inferences_in_a_row_count_for_less_than_independent_ones():
    rising = np.arange(1_000_000, 2_000_000, 5000)[None]
    shuffled = np.random.default_rng(0).permutation(rising[0])[None]
    assert estimate(rising, "median", np.inf).variance > 10 * estimate(shuffled, "median", np.inf).variance


def run_of(random, statistic, inferences, memory, run_spread):
    """2,000 layers of 1 ms, with 5% of noise of which `memory` carries over to the next inference."""
    noise = random.normal(size=(2000, inferences))
    for at in range(1, inferences):
        noise[:, at] = memory * noise[:, at - 1] + np.sqrt(1 - memory**2) * noise[:, at]
    times = 1e6 * (1 + 0.05 * noise + run_spread * random.normal(size=(2000, 1)))
    return estimate(times, statistic, undisturbed(times))


@pytest.mark.parametrize(
    ("runs", "inferences", "memory", "run_spread"),
    [
        (1, 30, 0, 0.02),
        (1, 100, 0.9, 0.01),
        (1, 5, 0, 0.01),
        (5, 30, 0.5, 0.02),
        (10, 30, 0.5, 0.1),
        (5, 1, 0, 0),
    ],
)
@pytest.mark.parametrize("statistic", ["median", "mean", "p90"])
def test_the_interval_misses_at_most_about_one_time_in_twenty(
    statistic, runs, inferences, memory, run_spread
):
    random = np.random.default_rng(1)
    sides = ([run_of(random, statistic, inferences, memory, run_spread) for _ in range(runs)] for _ in "ab")
    found = difference(*(combined(side, statistic) for side in sides))
    margins = found.standard_error * [
        student_t(0.05, min(int(each), 500)) for each in found.degrees_of_freedom
    ]
    assert np.mean(abs(found.after - found.before) > margins) < 0.08


def over_runs(*values, statistic="median"):
    return combined([with_run_spread(np.array([value * 1e6]), 0, np.inf) for value in values], statistic)


def test_one_slow_run_in_five_counts_only_in_the_mean():
    assert over_runs(10, 10, 30, 10, 10).value == 10e6
    assert over_runs(10, 10, 30, 10, 10, statistic="mean").value == 14e6


def test_the_spread_between_runs_sets_the_interval():
    sides = over_runs(10), over_runs(10, 10, 10, 10, 10), over_runs(8, 9, 10, 11, 12)
    one, narrow, wide = (difference(side, side).margin() for side in sides)
    assert 2 * narrow < one < wide / 2


def test_a_run_without_the_layer_is_left_out():
    assert over_runs(10, np.nan, 12).value == 11e6
