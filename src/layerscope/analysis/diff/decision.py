"""Turns a comparison into a decision that a build can act on."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from layerscope.analysis.diff.model import Change, Comparison, NetworkChange, NetworkSide
from layerscope.analysis.diff.statistics import MIN_INFERENCES
from layerscope.text import counted

# The median moves with the load on the machine, and one busy spell can cover five runs.
_RUNS_FOR_MEDIAN = 10
_MOST_RUNS_TO_ASK_FOR = 50


class Outcome(StrEnum):
    """From best to worst."""

    PASS = "pass"
    UNSURE = "unsure"
    CANNOT_JUDGE = "cannot-judge"
    FAIL = "fail"


class Decision(NamedTuple):
    outcome: Outcome
    reasons: tuple[str, ...]
    more_runs: int | None = None  # on each side, to decide an unsure outcome

    @property
    def exit_status(self) -> int:
        return {Outcome.FAIL: 1, Outcome.CANNOT_JUDGE: 2}.get(self.outcome, 0)


def gate(comparison: Comparison, fail_above: float | None = None, fail_on_fallback: bool = False) -> Decision:
    """Judges every network, and returns the worst outcome. `fail_above` is a fraction: 0.05 for 5%."""
    decisions = list(_of_networks(comparison, fail_above))
    if fail_on_fallback:
        decisions.append(_of_fallbacks(comparison))
    worst = max((decision.outcome for decision in decisions), key=list(Outcome).index, default=Outcome.PASS)
    deciding = [decision for decision in decisions if decision.outcome == worst]
    return Decision(
        worst,
        tuple(reason for decision in deciding for reason in decision.reasons),
        max((decision.more_runs for decision in deciding if decision.more_runs), default=None),
    )


def _of_networks(comparison: Comparison, limit: float | None) -> Iterator[Decision]:
    # A network that is new, or that was loaded and never ran, cannot have got slower.
    ran_before = [network for network in comparison.networks if network.before and network.before.inferences]
    if not ran_before:
        yield Decision(Outcome.CANNOT_JUDGE, ("BEFORE has no whole inference to judge by.",))
    for network in ran_before:
        if network.after is None and any(other.after for other in comparison.networks):
            yield Decision(Outcome.CANNOT_JUDGE, (f"No network in AFTER matches {network.name}.",))
        elif network.after is None or not network.after.inferences:
            yield Decision(
                Outcome.CANNOT_JUDGE, (f"AFTER has no whole inference of {network.name} to judge.",)
            )
        elif limit is not None and network.before:
            yield _of_time(network, (network.before, network.after), limit)


def _of_time(network: NetworkChange, sides: tuple[NetworkSide, NetworkSide], limit: float) -> Decision:
    runs = min(side.runs for side in sides)
    subject, allowed = f"An inference of {network.name}", f"the limit of {100 * limit:g}%"
    change, interval = network.time.relative, network.time.relative_interval
    if change is None:
        return Decision(Outcome.CANNOT_JUDGE, (f"{subject} took no measurable time in BEFORE.",))
    if interval is None:
        more = max(math.ceil(MIN_INFERENCES * side.runs / side.inferences) - side.runs for side in sides)
        return _unsure(f"{subject} changed by {change:+.1%}, but there are too few inferences to tell.", more)

    measured = f"{subject} changed by {_described(network.time)}"
    if change >= limit and interval[0] > 0:
        return Decision(Outcome.FAIL, (f"{measured}, which is over {allowed}.",))

    median, median_interval = network.median.relative or 0, network.median.relative_interval or (0, 0)
    most = f"The median inference of {network.name} changed by {_described(network.median)}"
    if runs >= _RUNS_FOR_MEDIAN and median_interval[0] > limit:
        return Decision(Outcome.FAIL, (f"{most}, which is over {allowed}.",))
    if interval[1] >= limit:
        # The interval narrows with the root of the runs, and must shed either zero or the limit.
        room = change if change >= limit else limit - change
        needed = math.ceil(runs * ((interval[1] - change) / max(room, 1e-6)) ** 2)
        return _unsure(f"{measured}, which may or may not be over {allowed}.", needed - runs)
    if median >= limit and median_interval[0] > 0:
        return _unsure(
            f"{most}, but the fastest did not: the machine may have been busy.", _RUNS_FOR_MEDIAN - runs
        )
    return Decision(Outcome.PASS, (f"{measured}, which is within {allowed}.",))


def _described(change: Change) -> str:
    low, high = change.relative_interval or (0, 0)
    return f"{change.relative or 0:+.1%} ({low:+.1%} to {high:+.1%})"


def _unsure(reason: str, more_runs: int) -> Decision:
    more_runs = max(more_runs, 1)
    if more_runs > _MOST_RUNS_TO_ASK_FOR:
        advice = (
            f"It is so near the limit that over {_MOST_RUNS_TO_ASK_FOR} more runs of each side are needed."
        )
    else:
        advice = f"About {counted(more_runs, 'more run')} of each side would decide it."
    return Decision(Outcome.UNSURE, (f"{reason} {advice}",), more_runs)


def _of_fallbacks(comparison: Comparison) -> Decision:
    reasons = [
        f"{layer.name} fell back from {layer.before_backend} to {layer.after_backend}."
        if layer.before_backend
        else f"{layer.name} is new, and runs on {layer.after_backend}."
        for network in comparison.networks
        for layer in network.layers
        if layer.fell_back
    ]
    reasons += (
        f"{fallback.backend} now refuses a {fallback.operator} layer: {fallback.reason}"
        for fallback in comparison.new_fallbacks
    )
    if reasons:
        return Decision(Outcome.FAIL, tuple(reasons))
    for network in comparison.networks:
        if network.after and network.after.inferences and not network.after.has_all_layers:
            return Decision(Outcome.CANNOT_JUDGE, (f"AFTER lacks some layers of {network.name}.",))
    return Decision(Outcome.PASS, ("No new fallback.",))
