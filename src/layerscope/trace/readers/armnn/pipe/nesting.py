"""Self times: a span's duration, less the time in which any span directly inside it was open."""

import numpy as np
import polars as pl

from layerscope.trace import self_time
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints


def self_times(spans: pl.DataFrame, layers: pl.DataFrame, outer: Ints, inner: Ints) -> pl.Series:
    """`inner` has the rows of spans whose times would not tell their parents, and `outer` those parents."""
    parents = np.full(spans.height, self_time.NO_PARENT)
    by_time = _by_time(spans.with_row_index("span"), layers)
    parents[by_time["span"].to_numpy()] = by_time["parent"].to_numpy()
    are_spans = (outer != NONE) & (inner != NONE)
    parents[inner[are_spans]] = outer[are_spans]
    start, duration = spans["start_ns"].to_numpy(), spans["duration_ns"].to_numpy()
    return pl.Series(self_time.self_times(start, duration, parents))


def _by_time(spans: pl.DataFrame, layers: pl.DataFrame) -> pl.DataFrame:
    """A parent is the enclosing layer's last span to start before it in the same inference and thread."""
    spans = spans.select(
        "span", "layer", "thread", "start_ns", pl.col("inference").cast(pl.Int64).fill_null(-1)
    )
    spans = spans.sort("start_ns")
    inner = spans.with_columns(layer=layers["parent"].gather(spans["layer"])).drop_nulls("layer")
    outer = spans.filter(pl.col("layer").is_in(layers["parent"].drop_nulls().implode())).rename(
        {"span": "parent"}
    )
    found = inner.join_asof(outer, on="start_ns", by=["inference", "layer", "thread"], check_sortedness=False)
    return found.select("span", "parent").drop_nulls()
