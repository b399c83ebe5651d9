"""Reduces each run to its latencies and a few numbers for each layer, so that few inputs are in memory."""

import os
from collections.abc import Iterable, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.data_types import data_types
from layerscope.analysis.diff.alignment import Outline
from layerscope.analysis.diff.profiler_cost import NO_COST, ProfilerCost, profiler_costs
from layerscope.analysis.diff.statistics import (
    MEAN,
    MEDIAN,
    P10,
    Estimate,
    estimate,
    undisturbed,
    with_run_spread,
)
from layerscope.analysis.groups import GroupKind, InferenceGroup
from layerscope.analysis.samples import NetworkSamples, network_samples
from layerscope.analysis.statistics import Ints, median
from layerscope.analysis.system import waiting_share
from layerscope.errors import InputError
from layerscope.trace.folders import load_runs
from layerscope.trace.model import Fallback, Problem, Trace
from layerscope.trace.source import PathLike

Input = Trace | PathLike
Inputs = Input | Iterable[Input]
_Row = dict[str, Any]
_NOTICEABLE_WAIT = 0.02
# Where its data lies in memory makes a layer differ between runs by this much more than a whole inference.
_LAYER_SPREAD = 0.022


class GroupRun(NamedTuple):
    """One group of a network's inferences in one run, after the warm-up."""

    profiled: int  # the inferences that the layers' times are from
    latency_ns: Ints | None  # None where the input has only averages
    mean: Estimate
    undisturbed_ns: float
    # By statistic, a time for each layer and last for the time outside layers. Empty if they are not known.
    layer_times: dict[str, Estimate]
    group: InferenceGroup | None = None
    sizes: Ints | None = None
    unprofiled_ns: Ints | None = None
    profiler_cost_ns: float = 0
    gaps_ns: float = 0  # the part of that cost which was taken out of the time outside layers
    executions: float = 0  # of layers, in each inference
    cpu_wait_share: float = 0  # 0 if it is too small to matter, or not known
    was_quiet: bool = False  # the system's counters show that it hardly waited for a CPU
    is_sum_of_layers: bool = False
    positions: Sequence[int] = ()  # of its layers, among those of all the runs of its side

    @property
    def inferences(self) -> int:
        return self.profiled if self.latency_ns is None else len(self.latency_ns)

    @property
    def input_size(self) -> int | None:
        """The number of values in the inputs, if all the inferences had the same shapes."""
        shapes = self.group.input_shapes if self.group else None
        return sum(prod(size for size in shape if size >= 0) for shape in shapes) if shapes else None

    def with_latencies(self, latency_ns: Ints) -> "GroupRun":
        return self._replace(latency_ns=latency_ns, undisturbed_ns=_undisturbed_ns(latency_ns))


class NetworkRun(NamedTuple):
    """One network in one run. `name` is None if the program gave it none."""

    name: str | None
    settings: tuple[str, int | None]  # the runtime and its threads
    network: int
    layers: list[Outline]
    has_all_layers: bool
    failed: int
    started: int  # all its inferences, whole or not
    data_types: str | None
    groups: dict[str | None, GroupRun]  # None stands for all together. Empty with no whole inference


class Run(NamedTuple):
    source: str
    networks: list[NetworkRun]
    fallbacks: list[Fallback]
    problems: list[Problem]


def read_runs(side: Inputs, warmup: int | None, cycles_per_second: float | None = None) -> list[Run]:
    """Each process is a run."""
    inputs = [side] if isinstance(side, Trace | str | os.PathLike) else list(side)
    traces = [each for each in inputs if isinstance(each, Trace)]
    files = load_runs([each for each in inputs if not isinstance(each, Trace)], cycles_per_second)
    runs = [run for trace in chain(traces, files) for run in _runs(trace, warmup)]
    if not runs:
        raise InputError("each side of a comparison needs at least one run")
    return runs


def _runs(trace: Trace, warmup: int | None) -> list[Run]:
    runs = [Run(process.source, [], [], []) for process in trace.processes]
    for fallback in trace.fallbacks:
        runs[fallback.process].fallbacks.append(fallback)
    for problem in trace.problems:
        runs[problem.process].problems.append(problem)

    layers = trace.layers.to_dicts()
    totals = {row["network"]: row for row in trace.network_totals.to_dicts()}
    layer_totals = dict(trace.layer_totals["layer", "cost_ns"].rows())
    all_samples = network_samples(trace, warmup)
    costs = profiler_costs(trace, all_samples)
    for network, process, name in trace.networks["network", "process", "name"].rows():
        samples, cost = all_samples[network], costs.get(network, NO_COST)
        rows = [layers[layer] for layer in samples.layers[samples.is_counted].tolist()]
        if network in totals:
            all_groups = _of_averages(totals[network], [layer_totals.get(row["layer"], 0) for row in rows])
        else:
            all_groups = _of_samples(samples, cost)

        groups: dict[str | None, GroupRun] = {}
        times = [0.0] * len(rows)
        if all_groups:
            share = waiting_share(trace, samples)
            groups[None] = _with_waits(all_groups, share)._replace(unprofiled_ns=samples.unprofiled_ns)
            if len(samples.groups) > 1:
                each_group = {each.name: _of_samples(samples.of_group(each), cost) for each in samples.groups}
                groups |= {group: _with_waits(run, share) for group, run in each_group.items() if run}
            else:
                groups[samples.groups[0].name if samples.groups else "all"] = groups[None]
            if all_groups.layer_times:
                times = all_groups.layer_times[MEAN].value.tolist()
        run = NetworkRun(
            name=name or None,
            settings=(trace.processes[process].runtime, trace.processes[process].threads),
            network=network,
            layers=list(map(_outline, rows, times)),
            has_all_layers=samples.has_all_layers,
            failed=samples.failed,
            started=samples.started,
            data_types=data_types(rows),
            groups=groups,
        )
        runs[process].networks.append(run)
    return runs


