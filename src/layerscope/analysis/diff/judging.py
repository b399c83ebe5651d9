"""The gate: turns a comparison into a decision. It passes only what was measured to be under the limit."""

import math
from collections.abc import Iterator, Sequence

from layerscope.analysis.diff.budget import Budgets, judge_budgets, parse_budgets
from layerscope.analysis.diff.decision import QUIET_ADVICE, Decision, Outcome, decided, worst_of
from layerscope.analysis.diff.latency import REAL_CHANGE
from layerscope.analysis.diff.model import Comparison, NetworkChange
from layerscope.analysis.diff.repeats import SLOWDOWN_BY_LOAD, NetworkSide
from layerscope.analysis.diff.statistics import MEAN, MIN_INFERENCES, P99
from layerscope.analysis.system import DISTURBED_SHARE
from layerscope.text import counted, duration, percent

_MOST_RUNS_TO_ASK_FOR = 50
_RUNS_THAT_SHOW_THE_SPREAD = 5
# Where BEFORE is noisy, other load can make a change of this size.
_CHANGE_BY_LOAD = 2.0
# A larger input is a known cause, so a change of this size needs no repeats.
_PLAIN_CHANGE = 0.5
# A wide limit for the time does not allow that many failures.
_MOST_NEW_FAILURES = 0.05
_SAME_INPUTS = "Give both sides the same inputs."


def gate(
    comparison: Comparison,
    fail_above: float | None = None,
    fail_on_fallback: bool = False,
    *,
    budget: Budgets = (),
    strict: bool = False,
) -> Decision:
    """Judges every network, and returns the worst outcome.

    `fail_above` is a fraction: 0.05 for 5%. `budget` is a text such as "p99=30ms", or several.
    With `strict`, a pass that is not proven cannot be judged.
    """
    decisions = list(_of_networks(comparison, fail_above))
    if fail_on_fallback:
        decisions.append(_of_fallbacks(comparison))
    decisions += judge_budgets(comparison.after_networks, parse_budgets(budget))
    return worst_of(decisions, strict)


def _of_networks(comparison: Comparison, limit: float | None) -> Iterator[Decision]:
    # A network that is new, or that was loaded and never ran, cannot have got slower.
    ran_before = [network for network in comparison.networks if network.before and network.before.inferences]
    if not ran_before:
        yield decided(Outcome.CANNOT_JUDGE, "BEFORE has no whole inference to judge by.")
    if limit is not None:
        yield from _of_new_groups(comparison.networks, ran_before, limit)
    has_any_after = any(network.after for network in comparison.networks)
    for network in ran_before:
        if network.after is None and has_any_after:
            yield decided(Outcome.CANNOT_JUDGE, f"Nothing in AFTER matches {network.title}.")
        elif network.after is None or not network.after.inferences:
            yield decided(Outcome.CANNOT_JUDGE, f"AFTER has no whole inference of {network.title} to judge.")
        elif limit is not None and network.before:
            yield _of_latency(network, network.before, network.after, limit)
            yield from _of_conditions(network, network.before, network.after, limit)


def _of_new_groups(
    networks: Sequence[NetworkChange], ran_before: Sequence[NetworkChange], limit: float
) -> Iterator[Decision]:
    """A regression can hide in a group that only AFTER has, as when some inputs are now padded."""
    slowest_ns: dict[str, int] = {}
    for network in ran_before:
        slowest_ns[network.name] = max(slowest_ns.get(network.name, 0), network.latency[MEAN].before_ns or 0)
    for network in networks:
        if network.before or not network.group or network.name not in slowest_ns:
            continue
        mean_ns, known_ns = network.latency[MEAN].after_ns or 0, slowest_ns[network.name]
        found = f"{network.title} is only in AFTER, with a mean of {duration(mean_ns)}"
        if mean_ns > known_ns * (1 + limit):
            known = f"the slowest group in BEFORE took {duration(known_ns)}"
            yield decided(Outcome.CANNOT_JUDGE, f"{found}, and {known}. {_SAME_INPUTS}")
        else:
            yield decided(Outcome.UNSURE, f"{found}, so it was compared with nothing. {_SAME_INPUTS}")


