"""Ranks the runs of a sweep by their latency, and finds the layers that explain the differences."""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.system_counters import PEAK_MEMORY
from layerscope.trace.model import Trace

_EXPLAINING_LAYERS = 3


class LayerDifference(NamedTuple):
    """A layer that is slower than in the fastest run. `fastest_ns` is None if that run has no such layer."""

    layer: int
    name: str
    median_ns: int
    fastest_ns: int | None
    share: float  # of all the time that this run's layers lose against those of the fastest


class RankedRun(NamedTuple):
    """`low_ns` and `high_ns` are the lowest and the highest median of a round. One round gives neither."""

    rank: int
    network: int
    process: int
    model: str
    runtime: str
    backends: list[str]
    threads: int | None
    median_ns: int
    low_ns: int | None
    high_ns: int | None
    rounds: int
    relative: float  # the median over that of the fastest run
    is_clearly_slower: bool  # its interval lies above that of the fastest run
    peak_memory_bytes: int | None
    load_ns: int | None
    layers: list[LayerDifference]
    operators: dict[str, float]  # the share of the loss in each, largest first


def rank_runs(summary: Summary) -> list[RankedRun]:
    """Returns the runs that were timed without a profiler, fastest first, or none if there is only one."""
    trace = summary.trace
    if trace.unprofiled["network"].n_unique() < 2:
        return []
    rounds = trace.unprofiled.group_by("network", "round").agg(pl.col("duration_ns").median())
    medians = dict(rounds.group_by("network").agg(pl.col("duration_ns").round().cast(pl.Int64)).rows())
    networks = [network for network in summary.networks if network.network in medians]
    networks.sort(key=_latency)
    fastest, fastest_medians = networks[0], medians[networks[0].network]

    ranked = []
    for rank, network in enumerate(networks, 1):
        process, own = trace.processes[network.process], medians[network.network]
        has_interval = len(own) > 1
        can_compare = has_interval and len(fastest_medians) > 1
        is_clearly_slower = can_compare and min(own) > max(fastest_medians)
        is_explained = rank > 1 and (is_clearly_slower or not can_compare)
        layers, operators = _differences(fastest, network) if is_explained else ([], {})
        run = RankedRun(
            rank=rank,
            network=network.network,
            process=network.process,
            model=process.name,
            runtime=process.runtime,
            backends=[each.name for each in network.backends if each.name],
            threads=process.threads,
            median_ns=_latency(network),
            low_ns=min(own) if has_interval else None,
            high_ns=max(own) if has_interval else None,
            rounds=len(own),
            relative=_latency(network) / max(_latency(fastest), 1),
            is_clearly_slower=is_clearly_slower,
            peak_memory_bytes=_peak_memory(trace, network.process),
            load_ns=_load_time(trace, network.process),
            layers=layers,
            operators=operators,
        )
        ranked.append(run)
    return ranked


def _latency(network: NetworkSummary) -> int:
    return network.unprofiled.median_ns or 0


def _peak_memory(trace: Trace, process: int) -> int | None:
    samples = trace.counters.filter(pl.col("process") == process, pl.col("name") == PEAK_MEMORY)
    return round(samples.select(pl.max("value")).item()) if samples.height else None


def _load_time(trace: Trace, process: int) -> int | None:
    return next(iter(trace.phases.filter(process=process, name="load")["duration_ns"]), None)


def _differences(
    fastest: NetworkSummary, slower: NetworkSummary
) -> tuple[list[LayerDifference], dict[str, float]]:
    # Every report imports this module, and few need to pair layers.
    from layerscope.analysis.diff.alignment import Outline, align

    def outline(layer: LayerSummary) -> Outline:
        return Outline(layer.name, layer.operator, layer.role, None, _median(layer), layer.model_index)

    before, after = _timed_layers(fastest), _timed_layers(slower)
    # The layers' times are of the profiled pass. They explain nothing if that pass was not slower too.
    if sum(map(_median, after)) <= sum(map(_median, before)):
        return [], {}
    pairs = align(list(map(outline, before)), list(map(outline, after))).pairs
    partners = {new: before[old] for old, new in pairs if old is not None}
    fastest_ns = [_median(partners[index]) if index in partners else None for index in range(len(after))]
    lost_ns = [max(_median(layer) - (ns or 0), 0) for layer, ns in zip(after, fastest_ns, strict=True)]
    total_ns = sum(lost_ns)
    differences = []
    operators: dict[str, float] = defaultdict(float)
    for layer, ns, lost in sorted(zip(after, fastest_ns, lost_ns, strict=True), key=lambda each: -each[2]):
        if lost:
            differences.append(LayerDifference(layer.layer, layer.label, _median(layer), ns, lost / total_ns))
            operators[layer.operator or layer.role] += lost / total_ns
    return differences[:_EXPLAINING_LAYERS], dict(sorted(operators.items(), key=lambda each: -each[1]))


def _timed_layers(network: NetworkSummary) -> list[LayerSummary]:
    """Leaves out the layers whose time is that of others, or only that of handing work to a device."""
    enclosing = {layer.parent for layer in network.layers}
    return [layer for layer in network.layers if layer.layer not in enclosing and layer.share is not None]


def _median(layer: LayerSummary) -> int:
    return layer.stats.median_ns or 0
