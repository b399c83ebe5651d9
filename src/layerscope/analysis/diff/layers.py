"""Says of each layer of a network, and of each operator or block, whether it got slower."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from layerscope.analysis.blocks import layer_key
from layerscope.analysis.diff.alignment import Alignment, Outline, Pair
from layerscope.analysis.diff.model import (
    REAL_CHANGE_OF_LAYER,
    Change,
    LayerChange,
    NetworkChange,
    Verdict,
    changes,
)
from layerscope.analysis.diff.repeats import RepeatedGroup, RepeatedNetwork
from layerscope.analysis.diff.statistics import (
    MEAN,
    MEDIAN,
    MIN_INFERENCES,
    P10,
    Estimate,
    combined,
    difference,
)
from layerscope.analysis.system import DISTURBED_SHARE
from layerscope.trace.load import backend_named
from layerscope.trace.model import Role, Timing

# A real change in a layer is also at least this share of the inference, and this time.
_OF_INFERENCE, _SMALLEST_NS = 0.001, 2000
_NOT_TIMED = "GPU time was not measured"
_OUTSIDE_LAYERS = -1


def with_layers(
    network: NetworkChange, before: RepeatedGroup, after: RepeatedGroup, alignment: Alignment, by: str | None
) -> NetworkChange:
    """Adds the layers to a network's comparison, by the first statistic that accounts for its change."""
    if not all(any(run.layer_times for run in side.runs) for side in (before, after)):
        unknown = [Change(None, None)] * len(alignment.pairs)
        layers = _layers(network, before.network, after.network, alignment, unknown)
        note = "An input does not say which inference each layer ran in, so only the latency is compared."
        return replace(network, layers=tuple(layers), notes=(*network.notes, note))

    has_enough = min(sum(run.profiled for run in side.runs) for side in (before, after)) >= MIN_INFERENCES
    is_real = network.verdict in (Verdict.SLOWER, Verdict.FASTER)
    for statistic in _statistics_to_try(network):
        sides = before.layer_times(statistic), after.layer_times(statistic)
        pairs = [*alignment.pairs, (_OUTSIDE_LAYERS, _OUTSIDE_LAYERS)]
        *times, outside = _changes(sides, pairs, statistic, has_enough)
        total_ns = sum(time.change_ns for time in (*times, outside))
        change_ns = network.latency[MEDIAN if statistic == P10 else statistic].change_ns
        accounts_for_it = is_real and change_ns != 0 and total_ns / change_ns >= 0.5
        if accounts_for_it or not is_real:
            break

    def explained(layers: Iterator[LayerChange]) -> tuple[LayerChange, ...]:
        if not accounts_for_it:
            return tuple(layers)
        return tuple(replace(layer, explains=layer.time.change_ns / total_ns) for layer in layers)

    network = replace(
        network,
        layer_statistic=statistic,
        layers=explained(_layers(network, before.network, after.network, alignment, times)),
        outside_layers=outside._replace(margin_ns=None),
    )
    if by is None:
        return network
    sets = _sets(network, (before.network, after.network), sides, by, has_enough)
    return replace(network, layer_sets=explained(sets))


def _statistics_to_try(network: NetworkChange) -> tuple[str, ...]:
    """Only the means show a change in the tail, and only the fastest times hold still on a busy machine."""
    if MEDIAN not in network.latency:
        return (MEAN,)
    waited = any(side and side.cpu_wait_share >= DISTURBED_SHARE for side in (network.before, network.after))
    if waited or (network.is_noisy and network.statistic == MEDIAN):
        return P10, MEDIAN, MEAN
    return (MEDIAN, MEAN) if network.statistic == MEDIAN else (MEAN,)


def _changes(
    sides: Sequence[list[Estimate]], pairs: Sequence[Pair], statistic: str, has_enough: bool
) -> list[Change]:
    old, new = (combined(runs, statistic) for runs in sides)
    both = np.array([pair for pair in pairs if None not in pair], np.intp).reshape(-1, 2)
    found = difference(old.take(both[:, 0]), new.take(both[:, 1]))
    paired = iter(changes(found, has_enough))
    times = []
    for was, now in pairs:
        if was is not None and now is not None:
            times.append(next(paired))
        else:
            before_ns = None if was is None else round(old.value[was])
            times.append(Change(before_ns, None if now is None else round(new.value[now])))
    return times


