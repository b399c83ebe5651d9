"""What a runtime's own profiler adds to each layer.

That cost follows the number of layers, so a change that only merges layers would look like a gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.statistics import median
from layerscope.trace.load import runtime_of
from layerscope.trace.model import Trace

# Longer gaps hold other work. A median would be too coarse for a clock that counts microseconds.
_USUAL_GAPS = 0.9
_FEWEST_GAPS = 10


class ProfilerCost(NamedTuple):
    """For one execution of a layer: the part before the next layer starts, and the part in its own time."""

    between_ns: float
    inside_ns: float


NO_COST = ProfilerCost(0, 0)


def profiler_costs(trace: Trace, networks: Sequence[NetworkSamples]) -> dict[int, ProfilerCost]:
    """Measures the gaps between layers, in the runtimes whose gaps are the profiler's work."""
    ratios = [runtime_of(process).profiler_cost_per_gap for process in trace.processes]
    if not any(ratios):
        return {}
    start, duration = pl.col("start_ns"), pl.col("duration_ns")
    gaps = (
        trace.spans.select("inference", "start_ns", "duration_ns")
        .sort("inference", "start_ns")
        .with_columns(gap=start.shift(-1) - start - duration)
        .filter(pl.col("inference") == pl.col("inference").shift(-1), pl.col("gap") >= 0)
        .join(trace.inferences.select("inference", "network"), on="inference")
    )
    costs = {}
    for (network,), rows in gaps.partition_by("network", as_dict=True).items():
        ratio, samples = ratios[trace.networks["process"][network]], networks[network]
        if ratio and rows.height >= _FEWEST_GAPS and samples.cost_ns.size:
            between_ns = float(np.sort(rows["gap"].to_numpy())[: int(_USUAL_GAPS * rows.height)].mean())
            inside_ns = np.minimum(median(samples.cost_ns), (ratio - 1) * between_ns).mean()
            costs[network] = ProfilerCost(between_ns, float(inside_ns))
    return costs
