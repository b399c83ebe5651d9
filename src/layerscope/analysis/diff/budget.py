"""Holds a network's latency to a fixed time, in a report or in a comparison."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from layerscope.analysis.diff.decision import QUIET_ADVICE, Decision, Outcome, decided, worst_of
from layerscope.analysis.diff.latency import over_runs, unprofiled
from layerscope.analysis.diff.repeats import RepeatedGroup, RepeatedNetwork, gather
from layerscope.analysis.diff.runs import Inputs, read_runs
from layerscope.analysis.diff.statistics import (
    MEAN,
    MEDIAN,
    MIN_INFERENCES,
    difference,
    estimate,
    quantile_of,
)
from layerscope.errors import InputError
from layerscope.text import counted, duration, percent

_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}
_BUDGET = re.compile(
    r"(?:(median|mean|max|p[0-9]{1,2}(?:\.[0-9]+)?)[=:])?([0-9]{0,15}\.?[0-9]{1,15}) ?([nuµμm]?s)"
)


class Budget(NamedTuple):
    """Without a statistic it is for the median, or for the mean where an input has only averages."""

    limit_ns: float
    statistic: str | None = None


Budgets = str | Iterable[str]


def parse_budgets(budgets: Budgets) -> list[Budget]:
    """Reads texts such as `20ms` and `p99=30ms`."""
    parsed = []
    for text in [budgets] if isinstance(budgets, str) else budgets:
        if not (match := _BUDGET.fullmatch(text)):
            raise InputError(
                f"{text!r} is not a budget. Give a time with its unit, such as 20ms, and if you like put "
                "median, mean, max or a percentile in front, as in p99=30ms"
            )
        parsed.append(Budget(float(match[2]) * _NANOSECONDS[match[3]], match[1]))
    return parsed


def check_budget(
    runs: Inputs,
    budget: Budgets,
    *,
    warmup: int | None = None,
    group: str | None = None,
    strict: bool = False,
) -> Decision:
    """Holds each group of every network that ran, or only `group`, to budgets such as "p99=30ms"."""
    budgets = parse_budgets(budget)
    return worst_of(judge_budgets(gather(read_runs(runs, warmup)), budgets, group), strict)


def judge_budgets(
    networks: Sequence[RepeatedNetwork], budgets: list[Budget], only_group: str | None = None
) -> list[Decision]:
    if not budgets:
        return []
    groups = []
    for network in networks:
        if only_group in network.groups:
            groups.append(network.of_group(only_group))
        elif only_group is None and (network.runs or network.started):
            groups += network.each_group
    if not groups:
        return [decided(Outcome.CANNOT_JUDGE, "There is no whole inference to hold to the budget.")]
    return [_judge(group, budget) for group in groups for budget in budgets]


def _judge(group: RepeatedGroup, budget: Budget) -> Decision:
    title = f"{group.network.title}, {group.name}" if group.name else group.network.title
    if not group.runs:
        return decided(Outcome.CANNOT_JUDGE, f"There is no whole inference of {title} to hold to the budget.")
    # An estimate of the profiler's cost must not bring a time under the budget.
    runs = [unprofiled(run)._replace(profiler_cost_ns=0) for run in group.runs]
    latencies = [run.latency_ns for run in runs if run.latency_ns is not None]
    has_only_averages = len(latencies) < len(runs)
    statistic = budget.statistic or (MEAN if has_only_averages else MEDIAN)
    if has_only_averages and statistic != MEAN:
        return decided(Outcome.CANNOT_JUDGE, f"{title} has only averages, so its {statistic} is not known.")

    spread = over_runs(runs, statistic)
    value_ns = spread.value[0]
    if not has_only_averages:
        value_ns = estimate(np.concatenate(latencies)[None], statistic, 0).value[0]
    measured = f"The {statistic} of {title} is {duration(value_ns)}"
    allowed = f"the budget of {duration(budget.limit_ns)}"
    wait_share = group.side.cpu_wait_share
    if value_ns > budget.limit_ns:
        over = f"{measured}, which is over {allowed}"
        if wait_share and min(run.undisturbed_ns for run in runs) * (1 - wait_share) <= budget.limit_ns:
            cause = f"the program waited for a CPU for {percent(wait_share)} of the time"
            return decided(Outcome.CANNOT_JUDGE, f"{over}, but {cause}. {QUIET_ADVICE}")
        return decided(Outcome.FAIL, f"{over}.")

    within = f"{measured}, which is within {allowed}"
    if failed_share := group.side.failed_share:
        cause = f"{percent(failed_share)} of the network's inferences failed, and those have no latency"
        return decided(Outcome.UNSURE, f"{within}, but {cause}.")
    inferences, needed = sum(run.inferences for run in runs), _inferences_needed(statistic)
    if inferences < needed:
        evidence = f"{counted(inferences, 'inference')}, and a proof needs {needed:,}"
        return decided(Outcome.UNSURE, f"{within}, but it has only {evidence}.")
    # A difference of two like sides has twice the variance of one.
    margin_ns = difference(spread, spread).margin()[0] / np.sqrt(2)
    if value_ns + margin_ns > budget.limit_ns:
        doubt = f"it may be as much as {duration(value_ns + margin_ns)}"
        return decided(Outcome.UNSURE, f"{within}, but {doubt}. More runs would narrow that.")
    return decided(Outcome.PASS, f"{within}.")


def _inferences_needed(statistic: str) -> int:
    """A percentile needs at least one inference beyond it."""
    beyond = 0 if statistic == MEAN else 1 - quantile_of(statistic)
    return max(round(1 / beyond), MIN_INFERENCES) if beyond else MIN_INFERENCES