def _with_waits(run: GroupRun, share: float | None) -> GroupRun:
    if share is None:
        return run
    return run._replace(was_quiet=True) if share < _NOTICEABLE_WAIT else run._replace(cpu_wait_share=share)


def _undisturbed_ns(latencies: Ints) -> float:
    return float(undisturbed(latencies[None])[0])


def _outline(row: _Row, time_ns: float) -> Outline:
    tensors = row["input_shapes"], row["output_shapes"]
    shapes = str(tensors) if row["output_shapes"] else None
    sizes = tuple(tuple(sorted(size or 0 for size in each[0] or ())) for each in tensors if each)
    known = {key: row[key] for key in ("operator", "role", "model_index", "layer", "backend", "timing")}
    return Outline(row["name"] or "", shapes=shapes, time_ns=time_ns, sizes=sizes, **known)


def _of_averages(totals: _Row, layer_totals: list[int]) -> GroupRun | None:
    count = totals["inferences"]
    if not count or totals["total_ns"] is None:
        return None
    mean = np.array([totals["total_ns"] / count])
    fastest_ns = totals["min_ns"] or mean[0]
    times = np.array([*layer_totals, max(totals["total_ns"] - sum(layer_totals), 0)]) / count
    return GroupRun(
        profiled=count,
        latency_ns=None,
        mean=with_run_spread(mean, (totals["stdev_ns"] or 0) ** 2 / count, fastest_ns),
        undisturbed_ns=fastest_ns,
        layer_times={MEAN: with_run_spread(times, 0, times * fastest_ns / max(mean[0], 1))},
        is_sum_of_layers=bool(totals["is_sum_of_layers"]),
    )


def _of_samples(samples: NetworkSamples, cost: ProfilerCost) -> GroupRun | None:
    latencies = samples.steady_ns
    if not len(latencies):
        return None
    group = samples.groups[0] if len(samples.groups) == 1 else None
    sizes = group.sizes[samples.warmup :] if group and group.sizes is not None else None
    executions = samples.executions.sum() / len(latencies)
    costs = samples.cost_ns[:, samples.warmup :]
    if not samples.is_counted.all():
        costs = costs[samples.is_counted]
    outside = np.maximum(latencies - costs.sum(axis=0) - round(cost.between_ns * executions), 0)
    if group and group.kind == GroupKind.VARYING:
        # Most of the spread would be the sizes of the inputs, and not noise.
        to_mean = latencies.mean() / np.maximum(latencies, 1)
        costs, outside = costs * to_mean, outside * to_mean
    layer_times: dict[str, Estimate] = {}
    undisturbed_ns = _undisturbed_ns(latencies)
    if executions:
        times, presence = np.vstack([costs, outside]), samples.presence[samples.is_counted]
        layer_times = {each: _layer_percentiles(times, presence, each) for each in (P10, MEDIAN)}
        layer_times[MEAN] = estimate(times, MEAN, layer_times[P10].value)
        sum_ns = layer_times[P10].value.sum()
        # A busy machine disturbs every long inference, but seldom in the same layer.
        undisturbed_ns = min(sum_ns + cost.between_ns * executions, float(median(latencies)))
    return GroupRun(
        profiled=len(latencies),
        latency_ns=latencies,
        mean=estimate(latencies[None], MEAN, undisturbed_ns),
        undisturbed_ns=undisturbed_ns,
        layer_times=layer_times,
        group=group,
        sizes=sizes,
        profiler_cost_ns=(cost.between_ns + cost.inside_ns) * executions,
        gaps_ns=cost.between_ns * executions,
        executions=executions,
    )


def _layer_percentiles(times: NDArray[Any], presence: Ints, statistic: str) -> Estimate:
    """Load seldom moves these, so they get no allowance for it."""
    inferences = times.shape[1]
    values, variances = estimate(times, statistic, np.inf)
    # A layer that only some inferences run costs its time in those, times their share.
    for row in np.flatnonzero((presence > 0) & (presence < inferences)):
        ran = times[row][times[row] > 0]
        if share := len(ran) / inferences:
            (value,), (variance,) = estimate(ran[None], statistic, np.inf)
            values[row] = value * share
            variances[row] = variance * share**2 + value**2 * share * (1 - share) / inferences
    return Estimate(values, variances + (_LAYER_SPREAD * values) ** 2)
