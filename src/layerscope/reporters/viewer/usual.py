"""The usual times of the inferences that did the same work as a given one."""

from typing import NamedTuple

import numpy as np

from layerscope.analysis.groups import GroupKind
from layerscope.analysis.statistics import stats_of
from layerscope.analysis.summary import NetworkSummary

NO_GROUP = -1
_FEWEST_OF_A_SIZE = 3


class UsualTimes(NamedTuple):
    """Medians. A layer's leaves out the layers inside it."""

    duration_ns: int | None
    outside_ns: int | None
    layers_ns: dict[int, int | None]


def work_of(network: NetworkSummary, group: int, inference: int) -> tuple[int, int | None]:
    """Returns the group to compare an inference with, and its size where only that size is comparable."""
    if group == NO_GROUP:
        is_uniform = len(network.groups) == 1 and network.groups[0].group.sizes is None
        return (0 if is_uniform else NO_GROUP), None
    own = network.groups[group].group
    if own.sizes is None or own.kind is GroupKind.DECODE:
        return group, None
    return group, int(own.sizes[own.inferences.searchsorted(inference)])


def usual_times(network: NetworkSummary, group: int, size: int | None) -> UsualTimes:
    if group == NO_GROUP:
        # With no whole inference, the report has each layer's median over its executions.
        layers = [] if network.groups else network.layers
        return UsualTimes(None, None, {layer.layer: layer.typical_self_ns for layer in layers})
    summary = network.groups[group]
    samples, sizes = summary.samples, summary.group.sizes
    columns = np.arange(samples.warmup, len(samples.inferences))
    if sizes is not None and size is not None:
        columns = columns[sizes[columns] == size]
        if len(columns) < _FEWEST_OF_A_SIZE:
            return UsualTimes(None, None, {})
    # A zero stands for an inference in which the layer did not run, unless the layer ran in all.
    always_ran = samples.presence == len(samples.steady_ns)
    layers_ns = {}
    for layer, row, always in zip(samples.layers.tolist(), samples.cost_ns, always_ran, strict=True):
        costs = row[columns]
        layers_ns[layer] = stats_of(costs if always else costs[costs > 0]).median_ns
    # Where the input does not tie layers to inferences, the time outside them is not known.
    outside_ns = stats_of(samples.outside_ns[columns]).median_ns if network.outside.count else None
    return UsualTimes(stats_of(samples.duration_ns[columns]).median_ns, outside_ns, layers_ns)
