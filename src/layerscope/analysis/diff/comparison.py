"""From the inputs of both sides to their Comparison."""

from collections import Counter
from collections.abc import Iterable, Sequence

from layerscope.analysis.diff.matching import gather, match
from layerscope.analysis.diff.model import Comparison, Verdict
from layerscope.analysis.diff.runs import Input, Run, read_runs
from layerscope.analysis.diff.verdicts import compared, unmatched
from layerscope.trace.model import Fallback
from layerscope.trace.operators import operator_family


def compare(
    before: Input | Iterable[Input],
    after: Input | Iterable[Input],
    *,
    warmup: int | None = None,
    however_unlike: bool = False,
) -> Comparison:
    """Says what got slower or faster. Each side is a Trace, a file or a folder, or several: one for each run.

    `warmup` is the number of inferences to leave out of each run; by default one, if it has more.
    `however_unlike` pairs networks even if they have few layers in common.
    """
    old_runs, new_runs = read_runs(before, warmup), read_runs(after, warmup)
    old, new = (gather(run.networks for run in runs) for runs in (old_runs, new_runs))
    found = match([each.layers for each in old], [each.layers for each in new], however_unlike)
    networks = [
        compared(network, new[found[index][0]], found[index][1])
        if index in found
        else unmatched(network, Verdict.REMOVED)
        for index, network in enumerate(old)
    ]
    paired = {index for index, _ in found.values()}
    networks += (
        unmatched(network, Verdict.ADDED) for index, network in enumerate(new) if index not in paired
    )
    return Comparison(
        before=tuple(run.source for run in old_runs),
        after=tuple(run.source for run in new_runs),
        networks=tuple(networks),
        new_fallbacks=_new_fallbacks(old_runs, new_runs),
        problems=tuple((run.source, problem) for run in (*old_runs, *new_runs) for problem in run.problems),
    )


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
