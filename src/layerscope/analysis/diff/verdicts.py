"""Says of one network, and of each of its layers, whether it got slower."""

import math
from collections.abc import Iterator

from layerscope.analysis.diff.alignment import Alignment
from layerscope.analysis.diff.matching import Repeated
from layerscope.analysis.diff.model import Change, LayerChange, NetworkChange, Verdict
from layerscope.analysis.diff.runs import Placement
from layerscope.analysis.diff.statistics import MIN_INFERENCES, Difference, difference, typical
from layerscope.text import counted
from layerscope.trace.load import backend_named
from layerscope.trace.model import Role, Timing

ERROR_RATE = 0.05
# A real change is at least this large.
_OF_INFERENCE = 0.02
_OF_LAYER, _LAYER_OF_INFERENCE, _LAYER_NS = 0.05, 0.001, 2000
# An interval that could hide a change of this many times that size does not show that there is none.
_HIDES = 5


def unmatched(network: Repeated, verdict: Verdict) -> NetworkChange:
    """A network that only one side has."""
    times = [round(typical(levels)[0]) if levels else None for levels in network.totals(additive=False)]
    if verdict == Verdict.ADDED:
        time, median = (Change(None, each) for each in times)
        return NetworkChange(network.name, verdict, time, median, None, network.evidence)
    time, median = (Change(each, None) for each in times)
    return NetworkChange(network.name, verdict, time, median, network.evidence, None)


def compared(before: Repeated, after: Repeated, alignment: Alignment) -> NetworkChange:
    fewest = min(before.evidence.inferences, after.evidence.inferences)
    if not fewest:
        old, new = unmatched(before, Verdict.REMOVED), unmatched(after, Verdict.ADDED)
        time = Change(old.time.before_ns, new.time.after_ns)
        median = Change(old.median.before_ns, new.median.after_ns)
        note = f"{'AFTER' if before.runs else 'BEFORE'} has no whole inference of this network."
        return NetworkChange(after.name, Verdict.UNSURE, time, median, old.before, new.after, note=note)

    enough = fewest >= MIN_INFERENCES
    additive = all(run.sum_of_layers is not None for run in (*before.runs, *after.runs))
    time, median = (
        _changes(difference(old, new), ERROR_RATE, enough)[0]
        for old, new in zip(before.totals(additive), after.totals(additive), strict=True)
    )
    verdict = _verdict(time, _OF_INFERENCE * (time.before_ns or 0))
    too_few = f"Cannot tell with {counted(fewest, 'inference')} on a side: it takes {MIN_INFERENCES}."
    layers = tuple(_layers(before, after, alignment, time, verdict))
    return NetworkChange(
        after.name,
        verdict,
        time,
        median,
        before.evidence,
        after.evidence,
        layers,
        None if enough else too_few,
    )


def _changes(found: Difference, error_rate: float, enough: bool) -> list[Change]:
    columns = found.before.tolist(), found.after.tolist(), found.margin(error_rate).tolist()
    return [
        Change(round(before), round(after), round(margin) if enough else None)
        for before, after, margin in zip(*columns, strict=True)
    ]


def _verdict(time: Change, real_ns: float, absorbed_ns: int = 0) -> Verdict:
    """`absorbed_ns` is the time of the layers that were fused into this one, which it may now take longer."""
    if time.margin_ns is None:
        return Verdict.UNSURE
    size_ns = max(time.change_ns - absorbed_ns, -time.change_ns, 0)
    if size_ns >= real_ns and size_ns > time.margin_ns:
        return Verdict.SLOWER if time.change_ns > 0 else Verdict.FASTER
    if size_ns >= real_ns or size_ns + time.margin_ns >= _HIDES * real_ns:
        return Verdict.UNSURE
    return Verdict.SAME


def _layer_times(before: Repeated, after: Repeated, alignment: Alignment, enough: bool) -> list[Change]:
    both = [(old, new) for old, new in alignment.pairs if old is not None and new is not None]
    found = difference(before.levels([old for old, _ in both]), after.levels([new for _, new in both]))
    # Bonferroni's correction: the error rate holds for all the layers together.
    paired = iter(_changes(found, ERROR_RATE / max(len(both), 1), enough))
    old_ns, new_ns = (typical(side.levels(range(len(side.layers)))).tolist() for side in (before, after))
    return [
        Change(None if old is None else round(old_ns[old]), None if new is None else round(new_ns[new]))
        if old is None or new is None
        else next(paired)
        for old, new in alignment.pairs
    ]


def _layers(
    before: Repeated, after: Repeated, alignment: Alignment, total: Change, of_total: Verdict
) -> Iterator[LayerChange]:
    times = _layer_times(before, after, alignment, enough=total.margin_ns is not None)
    absorbed_ns = dict.fromkeys(alignment.fused_into.values(), 0)
    for (old, _), time in zip(alignment.pairs, times, strict=True):
        if old in alignment.fused_into:
            absorbed_ns[alignment.fused_into[old]] += time.before_ns or 0
    floor_ns = max(_LAYER_OF_INFERENCE * min(total.before_ns or 0, total.after_ns or 0), _LAYER_NS)
    best_rank = max((_rank(each) or 0 for sources in before.sources for each in sources), default=0)
    has_all_layers = before.evidence.has_all_layers, after.evidence.has_all_layers

    for (old, new), time in zip(alignment.pairs, times, strict=True):
        was, now = _slowest(before, old), _slowest(after, new)
        layer = after.layers[new] if new is not None else before.layers[old or 0]
        note = None
        if was is None or now is None:
            verdict = Verdict.ADDED if now else Verdict.REMOVED
            if old in alignment.fused_into:
                note = f"fused into {after.layers[alignment.fused_into[old]].name}"
            elif not has_all_layers[now is None]:
                verdict, note = Verdict.UNSURE, f"{'BEFORE' if now else 'AFTER'} is cut short"
        elif Timing.QUEUE in (was.timing, now.timing):
            time, verdict, note = time._replace(margin_ns=None), Verdict.UNSURE, "GPU time was not measured"
        else:
            real_ns = max(_OF_LAYER * (time.before_ns or 0), floor_ns)
            verdict = _verdict(time, real_ns, absorbed_ns.get(new or 0, 0))
        # A new layer has fallen back if the network could do better than the CPU that it runs on.
        expected_rank = best_rank if verdict == Verdict.ADDED else _rank(was)
        is_real = of_total in (Verdict.SLOWER, Verdict.FASTER)
        yield LayerChange(
            name=layer.name,
            verdict=verdict,
            time=time,
            explains=time.change_ns / total.change_ns if is_real else None,
            operator=layer.operator,
            role=layer.role,
            before_name=None if old is None else before.layers[old].name,
            before_backend=was.backend if was else None,
            after_backend=now.backend if now else None,
            before_layer=None if old is None else before.sources[old][0].layer,
            after_layer=None if new is None else after.sources[new][0].layer,
            fell_back=layer.role == Role.COMPUTE and (_rank(now) or math.inf) < (expected_rank or 0),
            note=note,
        )


def _slowest(side: Repeated, index: int | None) -> Placement | None:
    """A fallback in any one run counts."""
    if index is None:
        return None
    return min(side.sources[index], key=lambda each: (not each.backend, _rank(each) or math.inf))


def _rank(source: Placement | None) -> int | None:
    return backend_named(source.backend).kind.rank if source else None
