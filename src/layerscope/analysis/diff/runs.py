"""Reduces each run to a few numbers for each layer, so that only one input is in memory at a time."""

import os
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.coverage import has_all_layers
from layerscope.analysis.diff.alignment import Outline
from layerscope.analysis.diff.statistics import MEDIAN, Level, level
from layerscope.analysis.samples import NetworkSamples, network_samples
from layerscope.errors import InputError
from layerscope.trace.folders import load_runs
from layerscope.trace.model import Fallback, Problem, Role, Timing, Trace
from layerscope.trace.source import PathLike

Input = Trace | PathLike


class Placement(NamedTuple):
    """Where a layer is in its trace, and how it ran there."""

    layer: int
    backend: str | None
    timing: str | None


class Measured(NamedTuple):
    """One network in one run. The times mean nothing if it has no inferences."""

    name: str
    network: int
    layers: list[Outline]
    sources: list[Placement]
    has_all_layers: bool
    inferences: int
    layer_times: Level
    quiet: Level
    median: Level
    # Stiller than `quiet`: a busy machine disturbs every long inference, but seldom in the same layer.
    sum_of_layers: Level | None


class Run(NamedTuple):
    source: str
    networks: list[Measured]
    fallbacks: list[Fallback]
    problems: list[Problem]


def read_runs(side: Input | Iterable[Input], warmup: int | None) -> list[Run]:
    """Each process is a run."""
    inputs = [side] if isinstance(side, Trace | str | os.PathLike) else list(side)
    traces = [each for each in inputs if isinstance(each, Trace)]
    files = load_runs(each for each in inputs if not isinstance(each, Trace))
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
    layers, networks = trace.layers.to_dicts(), trace.networks.to_dicts()
    for samples in network_samples(trace, warmup):
        process = networks[samples.network]["process"]
        run = runs[process]
        name = networks[samples.network]["name"] or f"network {len(run.networks)}"
        rows = [layers[layer] for layer in samples.layers.tolist()]
        run.networks.append(_measured(name, samples, rows, has_all_layers(trace, samples.network)))
    return runs


def _measured(name: str, samples: NetworkSamples, rows: list[dict[str, Any]], is_complete: bool) -> Measured:
    durations, costs = samples.duration_ns[samples.warmup :], samples.cost_ns[:, samples.warmup :]
    inferences, presence = len(durations), samples.presence
    if not inferences:
        durations, costs = np.zeros(1, np.int64), np.zeros((len(rows), 1), np.int64)
    if any(row["timing"] == Timing.KERNELS for row in rows):
        # The wait for the GPU is the kernels' time over again.
        working = [row["role"] != Role.WAIT for row in rows]
        rows, costs = [row for row in rows if row["role"] != Role.WAIT], costs[working]
        presence = presence[working]
    times, outside = _layer_times(costs, presence), durations - costs.sum(axis=0)
    sum_of_layers = None
    if all(row["timing"] == Timing.WALL for row in rows) and outside.min() >= 0:
        values, variances = np.hstack([times, level(outside[None])])
        # Layers slow down together, so their errors add up in full.
        sum_of_layers = Level(values.sum(keepdims=True), np.sqrt(variances).sum(keepdims=True) ** 2)
    return Measured(
        name=name,
        network=samples.network,
        layers=[
            Outline(row["name"] or "", row["operator"], row["role"], _shapes(row), time_ns)
            for row, time_ns in zip(rows, times.value.tolist(), strict=True)
        ],
        sources=[Placement(row["layer"], row["backend"], row["timing"]) for row in rows],
        has_all_layers=is_complete,
        inferences=inferences,
        layer_times=times,
        quiet=level(durations[None]),
        median=level(durations[None], MEDIAN),
        sum_of_layers=sum_of_layers,
    )


def _layer_times(costs: NDArray[np.int64], presence: NDArray[np.int64]) -> Level:
    """A layer that only some inferences run costs its time in those, times their share."""
    times, inferences = level(costs), costs.shape[1]
    for row in np.flatnonzero((presence > 0) & (presence < inferences)):
        ran = costs[row][costs[row] > 0]
        if share := len(ran) / inferences:
            (value,), (variance,) = level(ran[None])
            times.value[row] = value * share
            times.variance[row] = variance * share**2 + value**2 * share * (1 - share) / inferences
    return times


def _shapes(row: dict[str, Any]) -> str | None:
    return str((row["input_shapes"], row["output_shapes"])) if row["output_shapes"] else None
