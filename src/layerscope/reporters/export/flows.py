"""Finds which span fed which, from the connections between their layers."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.jit import kernel
from layerscope.trace.model import Trace


def span_flows(trace: Trace, spans: pl.DataFrame) -> NDArray[np.int64]:
    """Returns (producer, consumer) rows of `spans`: a run of a layer feeds the next run of each consumer."""
    connections = trace.connections.select("consumer", "producer").drop_nulls().unique().sort(pl.all())
    if connections.is_empty():
        return np.empty((0, 2), np.int64)
    producers = connections["producer"].to_numpy().astype(np.int64)
    layers = trace.layers.height
    producers_at = np.searchsorted(connections["consumer"].to_numpy(), np.arange(layers + 1))
    inference, layer = (
        spans[name].cast(pl.Int64).fill_null(-1).to_numpy(writable=True) for name in ("inference", "layer")
    )
    start_ns = spans["start_ns"].to_numpy(writable=True)
    order = np.lexsort((start_ns, inference))
    order = order[((inference >= 0) & (layer >= 0))[order]]
    flows = np.empty((np.diff(producers_at)[layer[order]].sum(), 2), np.int64)
    latest = np.full(layers, -1, np.int64)
    link = _link.sized(len(order) + len(flows))
    return flows[: link(order, inference, layer, start_ns, producers_at, producers, latest, flows)]


@kernel
def _link(
    order: NDArray[np.intp],
    inference: NDArray[np.int64],
    layer: NDArray[np.int64],
    start_ns: NDArray[np.int64],
    producers_at: NDArray[np.intp],
    producers: NDArray[np.int64],
    latest: NDArray[np.int64],
    flows: NDArray[np.int64],
) -> int:
    found = 0
    for index in range(len(order)):
        span = order[index]
        consumer = layer[span]
        for edge in range(producers_at[consumer], producers_at[consumer + 1]):
            producer = producers[edge]
            if latest[producer] > latest[consumer]:
                source = order[latest[producer]]
                if inference[source] == inference[span] and start_ns[source] < start_ns[span]:
                    flows[found, 0], flows[found, 1] = source, span
                    found += 1
        latest[consumer] = index
    return found
