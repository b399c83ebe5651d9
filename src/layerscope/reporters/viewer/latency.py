"""A network's inferences over the run: the points of its chart, and the ones most worth a look."""

import math
from typing import Any

import numpy as np
import polars as pl

from layerscope.analysis.group_summary import GroupSummary
from layerscope.analysis.statistics import median
from layerscope.reporters.report_wording import time_against_size
from layerscope.reporters.viewer.subject import InferenceState


def latency_points(inferences: pl.DataFrame, columns: int) -> dict[str, Any]:
    """Keeps the fastest and the slowest inference of each state in each column, so no outlier is lost."""
    timed = inferences.drop_nulls("duration_ns")
    stretch = 1
    if timed.height > 2 * columns:
        stretch = math.ceil((timed["number"][-1] - timed["number"][0] + 1) / columns)
        row, duration = pl.col("inference"), pl.col("duration_ns")
        extremes = timed.group_by(pl.col("number") // stretch, "state", "group").agg(
            fastest=row.get(duration.arg_min()), slowest=row.get(duration.arg_max())
        )
        timed = timed.filter(row.is_in(pl.concat([extremes["fastest"], extremes["slowest"]]).implode()))
    points = timed.select("number", "duration_ns", "state", "group", id="inference")
    return {"stretch": stretch, **points.to_dict(as_series=False)}


def size_points(summary: GroupSummary, most: int) -> dict[str, Any]:
    """An even selection of a group's inferences with their sizes, and the report's medians by size."""
    group, samples = summary.group, summary.samples
    assert group.sizes is not None
    chosen = slice(samples.warmup, None, len(group.inferences) // (2 * most) + 1)
    return {
        "name": group.name,
        "kind": group.kind,
        "id": group.inferences[chosen].tolist(),
        "size": group.sizes[chosen].tolist(),
        "duration_ns": samples.duration_ns[chosen].tolist(),
        "medians": time_against_size(summary)[1],
    }


def slowest(inferences: pl.DataFrame, count: int) -> list[int]:
    steady = inferences.filter(state=InferenceState.STEADY.value)
    return steady.top_k(count, by="duration_ns").sort("duration_ns", descending=True)["inference"].to_list()


def landmarks(inferences: pl.DataFrame) -> dict[str, int]:
    """The typical inference is the one nearest to the median."""
    found = {"first": inferences["inference"][0]} if inferences.height else {}
    steady = inferences.filter(state=InferenceState.STEADY.value)
    if steady.height:
        durations = steady["duration_ns"].to_numpy()
        found["typical"] = steady["inference"][int(np.abs(durations - median(durations)).argmin())]
        found["slowest"] = steady["inference"][int(durations.argmax())]
    return found
