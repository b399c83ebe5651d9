"""Finds the node that launched each kernel on a GPU."""

import polars as pl

from layerscope.trace.model import LONGEST_NS, table
from layerscope.trace.readers.onnxruntime.events import NODE_SUFFIX, EventKind, Profile

_KERNELS = (EventKind.KERNEL, EventKind.WEBGPU_PROGRAM)


def kernels_of(profile: Profile, spans: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Returns the table of kernels, and how many more have no known node."""
    if not any(each.kind in _KERNELS for each in profile.types):
        return table("kernels"), 0
    events = profile.events.select(
        "event",
        "network",
        "kind",
        "duration_ns",
        name=profile.by_type(lambda each: each.name, pl.String),
        operator=profile.by_type(lambda each: each.operator or None, pl.String),
        parent_name=profile.by_type(lambda each: each.parent_name or None, pl.String),
    )
    nodes = (
        spans.with_row_index("span")
        .select("span", "event")
        .join(events, on="event")
        .select("span", "event", "network", "operator", node=pl.col("name").str.strip_suffix(NODE_SUFFIX))
        .sort("event")
    )
    ways = (_by_parent_name, _by_neighbour, _by_order)
    found = pl.concat(table("kernels", way(events, nodes)) for way in ways)
    return found.drop_nulls("span"), found["span"].null_count()


def kernel_time_by_span(kernels: pl.DataFrame, spans: pl.DataFrame) -> pl.Series:
    """Null where a span has no kernel."""
    total = pl.col("duration_ns").cast(pl.Float64).sum().clip(upper_bound=LONGEST_NS).cast(pl.Int64)
    totals = kernels.group_by("span").agg(total)
    nulls = pl.repeat(None, spans.height, dtype=pl.Int64, eager=True)
    return nulls.scatter(totals["span"], totals["duration_ns"])


def _by_parent_name(events: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """A kernel follows the node that it names. Others name a step of the session, and belong to no node."""
    kernels = events.filter(kind=EventKind.KERNEL).with_columns(
        node=pl.col("parent_name").str.strip_suffix(NODE_SUFFIX)
    )
    of_nodes = kernels.filter(
        pl.col("parent_name").str.ends_with(NODE_SUFFIX) | pl.col("node").is_in(nodes["node"].implode())
    )
    return of_nodes.join_asof(nodes, on="event", by=["network", "node"], check_sortedness=False)


def _by_neighbour(events: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Early releases name only the operator. A kernel follows its node, or the mark before its node."""
    previous = pl.when(pl.col("kind") != EventKind.KERNEL).then("kind").forward_fill()
    kernels = events.with_columns(previous=previous).filter(
        pl.col("parent_name").is_null(), pl.col("operator").is_not_null(), kind=EventKind.KERNEL
    )
    kernels = kernels.join_asof(nodes, on="event", strategy="backward", suffix="_before")
    kernels = kernels.join_asof(nodes, on="event", strategy="forward", suffix="_after")
    operator = pl.col("operator")
    return kernels.with_columns(
        pl.when(pl.col("previous") == EventKind.NODE, operator == pl.col("operator_before"))
        .then("span")
        .when(pl.col("previous") == EventKind.BEFORE_NODE, operator == pl.col("operator_after"))
        .then("span_after")
    )


def _by_order(events: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """WebGPU's programs come last, on a clock of their own, named `node&operator&program`.

    The programs that follow each other with one node's name are one execution of it.
    """
    parts = pl.col("name").str.extract_groups(r"(?s)^(?<node>.*)&[^&]*&(?<name>[^&]*)$")
    programs = events.filter(kind=EventKind.WEBGPU_PROGRAM).select(
        "network", "duration_ns", parts.struct.unnest()
    )
    node = ("network", "node")
    # A model of one node has no other names between its executions, so there a program's name must repeat.
    is_alone = pl.col("node").n_unique().over("network") == 1
    is_first_program = pl.col("name") == pl.col("name").first().over(node)
    begins = (
        pl.when(is_alone).then(is_first_program).otherwise(pl.col("node").ne_missing(pl.col("node").shift()))
    )
    programs = programs.with_columns(begins=begins).with_columns(
        execution=pl.col("begins").cum_sum().over(node), executions=pl.col("begins").sum().over(node)
    )
    numbered = nodes.with_columns(
        execution=pl.col("span").cum_count().over(node), executions=pl.len().over(node)
    )
    return programs.join(numbered, on=[*node, "execution", "executions"], how="left", maintain_order="left")
