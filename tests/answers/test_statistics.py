import numpy as np
import pytest

from layerscope.analysis.diff.statistics import Level, difference, level, student_t, typical


@pytest.mark.parametrize(
    ("error_rate", "degrees", "from_tables"),
    [(0.05, 1, 12.706), (0.05, 4, 2.776), (0.001, 5, 6.869), (0.001, 30, 3.646), (0.05, 500, 1.965)],
)
def test_critical_values(error_rate, degrees, from_tables):
    assert student_t(error_rate, degrees) == pytest.approx(from_tables, rel=1e-3)


def test_the_level_is_the_tenth_percentile():
    times = np.random.default_rng(0).integers(1000, 2000, (5, 37))
    assert level(times).value == pytest.approx(np.quantile(times, 0.1, axis=1))


def test_spells_of_slow_inferences_count_for_less_than_independent_ones():
    rising = np.arange(1000, 1200)[None]
    shuffled = np.random.default_rng(0).permutation(rising[0])[None]
    assert level(rising).variance > 10 * level(shuffled).variance


def run_of(random, inferences, memory, run_spread):
    """2,000 layers of 1 ms, with 5% of noise of which `memory` carries over to the next inference."""
    noise = random.normal(size=(2000, inferences))
    for at in range(1, inferences):
        noise[:, at] = memory * noise[:, at - 1] + np.sqrt(1 - memory**2) * noise[:, at]
    return level(1e6 * (1 + 0.05 * noise + run_spread * random.normal(size=(2000, 1))))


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
def test_the_interval_misses_about_one_time_in_twenty(runs, inferences, memory, run_spread):
    random = np.random.default_rng(1)
    found = difference(*([run_of(random, inferences, memory, run_spread) for _ in range(runs)] for _ in "ab"))
    assert np.mean(abs(found.after - found.before) > found.margin(0.05)) < 0.08


def levels(*values):
    return [Level(np.array([value * 1e6]), np.zeros(1)) for value in values]


def test_one_disturbed_run_in_five_does_not_count():
    assert typical(levels(10, 10, 30, 10, 10)) == 10e6


def test_the_spread_between_runs_sets_the_interval():
    steady, scattered = levels(10, 10, 10, 10, 10), levels(8, 9, 10, 11, 12)
    one, narrow, wide = (difference(side, side).margin(0.05) for side in (levels(10), steady, scattered))
    assert 2 * narrow < one < wide / 2


def test_a_run_without_the_layer_is_left_out():
    assert typical(levels(10, np.nan, 12)) == 11e6
