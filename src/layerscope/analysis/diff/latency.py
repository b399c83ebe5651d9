"""Says whether a network's inferences got slower, typically or in the slowest cases."""

from collections.abc import Sequence

import numpy as np

from layerscope.analysis.diff.model import Change, Verdict, changes
from layerscope.analysis.diff.runs import GroupRun
from layerscope.analysis.diff.statistics import (
    MEAN,
    MEDIAN,
    MIN_INFERENCES,
    P90,
    P99,
    Combined,
    Estimate,
    combined,
    difference,
    estimate,
    with_run_spread,
)
from layerscope.analysis.groups import GroupKind
from layerscope.analysis.statistics import Ints, median

# The smallest change that is real. The further out in the tail, the more identical runs differ.
REAL_CHANGE = {MEDIAN: 0.02, MEAN: 0.02, P90: 0.05, P99: 0.25}
# A change in the tail that is not certain is still the main result from this size.
_STRIKING_CHANGE = 0.25
_INFERENCES_FOR_P99 = 100
_ERROR_OF_PROFILER_COST, _SPREAD_OF_PROFILER_COST = 0.15, 1.25


def unprofiled(run: GroupRun) -> GroupRun:
    """Returns the run with the latencies that were measured with the profiler off, if it has those."""
    if run.unprofiled_ns is None:
        return run
    return run.with_latencies(run.unprofiled_ns)._replace(profiler_cost_ns=0)


def with_plausible_costs(runs: Sequence[GroupRun], others: Sequence[GroupRun]) -> list[GroupRun]:
    """The profiler costs about the same for each layer on both sides. Much longer gaps are real time."""
    per_layer_ns = max((run.profiler_cost_ns / run.executions for run in others if run.executions), default=0)
    return [_with_cost_up_to(run, _SPREAD_OF_PROFILER_COST * per_layer_ns * run.executions) for run in runs]


def _with_cost_up_to(run: GroupRun, most_ns: float) -> GroupRun:
    """The gaps that are not the profiler's go back into the time outside layers."""
    if run.profiler_cost_ns <= most_ns:
        return run
    real_ns = run.gaps_ns * (1 - most_ns / run.profiler_cost_ns)
    layer_times = {
        statistic: Estimate(np.append(times[:-1], times[-1] + real_ns), variances)
        for statistic, (times, variances) in run.layer_times.items()
    }
    return run._replace(profiler_cost_ns=most_ns, layer_times=layer_times)


def _statistics_of(runs: Sequence[GroupRun]) -> list[str]:
    """Returns the statistics that all these runs can give, the most typical first."""
    if any(run.latency_ns is None for run in runs):
        return [MEAN]
    if runs and all(run.inferences >= _INFERENCES_FOR_P99 for run in runs):
        return [MEDIAN, MEAN, P90, P99]
    return [MEDIAN, MEAN, P90]


def over_runs(runs: Sequence[GroupRun], statistic: str) -> Combined:
    """Leaves out the profiler's own cost."""
    estimates = []
    for run in runs:
        value, variance = run.mean
        if run.latency_ns is not None:
            value, variance = estimate(run.latency_ns[None], statistic, run.undisturbed_ns)
        estimates.append(Estimate(np.maximum(value - run.profiler_cost_ns, 0), variance))
    return combined(estimates, statistic)


def compare_latency(before: Sequence[GroupRun], after: Sequence[GroupRun]) -> dict[str, Change]:
    """A side may have no runs."""
    fewest = min(sum(run.inferences for run in runs) for runs in (before, after))
    found = {}
    for statistic in _statistics_of([*before, *after]):
        old, new = (over_runs(runs, statistic) if runs else None for runs in (before, after))
        if old and new:
            measured = difference(old, new)
            cost_error_ns = _ERROR_OF_PROFILER_COST * (_cost(after) - _cost(before))
            error = np.hypot(measured.standard_error, cost_error_ns)
            found[statistic] = changes(measured._replace(standard_error=error), fewest >= MIN_INFERENCES)[0]
        else:
            found[statistic] = Change(*(round(side.value[0]) if side else None for side in (old, new)))
    return found


def pooled_mean_ns(runs: Sequence[GroupRun]) -> int | None:
    if not runs:
        return None
    means = [over_runs([run], MEAN).value[0] for run in runs]
    return round(float(np.average(means, weights=[run.inferences for run in runs])))


def _cost(runs: Sequence[GroupRun]) -> float:
    return sum(run.profiler_cost_ns for run in runs) / len(runs)


def compare_undisturbed(before: Sequence[GroupRun], after: Sequence[GroupRun]) -> Change:
    """No user waits for this time, but it holds still on a busy machine, where the latencies do not."""
    sides = []
    for runs in (before, after):
        times = [np.array([max(run.undisturbed_ns - run.profiler_cost_ns, 0)]) for run in runs]
        sides.append(combined([with_run_spread(time, 0, time) for time in times], MEDIAN))
    return changes(difference(*sides), has_enough=True)[0]


def main_result(latency: dict[str, Change]) -> tuple[str, Verdict]:
    """Returns the statistic that the verdict is about. A slower tail is never hidden behind the median."""
    verdicts = {
        statistic: change.verdict(REAL_CHANGE[statistic] * (change.before_ns or 0))
        for statistic, change in latency.items()
    }
    typical, *others = latency
    if verdicts[typical] != Verdict.SLOWER and (latency[typical].relative or 0) < _STRIKING_CHANGE:
        for statistic in reversed(others):
            if verdicts[statistic] == Verdict.SLOWER and latency[statistic].is_clear:
                return statistic, Verdict.SLOWER
        for statistic in reversed(others):
            if (latency[statistic].relative or 0) >= _STRIKING_CHANGE:
                return statistic, Verdict.UNSURE
    return typical, verdicts[typical]


def at_one_size(
    before: list[GroupRun], after: list[GroupRun]
) -> tuple[list[GroupRun], list[GroupRun], int] | None:
    """Where sizes vary freely, returns both sides' runs as if every input had BEFORE's usual size.

    Otherwise a side that happened to get shorter inputs would look faster. Also returns that size.
    """
    runs = [*before, *after]
    if not all(run.group and run.group.kind == GroupKind.VARYING and run.sizes is not None for run in runs):
        return None
    sizes, latencies = np.hstack([_sizes_and_latencies(run) for run in before])
    later_sizes, _ = np.hstack([_sizes_and_latencies(run) for run in after])
    if len(set(sizes.tolist())) < MIN_INFERENCES or not sizes.min() <= median(later_sizes) <= sizes.max():
        return None
    curve = np.polynomial.Polynomial.fit(sizes, latencies, 2, w=1 / np.maximum(latencies, 1))
    usual_size = round(float(median(sizes)))

    def scaled(run: GroupRun) -> GroupRun:
        own_sizes, own_ns = _sizes_and_latencies(run)
        expected = np.maximum(curve(own_sizes), max(latencies.min() / 2, 1))
        scaled_ns = (own_ns * curve(usual_size) / expected).astype(np.int64)
        factor = scaled_ns.mean() / max(own_ns.mean(), 1)
        layer_times = {
            statistic: Estimate(times.value * factor, times.variance * factor**2)
            for statistic, times in run.layer_times.items()
        }
        return run.with_latencies(scaled_ns)._replace(layer_times=layer_times, sizes=None)

    return list(map(scaled, before)), list(map(scaled, after)), usual_size


def _sizes_and_latencies(run: GroupRun) -> Ints:
    return np.array([run.sizes, run.latency_ns])
