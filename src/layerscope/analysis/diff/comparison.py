"""From the inputs of both sides to their Comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from layerscope.analysis.blocks import LAYER_GROUPINGS
from layerscope.analysis.diff.alignment import Alignment
from layerscope.analysis.diff.latency import (
    at_one_size,
    compare_latency,
    compare_undisturbed,
    main_result,
    pooled_mean_ns,
    unprofiled,
    with_plausible_costs,
)
from layerscope.analysis.diff.layers import with_layers
from layerscope.analysis.diff.matching import Matches, match
from layerscope.analysis.diff.model import Change, Comparison, NetworkChange, Verdict
from layerscope.analysis.diff.repeats import RepeatedGroup, RepeatedNetwork, gather
from layerscope.analysis.diff.runs import Inputs, Run, read_runs
from layerscope.analysis.diff.statistics import MIN_INFERENCES
from layerscope.errors import InputError
from layerscope.text import counted
from layerscope.trace.model import Fallback
from layerscope.trace.operators import operator_family


def compare(
    before: Inputs,
    after: Inputs,
    *,
    warmup: int | None = None,
    however_unlike: bool = False,
    by: str | None = None,
    cycles_per_second: float | None = None,
) -> Comparison:
    """Says what got slower or faster. Each side is a Trace, a file or a folder, or several: one for each run.

    `warmup` is the number of inferences to leave out of each run. By default it is as in a report.
    `however_unlike` pairs networks even if their names differ or they have few layers in common.
    `by` also sums the layers by "operator" or by "block". `cycles_per_second` is as for `load`.
    A model file among a side's inputs is joined to its runs.
    """
    if by not in (None, *LAYER_GROUPINGS):
        raise InputError(f"layers can be summed by {' or by '.join(LAYER_GROUPINGS)}, but not by {by!r}")
    old_runs, new_runs = (read_runs(side, warmup, cycles_per_second) for side in (before, after))
    old, new = gather(old_runs), gather(new_runs)
    found = _match(old, new, however_unlike)
    networks: list[NetworkChange] = []
    for index, network in enumerate(old):
        if index in found:
            networks += _compared(network, new[found[index][0]], found[index][1], by)
        else:
            networks.append(_alone(network.of_group(None), Verdict.REMOVED))
    paired = {index for index, _ in found.values()}
    for index, network in enumerate(new):
        if index not in paired:
            networks += (_alone(group, Verdict.ADDED) for group in network.each_group)
    return Comparison(
        before=tuple(run.source for run in old_runs),
        after=tuple(run.source for run in new_runs),
        networks=tuple(networks),
        new_fallbacks=_new_fallbacks(old_runs, new_runs),
        problems=tuple((run.source, problem) for run in (*old_runs, *new_runs) for problem in run.problems),
        by=by,
        after_networks=new,
    )


def _match(before: list[RepeatedNetwork], after: list[RepeatedNetwork], however_unlike: bool) -> Matches:
    old, new = [each.identity for each in before], [each.identity for each in after]
    if len(old) == len(new) == 1 and old[0].name != new[0].name:
        # The only network may have been renamed, as with the name of a model's file.
        old = [replace(old[0], name=None)]
    return match(old, new, however_unlike)


def _alone(group: RepeatedGroup, verdict: Verdict) -> NetworkChange:
    """Describes a network, or a group of its inferences, that only one side has."""
    if verdict == Verdict.ADDED:
        latency, before, after = compare_latency([], group.runs), None, group.side
    else:
        latency, before, after = compare_latency(group.runs, []), group.side, None
    return NetworkChange(
        group.network.title, group.name, verdict, next(iter(latency)), latency, before, after
    )


def _compared(
    before: RepeatedNetwork, after: RepeatedNetwork, alignment: Alignment, by: str | None
) -> Iterator[NetworkChange]:
    """Compares group by group. If no group is on both sides, it compares all the inferences."""
    old, new = before.groups, after.groups
    if set(old).isdisjoint(new) or len(old) == len(new) == 1:
        network = _compared_group(before.of_group(None), after.of_group(None), alignment, by)
        if old and new and len(old) + len(new) > 2:
            groups = f"BEFORE has {', '.join(old)} and AFTER has {', '.join(new)}"
            notes = f"All inferences are compared together, as {groups}.", *network.notes
            network = replace(network, notes=notes, has_other_groups=True)
        yield network
        return
    for name in dict.fromkeys((*old, *new)):
        if name not in new:
            yield _alone(before.of_group(name), Verdict.REMOVED)
        elif name not in old:
            yield _alone(after.of_group(name), Verdict.ADDED)
        else:
            yield _compared_group(before.of_group(name), after.of_group(name), alignment, by)


def _compared_group(
    before: RepeatedGroup, after: RepeatedGroup, alignment: Alignment, by: str | None
) -> NetworkChange:
    has_both = bool(before.runs and after.runs)
    notes = list(_notes(before, after))
    is_unprofiled = has_both and all(run.unprofiled_ns is not None for run in (*before.runs, *after.runs))
    old_runs = with_plausible_costs(before.runs, after.runs)
    new_runs = with_plausible_costs(after.runs, before.runs)
    if is_unprofiled:
        old_runs, new_runs = list(map(unprofiled, old_runs)), list(map(unprofiled, new_runs))
    elif has_both and (scaled := at_one_size(old_runs, new_runs)):
        old_runs, new_runs, size = scaled
        notes.append(f"The inputs vary, so each time is scaled to an input of size {size:,}.")
    old, new = replace(before, runs=old_runs), replace(after, runs=new_runs)

    latency = compare_latency(old.runs, new.runs)
    statistic, verdict = main_result(latency)
    if 0 < (fewest := min(old.side.inferences, new.side.inferences)) < MIN_INFERENCES:
        notes.append(f"A side has only {counted(fewest, 'inference')}, and a verdict needs {MIN_INFERENCES}.")
    network = NetworkChange(
        name=after.network.title,
        group=after.name,
        verdict=verdict,
        statistic=statistic,
        latency=latency,
        before=old.side,
        after=new.side,
        notes=tuple(notes),
        undisturbed=compare_undisturbed(old.runs, new.runs) if has_both else None,
        pooled_mean=Change(pooled_mean_ns(old.runs), pooled_mean_ns(new.runs)),
        was_quiet=all(run.was_quiet for run in (*before.runs, *after.runs)),
        is_unprofiled=is_unprofiled,
        input_growth=_input_growth(before, after),
    )
    return with_layers(network, old, new, alignment, by) if has_both else network


def _input_growth(before: RepeatedGroup, after: RepeatedGroup) -> float:
    old, new = ([run.input_size or 0 for run in side.runs] for side in (before, after))
    return min(new) / max(old) if old and new and all(old) and all(new) else 1


def _notes(before: RepeatedGroup, after: RepeatedGroup) -> Iterator[str]:
    """Says in what else the sides differ."""
    old_name, new_name = before.network.first.name, after.network.first.name
    if old_name and new_name and old_name != new_name:
        yield f"In BEFORE it is named {old_name}."
    for title, side in (("BEFORE", before), ("AFTER", after)):
        if not side.runs:
            yield f"{title} has no whole inference of this network."
        if side.runs_left_out:
            runs = counted(side.runs_left_out, "run")
            yield f"{title} has {runs} in which the program waited for a CPU. Those times are left out."
        if any(run.latency_ns is None for run in side.runs):
            yield f"{title} has only averages, so the tail cannot be compared."
        if any(run.is_sum_of_layers for run in side.runs):
            yield f"{title} has no latency, so its time is the sum of its layers."


def _new_fallbacks(before: Sequence[Run], after: Sequence[Run]) -> tuple[Fallback, ...]:
    """The reasons hold file names and line numbers, which change with each release, so they do not count."""

    def kind(fallback: Fallback) -> tuple[str | None, str]:
        return operator_family(fallback.operator), fallback.backend

    def most_in_a_run(runs: Sequence[Run]) -> Counter[tuple[str | None, str]]:
        most: Counter[tuple[str | None, str]] = Counter()
        for run in runs:
            most |= Counter(map(kind, run.fallbacks))
        return most

    latest = {kind(fallback): fallback for run in after for fallback in run.fallbacks}
    return tuple(latest[each] for each in most_in_a_run(after) - most_in_a_run(before))
