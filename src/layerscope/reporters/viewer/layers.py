"""What the page asks about layers: their histograms and explanations."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.explanation import Explainer
from layerscope.analysis.statistics import median
from layerscope.analysis.summary import Summary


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


def layer_histograms(summary: Summary, network: int, only: Container[int] | None = None) -> dict[int, Any]:
    """`only` limits the answer to these layers."""
    if network not in range(len(summary.networks)):
        return {}
    samples = summary.networks[network].samples
    histograms = {}
    for layer, costs_ns, ran in zip(samples.layers.tolist(), samples.cost_ns, samples.presence, strict=True):
        if only is None or layer in only:
            steady_ns = np.sort(costs_ns[samples.warmup :])  # zeros stand where the layer did not run
            histograms[layer] = histogram(steady_ns[len(steady_ns) - ran :], 32)
    return histograms


def explanation(explainer: Explainer, layer: int) -> dict[str, Any]:
    explained = explainer.explain(layer)
    return {
        "facts": [list(fact) for fact in explained.facts],
        "suggestions": [list(suggestion) for suggestion in explained.suggestions],
        "before": explained.before,
        "after": explained.after,
    }