def _of_latency(network: NetworkChange, before: NetworkSide, after: NetworkSide, limit: float) -> Decision:
    """Judges each statistic, and gives the reason of one that has the worst outcome."""
    judged = dict(network.latency)
    # Identical runs differ so much in their p99 that it counts only if it is large or certain.
    if tail := judged.get(P99):
        is_certain = tail.relative_interval and tail.relative_interval[0] > limit
        if (tail.relative or 0) < REAL_CHANGE[P99] and not is_certain:
            del judged[P99]
    decisions = [_of_statistic(network, statistic, before, after, limit) for statistic in judged]
    outcome = worst_of(decisions).outcome
    deciding = [decision for decision in decisions if decision.outcome == outcome]
    if outcome == Outcome.PASS:
        changes = ", ".join(f"{name} {change.relative or 0:+.1%}" for name, change in judged.items())
        return decided(outcome, f"{network.title} is within {_allowed(limit)}: {changes}.")
    if outcome == Outcome.UNSURE:  # a proof needs every statistic
        return max(deciding, key=lambda decision: decision.more_runs or 0)
    return deciding[0]


def _of_statistic(
    network: NetworkChange, statistic: str, before: NetworkSide, after: NetworkSide, limit: float
) -> Decision:
    change = network.latency[statistic]
    if change.relative is None:
        return decided(Outcome.CANNOT_JUDGE, f"{network.title} took no measurable time in BEFORE.")
    is_over = change.relative >= limit and change.change_ns > 0
    measured = f"The {statistic} of {network.title} changed by {change.relative:+.1%}"
    if interval := change.relative_interval:
        measured += f" ({interval[0]:+.1%} to {interval[1]:+.1%})"
    measured += f", which is {'over' if is_over else 'within'} {_allowed(limit)}"
    not_proven = Outcome.CANNOT_JUDGE if is_over else Outcome.UNSURE

    if is_over and _is_explained_by_waits(network, before, after, limit):
        cause = f"AFTER waited for a CPU for {percent(after.cpu_wait_share)} of the time"
        return decided(Outcome.CANNOT_JUDGE, f"{measured}, but {cause}. {QUIET_ADVICE}")
    if is_over and change.relative >= _PLAIN_CHANGE and network.input_growth >= 1 + _PLAIN_CHANGE:
        cause = f"Its input grew from {before.input_shapes} to {after.input_shapes}."
        return decided(Outcome.FAIL, f"{measured}. {cause}")
    if interval is None:
        fewest = min(before, after, key=lambda side: side.inferences)
        more_runs = math.ceil(MIN_INFERENCES * fewest.runs / fewest.inferences) - fewest.runs
        cause = f"the evidence is thin: a side has only {counted(fewest.inferences, 'inference')}"
        advice = f"Record at least {MIN_INFERENCES} after the warm-up, or {counted(more_runs, 'more run')}."
        return decided(not_proven, f"{measured}, but {cause}. {advice}", more_runs)
    # One-off work makes the cold side look slower than it is.
    if before.is_cold != after.is_cold and after.is_cold == is_over:
        cause = f"{'AFTER' if is_over else 'BEFORE'} has only first inferences, which include one-off work"
        return decided(not_proven, f"{measured}, but {cause}. Record more inferences in each of its runs.")
    if is_over and change.relative < _CHANGE_BY_LOAD and _has_only_noise(network, limit):
        cause = (
            "the runs are too noisy: BEFORE varies widely too, and the fastest times did not change as much"
        )
        return decided(Outcome.CANNOT_JUDGE, f"{measured}, but {cause}. {QUIET_ADVICE}")
    if is_over and (change.is_clear or interval[0] > limit):
        return decided(Outcome.FAIL, f"{measured}.")
    if not is_over and interval[1] < limit:
        return decided(Outcome.PASS, f"{measured}.")

    runs = min(before.runs, after.runs)
    room = max(change.relative / 2, change.relative - limit) if is_over else limit - change.relative
    more_runs = _more_runs(runs, (interval[1] - change.relative) / max(room, 1e-6))
    cause = "the runs are too noisy to prove it"
    if runs == 1:
        cause = "the evidence is thin: one run does not show how much runs differ"
    advice = f"About {counted(more_runs, 'more run')} of each side would settle it."
    if more_runs > _MOST_RUNS_TO_ASK_FOR:
        advice = f"That would take over {_MOST_RUNS_TO_ASK_FOR} more runs of each side, or a quieter machine."
    return decided(not_proven, f"{measured}, but {cause}. {advice}", more_runs)