def _verdict(network: NetworkChange, time: Change, absorbed_ns: int = 0) -> Verdict:
    typical = next(iter(network.latency.values()))
    inference_ns = min(typical.before_ns or 0, typical.after_ns or 0)
    real_ns = max(REAL_CHANGE_OF_LAYER * (time.before_ns or 0), _OF_INFERENCE * inference_ns, _SMALLEST_NS)
    return time.verdict(real_ns, absorbed_ns)


def _layers(
    network: NetworkChange,
    before: RepeatedNetwork,
    after: RepeatedNetwork,
    alignment: Alignment,
    times: list[Change],
) -> Iterator[LayerChange]:
    absorbed_ns: dict[int | None, int] = defaultdict(int)
    for (old, _), time in zip(alignment.pairs, times, strict=True):
        if old in alignment.fused_into:
            absorbed_ns[alignment.fused_into[old]] += time.before_ns or 0
    best_rank = max((_rank(each) or 0 for repeats in before.repeats for each in repeats), default=0)

    for (old, new), time in zip(alignment.pairs, times, strict=True):
        was, now = _slowest(before, old), _slowest(after, new)
        layer = after.layers[new] if new is not None else before.layers[old or 0]
        note = None
        if was is None or now is None:
            verdict = Verdict.ADDED if now else Verdict.REMOVED
            lacking = network.before if now else network.after
            if old in alignment.fused_into:
                note = f"fused into {after.layers[alignment.fused_into[old]].name}"
            elif lacking and not lacking.has_all_layers:
                verdict, note = Verdict.UNSURE, f"{'BEFORE' if now else 'AFTER'} is cut short"
        elif Timing.QUEUE in (was.timing, now.timing):
            time, verdict, note = time._replace(margin_ns=None), Verdict.UNSURE, _NOT_TIMED
        else:
            verdict = _verdict(network, time, absorbed_ns[new])
        # A new layer has fallen back if the network had a better kind of backend than the one it runs on.
        expected_rank = best_rank if verdict == Verdict.ADDED else _rank(was)
        yield LayerChange(
            name=layer.name,
            verdict=verdict,
            time=time,
            operator=layer.operator,
            role=layer.role,
            before_name=None if old is None else before.layers[old].name,
            before_backend=was.backend if was else None,
            after_backend=now.backend if now else None,
            before_layer=None if old is None else before.layers[old].layer,
            after_layer=None if new is None else after.layers[new].layer,
            fell_back=layer.role == Role.COMPUTE and (_rank(now) or math.inf) < (expected_rank or 0),
            note=note,
        )


def _sets(
    network: NetworkChange,
    networks: Sequence[RepeatedNetwork],
    sides: Sequence[list[Estimate]],
    by: str,
    has_enough: bool,
) -> Iterator[LayerChange]:
    """Each side's layers are summed by their own operators or names, as in that side's report."""
    positions: list[dict[str, int]] = []
    sums, not_timed = [], set()
    for repeated, runs in zip(networks, sides, strict=True):
        keys = [layer_key(by, layer.name, layer.operator, layer.role) for layer in repeated.layers]
        positions.append({key: position for position, key in enumerate(dict.fromkeys(keys))})
        sums.append([_summed(run, [positions[-1][key] for key in keys]) for run in runs])
        for key, repeats in zip(keys, repeated.repeats, strict=True):
            if any(each.timing == Timing.QUEUE for each in repeats):
                not_timed.add(key)
    old, new = positions
    pairs = {key: (old.get(key), new.get(key)) for key in new | old}
    times = _changes(sums, list(pairs.values()), network.layer_statistic, has_enough)
    for key, time in zip(pairs, times, strict=True):
        if key not in old or key not in new:
            yield LayerChange(key, Verdict.ADDED if key in new else Verdict.REMOVED, time)
        elif key in not_timed:
            yield LayerChange(key, Verdict.UNSURE, time._replace(margin_ns=None), note=_NOT_TIMED)
        else:
            yield LayerChange(key, _verdict(network, time), time)


def _summed(run: Estimate, sets: list[int]) -> Estimate:
    """Layers slow down together, so their errors add up in full."""
    value, error = np.nan_to_num([run.value[:-1], np.sqrt(run.variance[:-1])])
    members = np.array(sets, np.intp)
    return Estimate(np.bincount(members, value).astype(float), np.bincount(members, error).astype(float) ** 2)


def _slowest(side: RepeatedNetwork, index: int | None) -> Outline | None:
    """A fallback in any one run counts."""
    if index is None:
        return None
    return min(side.repeats[index], key=lambda each: (not each.backend, _rank(each) or math.inf))


def _rank(layer: Outline | None) -> int | None:
    return backend_named(layer.backend).kind.rank if layer else None
