"""Links each execution of a node to its session, its run, the node around it and its layer.

The links rest on times and not on the order of lines, since lines can be lost or sorted.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.model import ID
from layerscope.trace.readers.onnxruntime.events import EventKind, Profile
from layerscope.trace.self_time import NO_PARENT, enclosing_spans, self_times

_WITH_SUBGRAPHS = (
    "BeamSearch",
    "GreedySearch",
    "If",
    "Loop",
    "Sampling",
    "Scan",
    "SequenceMap",
    "WhisperBeamSearch",
)
# A start and a duration are each rounded down to a microsecond.
_ROUNDING_NS = 1000
_END = pl.col("start_ns") + pl.col("duration_ns")


def with_networks(events: pl.DataFrame) -> pl.DataFrame:
    """Each session that ran is a network. The events of other sessions have none."""
    session = events["kind"].is_in([EventKind.OPENING, EventKind.LOADING]).cum_sum()
    used = session.filter(events["kind"].is_in([EventKind.RUN, EventKind.NODE])).unique().sort()
    return events.with_columns(
        network=session.replace_strict(used, range(len(used)), default=None, return_dtype=ID)
    )


def link(profile: Profile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the runs and the spans, each in order of their start within a network.

    The runs get `inference` and `is_ambiguous`. The spans get `inference`, `parent`, `cost_ns` and `layer`.
    """
    events = profile.events.select(
        "event", "line", "network", "kind", "type", "operands", "tid", "start_ns", "duration_ns"
    )
    runs = _in_order(events.filter(kind=EventKind.RUN)).with_row_index("inference")
    runs, spans = _with_runs(runs, _in_order(events.filter(kind=EventKind.NODE)))
    parents = _parents(profile, spans)
    spans = spans.with_columns(
        parent=pl.Series(parents).replace(NO_PARENT, None).cast(ID),
        cost_ns=self_times(spans["start_ns"].to_numpy(), spans["duration_ns"].to_numpy(), parents),
    )
    return runs, spans.with_columns(layer=pl.Series(_layers(profile, spans, parents), dtype=ID))


def _in_order(events: pl.DataFrame) -> pl.DataFrame:
    if events["start_ns"].is_sorted():
        return events.drop("kind")
    return events.drop("kind").sort("network", "start_ns", maintain_order=True)


def _with_runs(runs: pl.DataFrame, spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A node runs on its caller's thread, or in parallel mode on any thread of a pool.

    If runs overlap in parallel mode, nothing tells which of them a node belongs to.
    """
    threads = spans.group_by("network", "tid").len()
    callers = runs.select("network", "tid", is_caller=True).unique()
    in_pool = (
        threads.join(callers, on=["network", "tid"], how="left")
        .group_by("network")
        .agg(in_pool=pl.col("len").filter(pl.col("is_caller").is_null()).sum() * 2 > pl.col("len").sum())
    )
    is_parallel = pl.col("network").is_in(in_pool.filter("in_pool")["network"].implode())
    overlaps = (pl.col("start_ns") < _END.cum_max().shift()).any().over("network")
    runs = runs.with_columns(is_ambiguous=is_parallel & overlaps)

    caller = pl.when(is_parallel).then(0).otherwise("tid")
    windows = runs.filter(~pl.col("is_ambiguous")).select(
        "network", "start_ns", "inference", caller=caller, end_ns=_END
    )
    found = spans.select("network", "start_ns", caller=caller).join_asof(
        windows, on="start_ns", by=["network", "caller"], check_sortedness=False
    )
    is_inside = pl.col("start_ns") <= pl.col("end_ns") + _ROUNDING_NS
    return runs, spans.with_columns(found.select(pl.when(is_inside).then("inference")))


def _parents(profile: Profile, spans: pl.DataFrame) -> NDArray[np.int64]:
    """Returns the row of the If, Loop or similar node that each span ran in."""
    can_enclose = np.array([each.operator in _WITH_SUBGRAPHS for each in profile.types])[
        spans["type"].to_numpy()
    ]
    if not can_enclose.any():
        return np.full(spans.height, NO_PARENT)
    threads = _numbered(spans["network"].to_numpy(), _numbered(spans["tid"].to_numpy()))
    # Only starts are compared, because a rounded end can fall after the end of the enclosing node.
    durations = np.where(can_enclose, np.maximum(spans["duration_ns"].to_numpy() - 1, 0), 0)
    parents = enclosing_spans(threads, spans["start_ns"].to_numpy(), durations)
    # Two nodes that start in the same microsecond do not enclose each other.
    while (wrong := (parents != NO_PARENT) & ~can_enclose[parents]).any():
        parents[wrong] = parents[parents[wrong]]
    return parents


def _layers(profile: Profile, spans: pl.DataFrame, parents: NDArray[np.int64]) -> NDArray[np.int64]:
    """A node's name and index are unique only in its graph, so the nodes around it identify it too."""
    identities = _numbered(spans["network"].to_numpy(), spans["type"].to_numpy())
    has_no_index = profile.of_type((each.node_index is None for each in profile.types), pl.Boolean)
    by_position = has_no_index & pl.col("parent").is_null() & pl.col("inference").is_not_null()
    if spans.select(by_position.any()).item():
        occurrence = pl.when(by_position).then(pl.int_range(pl.len()).over("inference", "type")).otherwise(0)
        identities = _numbered(identities, spans.select(occurrence).to_series().to_numpy())
    # Each pass doubles the number of enclosing nodes that an identity includes.
    above = parents
    while (is_nested := above != NO_PARENT).any():
        identities = _numbered(identities, np.where(is_nested, identities[above] + 1, 0))
        above = np.where(is_nested, above[above], NO_PARENT)
    return identities


def _numbered(first: NDArray[np.integer], second: NDArray[np.integer] | None = None) -> NDArray[np.int64]:
    """Numbers the different values, or pairs of row numbers, in the order of their first appearance."""
    keys = pl.Series(first if second is None else first.astype(np.int64) << 32 | second)
    different = keys.unique(maintain_order=True)
    return keys.replace_strict(different, range(len(different)), return_dtype=pl.Int64).to_numpy()
