"""Findings about inferences that did the same work in different times: a slow start, drift and outliers.

Times alone do not show a cause, so none of these states one.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.analysis.group_summary import GroupSummary
from layerscope.analysis.groups import GroupKind
from layerscope.analysis.samples import Basis
from layerscope.analysis.statistics import Floats, median
from layerscope.text import counted, duration, shortened

Positions = NDArray[np.intp]  # of inferences within their group

_SLOW_START, _SLOW_START_NS = 1.5, 200_000
_FEWEST_FOR_DRIFT, _PARTS, _DRIFT = 20, 5, 0.1
_FEWEST_FOR_OUTLIERS, _OUTLIER, _OUTLIER_NS = 8, 1.25, 100_000
# Six standard deviations, as median absolute deviations.
_OUTLIER_DEVIATIONS = 9
# Where sizes differ, an inference is compared with this many that are the next larger.
_NEIGHBOURS = 7
# Enough inferences to tell which layer holds the extra time.
_SAMPLE = 200


class _GroupTimes:
    def __init__(self, network: NetworkFacts, summary: GroupSummary) -> None:
        self.network, self.group, self.samples = network, summary.group, summary.samples
        self.durations = summary.samples.duration_ns

    def usual_ns(self, inferences: Positions) -> int:
        return round(float(median(self.durations[inferences])))

    def costs(self, inferences: Positions) -> Floats:
        """Returns each layer's median cost in these inferences."""
        some = inferences[:: max(len(inferences) // _SAMPLE, 1)]
        return np.where(self.samples.is_counted, median(self.samples.cost_ns[:, some]), 0)

    def layer_with(self, extra_costs: Floats, extra_ns: float) -> int | None:
        """Returns the layer that holds most of the extra time, if one does."""
        if not len(extra_costs) or extra_costs.max() < extra_ns / 2:
            return None
        return int(self.samples.layers[extra_costs.argmax()])

    def finding(
        self, kind: str, message: str, time_ns: int, layer: int | None, position: int | None = None
    ) -> Finding:
        if len(self.network.summary.groups) > 1:
            message = f"{shortened(self.group.name)}: {message}"
        inference = None if position is None else int(self.samples.inferences[position])
        return self.network.one_off(kind, message, time_ns, layer, inference)


def slow_first_run(network: NetworkFacts) -> Iterator[Finding]:
    if not network.summary.groups:
        return
    times = _GroupTimes(network, network.summary.groups[0])
    sizes, later = times.group.sizes, times.group.like_the_first()
    if sizes is not None and not len(later):
        larger = np.flatnonzero(sizes > sizes[0])
        later = larger[np.argsort(sizes[larger])[:_NEIGHBOURS]]
    steady = later[later >= times.samples.warmup]
    later = steady if len(steady) else later[-1:]
    if not len(later):
        return
    first_ns, usual_ns = int(times.durations[0]), times.usual_ns(later)
    extra_ns = first_ns - usual_ns
    # Where later inferences are often as slow, the first is nothing special.
    is_rare = np.count_nonzero(times.durations[later] >= first_ns - extra_ns / 4) <= len(later) // 20
    if first_ns >= _SLOW_START * usual_ns > 0 and extra_ns >= _SLOW_START_NS and is_rare:
        layer = times.layer_with(times.costs(np.array([0])) - times.costs(later), extra_ns)
        where = "" if layer is None else f", mostly in {network.labels[layer]}"
        others = "later ones" if sizes is None else "later ones of at least its size"
        first, one = "The first inference", "one inference"
        if network.summary.only_group:
            first, one = "The first inference of this group", "one inference like it"
        message = (
            f"{first} took {duration(first_ns)}, {duration(extra_ns)} more than {others}{where}. "
            f"If it is as slow without the profiler, run {one} before the first that matters."
        )
        yield times.finding("slow-first-run", message, extra_ns, layer, position=0)


def drift_and_outliers(network: NetworkFacts) -> Iterator[Finding]:
    for summary in network.summary.groups:
        times, sizes = _GroupTimes(network, summary), summary.group.sizes
        # The first inference of a new shape can have one-off work, even if it is not warm-up.
        steady = np.arange(max(summary.samples.warmup, 1), len(times.durations))
        if len(steady) < _FEWEST_FOR_OUTLIERS:
            continue
        if sizes is not None:
            # An inference is slow if it took longer than larger ones. The largest have none to compare with.
            by_size = steady[np.argsort(sizes[steady], kind="stable")]
            yield from _outliers(times, by_size[:-_NEIGHBOURS], sliding_window_view(by_size[1:], _NEIGHBOURS))
        elif summary.group.kind is not GroupKind.DECODE:  # The cache grows, and nothing tells by how much.
            parts, usual = np.array_split(steady, _PARTS), steady
            if len(steady) >= _FEWEST_FOR_DRIFT and (drift := _drift(times, parts)):
                yield drift
                usual = max(parts, key=times.usual_ns)
            yield from _outliers(times, steady, usual)


def _drift(times: _GroupTimes, parts: list[Positions]) -> Finding | None:
    ordered = [np.sort(times.durations[part]) for part in parts]
    # These are lower quartiles, which a short spell of slow inferences hardly moves.
    levels = np.array([durations[len(durations) // 4] for durations in ordered])
    first_ns, last_ns = int(levels[0]), int(levels[-1])
    change_ns = last_ns - first_ns
    fast, slow = (ordered[0], ordered[-1]) if change_ns > 0 else (ordered[-1], ordered[0])
    is_apart = fast[len(fast) * 3 // 4] < slow[len(slow) // 4]
    goes_one_way = np.all(np.diff(levels) * np.sign(change_ns) >= -abs(change_ns) / 3)
    if not (abs(change_ns) >= _DRIFT * min(first_ns, last_ns) > 0 and is_apart and goes_one_way):
        return None
    first_costs, last_costs = times.costs(parts[0]), times.costs(parts[-1])
    layer = times.layer_with((last_costs - first_costs) * np.sign(change_ns), abs(change_ns))
    # When all layers slow down alike, one that has most of the time has most of the change too.
    if layer == times.layer_with(np.minimum(first_costs, last_costs), 0.8 * min(first_ns, last_ns)):
        layer = None
    where = "" if layer is None else f" Most of that is in {times.network.labels[layer]}."
    lost_ns = int((levels - min(first_ns, last_ns)).clip(0) @ [len(part) for part in parts])
    message = (
        f"Inferences drift from {duration(first_ns)} to {duration(last_ns)} over the run "
        f"({change_ns / first_ns:+.0%}), which costs {duration(lost_ns)}.{where}"
    )
    return times.finding("drift", message, lost_ns, layer)


def _outliers(times: _GroupTimes, judged: Positions, usual: Positions) -> Iterator[Finding]:
    """`usual` has the inferences to compare with: the same for all of `judged`, or a row for each."""
    durations, usual_ns = times.durations[judged], median(times.durations[usual])
    extra_ns = durations - usual_ns
    is_shared = usual.ndim == 1
    noise = times.durations[usual] if is_shared else extra_ns
    deviation_ns = float(median(np.abs(noise - median(noise))))
    margin_ns = max(_OUTLIER_DEVIATIONS * deviation_ns, _OUTLIER_NS)
    slow = np.flatnonzero((durations > _OUTLIER * usual_ns) & (extra_ns > margin_ns))
    if not len(slow):
        return

    worst = slow[np.argsort(-extra_ns[slow])[:_SAMPLE]]
    shared_costs = times.costs(usual) if is_shared else None
    extra_costs = [
        times.costs(judged[[at]]) - (times.costs(usual[at]) if shared_costs is None else shared_costs)
        for at in worst
    ]
    layers = list(map(times.layer_with, extra_costs, extra_ns[worst]))
    first, layer, lost_ns = worst[0], layers[0], extra_ns[slow].sum()
    if times.network.summary.basis is not Basis.INFERENCES:
        where = ""
    elif layer is not None:
        where = f", mostly in {times.network.labels[layer]}"
    elif extra_costs[0].sum() < extra_ns[first] / 2:
        where = ", mostly outside layers"
    else:
        where = ", across several layers"
    others = "" if is_shared else " for those of at least its size"
    message = (
        f"{counted(len(slow), 'outlier')} in {len(times.durations):,} inferences cost {duration(lost_ns)}. "
        f"{'The worst' if len(slow) > 1 else 'It'} took {duration(durations[first])} against "
        f"{duration(durations[first] - extra_ns[first])}{others}{where}."
    )
    if layer is not None and layers.count(layer) > max(0.75 * len(layers), 1):
        message += " It is usually that layer."
    yield times.finding("outliers", message, round(lost_ns), layer, position=int(judged[first]))
