"""Histograms of inferences and layers, and each layer's kernels."""

from collections.abc import Container
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.statistics import median
from layerscope.reporters.viewer.subject import InferenceState, Side

_MOST_KERNELS = 20


def histogram(times_ns: NDArray[np.int64], most_bins: int) -> dict[str, Any] | None:
    """A few far outliers would squeeze the rest into one bin, so they are only counted, as `beyond`."""
    if len(times_ns) < 2:
        return None
    times_ns = np.sort(times_ns)
    low, p99, longest = times_ns[[0, len(times_ns) * 99 // 100, -1]].tolist()
    high = min(longest, low + 2 * (p99 - low))
    bins = min(most_bins, 12 + len(times_ns) // 2)
    width = (high - low) // bins + 1
    counts = np.bincount(np.minimum((times_ns - low) // width, bins), minlength=bins + 1).tolist()
    return {
        "low": low,
        "high": low + bins * width,
        "counts": counts[:-1],
        "beyond": counts[-1],
        "median": float(median(times_ns)),
        "max": longest,
    }


def layer_details(side: Side, network: int, only: Container[int] | None = None) -> dict[int, Any]:
    if network not in side.networks:
        return {}
    samples, inferences = side.networks[network]
    details: dict[int, Any] = {}
    for layer, costs_ns, ran in zip(samples.layers.tolist(), samples.cost_ns, samples.presence, strict=True):
        if only is None or layer in only:
            steady_ns = np.sort(costs_ns[samples.warmup :])  # zeros stand where the layer did not run
            details[layer] = {"histogram": histogram(steady_ns[len(steady_ns) - ran :], 32), "kernels": []}
    if side.trace.kernels.is_empty():
        return details
    kernels = side.trace.kernels
    steady = inferences.filter(state=InferenceState.STEADY.value)["inference"]
    means = (
        kernels.hstack(side.trace.spans.select("inference", "layer")[kernels["span"]])
        .filter(pl.col("inference").is_in(steady.implode()))
        .group_by("layer", "name", maintain_order=True)
        .agg(mean_ns=pl.sum("duration_ns") / pl.col("inference").n_unique())
        .sort("mean_ns", descending=True, maintain_order=True)
    )
    for layer, name, mean_ns in means.iter_rows():
        if layer in details and len(details[layer]["kernels"]) < _MOST_KERNELS:
            details[layer]["kernels"].append({"name": name, "mean_ns": mean_ns})
    return details