def _has_only_noise(network: NetworkChange, limit: float) -> bool:
    fastest = network.undisturbed
    return network.is_noisy and not (fastest and (fastest.relative or 0) >= limit and fastest.is_clear)


def _more_runs(runs: int, narrowing: float) -> int:
    """An interval narrows with the square root of the runs, and faster while its spread is mostly assumed."""
    if runs == 1:
        return max(math.ceil(narrowing), _RUNS_THAT_SHOW_THE_SPREAD) - 1
    return max(math.ceil(runs * narrowing**2) - runs, 1)


def _of_conditions(
    network: NetworkChange, before: NetworkSide, after: NetworkSide, limit: float
) -> Iterator[Decision]:
    """Finds what can hide a regression from the latencies."""
    if (rise := after.failed_share - before.failed_share) > 0:
        shares = f"{percent(after.failed_share)} in AFTER, and {percent(before.failed_share)} in BEFORE"
        advice = "A failed inference has no latency, so fix the failures first."
        outcome = Outcome.CANNOT_JUDGE if rise > min(limit, _MOST_NEW_FAILURES) else Outcome.UNSURE
        yield decided(outcome, f"More inferences of {network.name} failed: {shares}. {advice}")
    over = f"which is over {_allowed(limit)}"
    pooled = (network.pooled_mean or network.latency[MEAN]).relative or 0
    if pooled > limit > (network.latency[MEAN].relative or 0):
        result = f"The mean of all inferences of {network.title} changed by {pooled:+.1%}, {over}"
        cause = "the runs differ in both their length and their times"
        yield decided(Outcome.CANNOT_JUDGE, f"{result}, but {cause}. Record runs of the same length.")
    if before.cpu_wait_share and (change := _without_waits(network, before, after) - 1) > limit:
        cause = f"BEFORE waited for a CPU for {percent(before.cpu_wait_share)} of the time"
        result = f"Without the waits, the mean of {network.title} changed by {change:+.1%}, {over}"
        yield decided(Outcome.CANNOT_JUDGE, f"{cause}. {result}. {QUIET_ADVICE}")
    if network.undisturbed and network.is_noisy and (change := network.undisturbed.relative or 0) > limit:
        result = f"The fastest times of {network.title} changed by {change:+.1%}, {over}"
        yield decided(Outcome.CANNOT_JUDGE, f"{result}, but BEFORE is too noisy to judge by. {QUIET_ADVICE}")
    if network.has_other_groups:
        cause = f"No group of inputs of {network.title} is on both sides, so the work may differ."
        yield decided(Outcome.UNSURE, f"{cause} {_SAME_INPUTS}")
    if network.input_growth < 1:
        shapes = f"from {before.input_shapes} to {after.input_shapes}"
        yield decided(Outcome.UNSURE, f"The input of {network.title} shrank {shapes}, so it did less work.")
    if before.median_size and after.median_size and after.median_size < before.median_size:
        sizes = f"from a median size of {before.median_size:,} to {after.median_size:,}"
        yield decided(Outcome.UNSURE, f"The inputs of {network.title} shrank {sizes}, so it did less work.")


def _is_explained_by_waits(
    network: NetworkChange, before: NetworkSide, after: NetworkSide, limit: float
) -> bool:
    allowance = SLOWDOWN_BY_LOAD if after.cpu_wait_share >= DISTURBED_SHARE else 1
    return after.cpu_wait_share > 0 and _without_waits(network, before, after) < allowance * (1 + limit)


def _without_waits(network: NetworkChange, before: NetworkSide, after: NetworkSide) -> float:
    """Returns how many times as long the mean inference would be if neither side had waited for a CPU."""
    ratio = 1 + (network.latency[MEAN].relative or 0)
    return ratio * (1 - after.cpu_wait_share) / max(1 - before.cpu_wait_share, 1e-3)


def _allowed(limit: float) -> str:
    return f"the limit of {100 * limit:g}%"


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
            return decided(Outcome.CANNOT_JUDGE, f"AFTER lacks some layers of {network.name}.")
    return decided(Outcome.PASS, "No new fallback.")
