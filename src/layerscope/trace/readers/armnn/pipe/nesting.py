"""Self times: a span's duration, less the time in which any span directly inside it was open."""

import numpy as np
import polars as pl

from layerscope.trace import self_time
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.link import END, PARENT, RUNS, START, THREAD

_IDENTITY = ["layer", "thread", "start_ns", "duration_ns"]


def self_times(
    spans: pl.DataFrame, layers: pl.DataFrame, threads: pl.DataFrame, graph: Graph, links: pl.DataFrame
) -> pl.Series:
    """`links` has the GUIDs of spans (`tail`) whose parents (`head`) their times would not tell."""
    rows = spans.with_row_index("span")
    parents = _by_time(rows, layers)
    if not (linked := _by_link(rows, layers, threads, graph, links)).is_empty():
        parents = pl.concat([parents.join(linked, on="span", how="anti"), linked])
    parent_rows = np.full(spans.height, self_time.NO_PARENT)
    parent_rows[parents["span"].to_numpy()] = parents["parent"].to_numpy()
    start, duration = spans["start_ns"].to_numpy(), spans["duration_ns"].to_numpy()
    return pl.Series(self_time.self_times(start, duration, parent_rows))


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


def _by_link(
    spans: pl.DataFrame, layers: pl.DataFrame, threads: pl.DataFrame, graph: Graph, links: pl.DataFrame
) -> pl.DataFrame:
    """Linked spans have a name of their own, which keeps them in the graph with their GUIDs."""
    rows = np.flatnonzero((graph[START] >= 0) & (graph[PARENT] >= 0))
    columns = {
        "guid": graph.guid[rows],
        "layer_guid": graph.guid[graph[PARENT][graph[RUNS][rows]]].view(np.uint64),
        "tid": graph[THREAD][rows].view(np.uint64),
        "start_ns": graph[START][rows],
        "duration_ns": graph[END][rows] - graph[START][rows],
    }
    named = pl.DataFrame(columns).join(threads.select("thread", "tid"), on="tid")
    # Keys that repeat on both sides would multiply the rows.
    named = named.join(
        layers.select("layer", layer_guid="guid").unique("layer_guid", keep="first"), on="layer_guid"
    )
    known = spans.select("span", *_IDENTITY).unique(_IDENTITY, keep="first")
    named = named.join(known, on=_IDENTITY).select("guid", "span").unique("guid")
    found = links.join(named, left_on="tail", right_on="guid")
    return found.join(named.rename({"span": "parent"}), left_on="head", right_on="guid").select(
        "span", "parent"
    )
