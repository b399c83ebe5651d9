"""Findings about how the time of the inferences is shared out among the layers."""

from collections import defaultdict
from collections.abc import Iterator

from layerscope.analysis.findings.backends import fallen_layers
from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.analysis.layer_summary import Bound, LayerSummary
from layerscope.analysis.statistics import median
from layerscope.text import quantity
from layerscope.trace.model import Timing
from layerscope.trace.operators import WHOLE_SUBGRAPH

_DOMINANT_SHARE, _DOMINANT_SHARE_IF_ALONE = 0.5, 0.25
_FEWEST_TO_COMPARE = 3
_TIMES_SLOWER, _INEFFICIENCY_SHARE, _MOST_INEFFICIENT = 3, 0.03, 3
_OUTSIDE_SHARE, _OUTSIDE_NS = 0.1, 50_000


def _is_usual(network: NetworkFacts, median_ns: int | None, share: float) -> bool:
    """Whether a time has about that share of a usual inference too, and not only of a few slow ones."""
    summary = network.summary
    if summary.has_varying_work or median_ns is None or not summary.stats.median_ns:
        return True
    return median_ns >= share / 2 * summary.stats.median_ns


def dominant(network: NetworkFacts) -> Iterator[Finding]:
    timed = [layer for layer in network.working if layer.share]
    if not timed or not network.has_all_layers:
        return
    first, *others = sorted(timed, key=lambda layer: -layer.self_ns)
    share = network.share(first.self_ns)
    if share < _DOMINANT_SHARE_IF_ALONE:
        return
    label = network.labels[first.layer]
    if first.operator == WHOLE_SUBGRAPH:
        if share >= _DOMINANT_SHARE:
            message = (
                f"{label} takes {network.cost(first.self_ns)}. It is a whole precompiled subgraph, whose "
                "layers this runtime cannot see."
            )
            yield network.finding("whole-subgraph", message, first.self_ns, first)
        return
    # What a profiler adds inside a loop counts as the loop's own time.
    is_loop = any(layer.parent == first.layer for layer in others)
    added_ns = (network.summary.profiler_added_ns or 0) * network.summary.stats.count
    if is_loop and added_ns >= first.self_ns / 2:
        return
    has_run_once = first.stats.count == 1 and network.summary.inferences <= 1
    if not others or has_run_once or network.is_queued:
        return
    # Of two layers, one always has half.
    has_half = share >= _DOMINANT_SHARE and len(others) > 1
    is_alone = first.self_ns >= 2 * others[0].self_ns
    is_usual = _is_usual(network, first.stats.median_ns, share)
    if (has_half or is_alone) and is_usual and first not in fallen_layers(network):
        message = (
            f"{label} dominates: {network.cost(first.self_ns)}. The next layer takes "
            f"{network.percent(others[0].self_ns)}. {_what_bounds(first)}"
        )
        yield network.finding("dominant-layer", message, first.self_ns, first)


def _what_bounds(layer: LayerSummary) -> str:
    rating = layer.device_rating
    if not rating or rating.reason:
        return "Start there: layerscope explain shows what is known about it."
    return f"It reaches {rating.share_of_bound:.0%} of the {rating.bound} limit: see layerscope explain."


def inefficient(network: NetworkFacts) -> Iterator[Finding]:
    if network.summary.is_cold:
        return
    alike = defaultdict(list)
    for layer in network.working:
        if layer.rating and layer.macs and layer.operator:
            alike[layer.kind].append(layer)
    slow = []
    for layers in alike.values():
        if len(layers) < _FEWEST_TO_COMPARE:
            continue
        rates = [layer.macs_per_second or 0 for layer in layers]
        usual = float(median(rates))
        for layer, rate in zip(layers, rates, strict=True):
            if rate * _TIMES_SLOWER <= usual and not _is_bound_by_memory(layer):
                slow.append((round(layer.self_ns * (1 - rate / usual)), layer, rate, usual))
    slow.sort(key=lambda each: -each[0])
    for lost_ns, layer, rate, usual in slow[:_MOST_INEFFICIENT]:
        if network.share(lost_ns) >= _INEFFICIENCY_SHARE:
            message = (
                f"{network.labels[layer.layer]} reaches {quantity(rate, 'MAC/s')}, against "
                f"{quantity(usual, 'MAC/s')} for a usual {layer.operator} here. The difference is "
                f"{network.cost(lost_ns)}. Compare their shapes and kernels with layerscope explain."
            )
            yield network.finding("inefficient-layer", message, lost_ns, layer)


def _is_bound_by_memory(layer: LayerSummary) -> bool:
    """Such a layer cannot reach the MAC/s of others, however good its kernel is."""
    return bool(layer.rating and layer.rating.bound is Bound.MEMORY and layer.rating.is_near)


def outside_layers(network: NetworkFacts) -> Iterator[Finding]:
    summary = network.summary
    # A GPU works while the CPU does other things, so those times do not add up.
    adds_up = network.has_all_layers and summary.timings == {Timing.WALL}
    if not network.working or not adds_up or summary.is_cold:
        return
    outside_ns, mean_ns = summary.outside.total_ns, summary.outside.mean_ns or 0
    share = network.share(outside_ns)
    if mean_ns < _OUTSIDE_NS or share < _OUTSIDE_SHARE:
        return
    if _is_usual(network, summary.outside.median_ns, share) and not summary.profiler_explains_outside:
        message = f"{network.cost(outside_ns)} is outside any layer."
        if summary.profiler_added_ns is None:
            message += " Time a run without profiling to see how much of that is the profiler's."
        yield network.finding("outside-layers", message, outside_ns)
