"""The usual times of the inferences that did the same work as a given one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.groups import GroupKind
from layerscope.analysis.samples import Basis
from layerscope.analysis.statistics import stats_of, stats_of_rows
from layerscope.analysis.summary import NetworkSummary

NO_GROUP = -1
_FEWEST_OF_A_SIZE = 3


class UsualTimes(NamedTuple):
    """Medians. A layer's leaves out the layers inside it."""

    duration_ns: int | None = None
    outside_ns: int | None = None
    layers_ns: Mapping[int, int | None] = {}


def work_of(network: NetworkSummary, group: int, inference: int) -> tuple[int, int | None]:
    """Returns the group to compare an inference with, and its size where only that size is comparable."""
    if group == NO_GROUP:
        is_uniform = len(network.groups) == 1 and network.groups[0].group.sizes is None
        return (0 if is_uniform else NO_GROUP), None
    own = network.groups[group].group
    if network.groups[group].stats.count == 1 and inference == own.inferences[-1]:
        return NO_GROUP, None  # it would be compared with itself
    if own.sizes is None or own.kind is GroupKind.DECODE:
        return group, None
    return group, int(own.sizes[own.inferences.searchsorted(inference)])


def usual_times(network: NetworkSummary, group: int, size: int | None) -> UsualTimes:
    if not network.groups:
        # With no whole inference, the report has each layer's median over its executions.
        return UsualTimes(layers_ns={layer.layer: layer.typical_self_ns for layer in network.layers})
    if group == NO_GROUP or not network.groups[group].stats.count:
        return UsualTimes()
    samples, sizes = network.groups[group].samples, network.groups[group].group.sizes
    columns: slice | NDArray[np.intp] = slice(samples.warmup, None)
    if sizes is not None and size is not None:
        columns = samples.warmup + np.flatnonzero(sizes[columns] == size)
        if len(columns) < _FEWEST_OF_A_SIZE:
            return UsualTimes()
    duration_ns = stats_of(samples.duration_ns[columns]).median_ns
    if network.basis is not Basis.INFERENCES:  # the input does not tie its layers to its inferences
        return UsualTimes(duration_ns)

    # A layer that seldom runs usually costs nothing, so all of its time is extra where it does run.
    layers_ns: dict[int, int | None] = {layer.layer: 0 for layer in network.layers}
    costs = samples.cost_ns[:, columns]
    counts = np.full(len(costs), costs.shape[1])
    for layer, stats in zip(samples.layers.tolist(), stats_of_rows(costs, counts, counts), strict=True):
        layers_ns[layer] = stats.median_ns
    return UsualTimes(duration_ns, stats_of(samples.outside_ns[columns]).median_ns, layers_ns)
