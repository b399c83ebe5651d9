"""What each layer cost in each whole inference: the arrays that every statistic starts from."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.jit import kernel
from layerscope.trace.model import Trace

Ints = NDArray[np.int64]
_ABSENT = -1
# A program that names a span anew in each inference would need layers x inferences cells.
_CELLS_PER_SPAN, _SPARE_CELLS = 8, 1 << 22


class NetworkSamples(NamedTuple):
    """One network's whole inferences in order of their start, of which the first `warmup` are warm-up."""

    network: int
    warmup: int
    inferences: Ints
    start_ns: Ints
    duration_ns: Ints
    covered_ns: Ints  # inside any span
    unattributed_ns: Ints  # inside spans whose layer is not known
    layers: Ints  # all of the network's, unless most of them hardly ever run
    cost_ns: Ints  # [layer, inference], 0 where the layer did not run
    executions: Ints  # of each layer, after the warm-up
    presence: Ints  # the inferences after the warm-up in which each layer ran


@kernel
def _spread(
    inferences: Any, layers: Any, durations: Any, costs: Any, inference_facts: Any, layer_facts: Any, cells: Any
) -> None:  # fmt: skip
    """Adds each span to its cell, to its inference's last two facts and to its layer's last two."""
    no_inference, no_layer = inference_facts.shape[0] - 1, layer_facts.shape[0] - 1
    for span in range(len(inferences)):
        inference, layer = min(inferences[span], no_inference), min(layers[span], no_layer)
        column, is_steady = inference_facts[inference, 0], inference_facts[inference, 1]
        if column == _ABSENT:
            continue
        inference_facts[inference, 3] += durations[span] * layer_facts[layer, 2]
        if layer == no_layer:
            inference_facts[inference, 4] += durations[span]
        if layer_facts[layer, 0] == _ABSENT or layer_facts[layer, 1] != inference_facts[inference, 2]:
            continue
        cell = layer_facts[layer, 0] + column
        layer_facts[layer, 3] += is_steady
        if cells[cell] == _ABSENT:
            cells[cell] = costs[span]
            layer_facts[layer, 4] += is_steady
        else:
            cells[cell] += costs[span]


def network_samples(trace: Trace, warmup: int | None = None) -> list[NetworkSamples]:
    """The default warm-up is one inference, in networks that have more."""
    count = trace.networks.height
    whole = trace.inferences.select("inference", "network", "start_ns", "duration_ns").filter(
        trace.inferences["whole"]
    )
    ids, networks, starts, durations = (column.to_numpy().astype(np.int64, copy=False) for column in whole)
    layer_networks = trace.layers["network"].fill_null(count).to_numpy()
    groups = list(zip(_groups(networks, count), _groups(layer_networks, count), strict=True))
    if (
        sum(len(runs) * len(layers) for runs, layers in groups)
        > _CELLS_PER_SPAN * trace.spans.height + _SPARE_CELLS
    ):
        spans = np.bincount(trace.spans["layer"].drop_nulls().to_numpy(), minlength=trace.layers.height)
        groups = [(runs, layers[_CELLS_PER_SPAN * spans[layers] >= len(runs)]) for runs, layers in groups]

    # Column, is steady, network, covered, unattributed; and first cell, network, is outermost, executions, presence.
    inference_facts = np.zeros((trace.inferences.height + 1, 5), np.int64)
    layer_facts = np.zeros((trace.layers.height + 1, 5), np.int64)
    inference_facts[:, 0] = layer_facts[:, 0] = _ABSENT
    inference_facts[ids, 2], layer_facts[:-1, 1] = networks, layer_networks
    layer_facts[:, 2] = np.append(trace.layers["parent"].is_null().to_numpy(), True)
    firsts, warmups = [0], []
    for runs, layers in groups:
        warmups.append(min(int(len(runs) > 1) if warmup is None else warmup, len(runs)))
        inference_facts[ids[runs], 0], inference_facts[ids[runs[warmups[-1] :]], 1] = np.arange(len(runs)), 1
        layer_facts[layers, 0] = firsts[-1] + len(runs) * np.arange(len(layers))
        firsts.append(firsts[-1] + len(runs) * len(layers))

    cells = np.full(firsts[-1], _ABSENT, np.int64)
    spread = _spread.sized(trace.spans.height)
    for spans in trace.spans.select("inference", "layer", "duration_ns", "cost_ns").iter_slices(1 << 20):
        columns = (
            _frozen(column.fill_null(0 if column.dtype == pl.Int64 else (1 << 32) - 1)) for column in spans
        )
        spread(*columns, inference_facts, layer_facts, cells)
    np.maximum(cells, 0, out=cells)
    return [
        NetworkSamples(
            network,
            warmups[network],
            ids[runs],
            starts[runs],
            durations[runs],
            inference_facts[ids[runs], 3],
            inference_facts[ids[runs], 4],
            layers,
            cells[firsts[network] : firsts[network + 1]].reshape(len(layers), len(runs)),
            layer_facts[layers, 3],
            layer_facts[layers, 4],
        )
        for network, (runs, layers) in enumerate(groups)
    ]


def _groups(networks: NDArray[Any], count: int) -> list[Ints]:
    order = np.argsort(networks, kind="stable")
    return np.split(order, np.searchsorted(networks[order], np.arange(1, count + 1)))[:count]


def _frozen(column: pl.Series) -> NDArray[Any]:
    """Numba compiles once more for an array that can be written."""
    array = column.to_numpy()
    array.flags.writeable = False
    return array
