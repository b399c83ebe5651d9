"""Links each execution of a node to its session, its run, the node around it and its layer.

The links rest on times and not on the order of lines, since lines can be lost or sorted.
"""

import polars as pl

from layerscope.trace.model import ID
from layerscope.trace.numbering import numbered
from layerscope.trace.readers.onnxruntime.events import EventKind, Profile

_WITH_SUBGRAPHS = "BeamSearch GreedySearch If Loop Sampling Scan SequenceMap WhisperBeamSearch".split()
# A start and a duration are each rounded down to a microsecond.
_ROUNDING_NS = 1000
_END = pl.col("start_ns") + pl.col("duration_ns")


def with_networks(events: pl.DataFrame) -> pl.DataFrame:
    """Each session that ran is a network. The events of other sessions have none."""
    session = events["kind"].is_in([EventKind.OPENING, EventKind.LOADING]).cum_sum()
    used = session.filter(events["kind"].is_in([EventKind.RUN, EventKind.NODE])).unique().sort()
    return events.with_columns(network=places_in(used, session))


def link(profile: Profile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the runs and the spans, each in order of their start within a network.

    The runs get `inference` and `is_ambiguous`. The spans get `inference`, `parent`, `cost_ns` and `layer`.
    """
    events = profile.events.select(
        "event", "line", "network", "kind", "type", "operands", "tid", "start_ns", "duration_ns"
    )
    runs = _in_order(events.filter(kind=EventKind.RUN)).with_row_index("inference")
    runs, spans = _with_runs(runs, _in_order(events.filter(kind=EventKind.NODE)))
    spans = _with_parents(profile, spans)
    return runs, spans.with_columns(layer=_layers(profile, spans))


def places_in(different: pl.Series, values: pl.Series) -> pl.Series:
    """Returns the place of each value among the different ones, or null if it is not among them."""
    return values.replace_strict(different, range(len(different)), default=None, return_dtype=ID)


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


def _with_parents(profile: Profile, spans: pl.DataFrame) -> pl.DataFrame:
    """Adds `cost_ns`, and as `parent` the row of the If, Loop or similar node that each span ran in."""
    if not any(each.operator in _WITH_SUBGRAPHS for each in profile.types):
        return spans.with_columns(parent=pl.lit(None, ID), cost_ns="duration_ns")
    # This loads NumPy, which takes longer than reading a small profile.
    from layerscope.trace.self_time import NO_PARENT, enclosing_spans, self_times

    has_subgraphs = profile.by_type(lambda each: each.operator in _WITH_SUBGRAPHS)
    can_enclose = spans.select(has_subgraphs).to_series().to_numpy()
    start_ns, duration_ns = spans["start_ns"].to_numpy(), spans["duration_ns"].to_numpy()
    threads = numbered(spans["network", "tid"]).cast(pl.Int64).to_numpy()
    # Only starts are compared, because a rounded end can fall after the end of the enclosing node.
    reach_ns = (duration_ns - 1).clip(min=0)
    reach_ns[~can_enclose] = 0
    parents = enclosing_spans(threads, start_ns, reach_ns)
    # Two nodes that start in the same microsecond do not enclose each other.
    while (wrong := (parents != NO_PARENT) & ~can_enclose[parents]).any():
        parents[wrong] = parents[parents[wrong]]
    return spans.with_columns(
        parent=pl.Series(parents).replace(NO_PARENT, None).cast(ID),
        cost_ns=self_times(start_ns, duration_ns, parents),
    )


def _layers(profile: Profile, spans: pl.DataFrame) -> pl.Series:
    """A node's name and index are unique only in its graph, so the nodes around it identify it too."""
    keys = spans["network", "type"]
    has_no_index = profile.by_type(lambda each: each.node_index is None)
    by_position = has_no_index & pl.col("parent").is_null() & pl.col("inference").is_not_null()
    if spans.select(by_position.any()).item():
        occurrence = pl.when(by_position).then(pl.int_range(pl.len()).over("inference", "type")).otherwise(0)
        keys = spans.select("network", "type", occurrence=occurrence)
    layers, above = numbered(keys), spans["parent"]
    # Each pass doubles the number of enclosing nodes that tell layers apart.
    while above.count():
        layers = numbered(spans.select("network", own=layers, above=layers.gather(above)))
        above = above.gather(above)
    return layers
