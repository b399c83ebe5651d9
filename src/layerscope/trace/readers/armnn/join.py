"""Joins a capture and an event log of the same run: one has the names and the graph, the other the detail."""

from dataclasses import replace

import polars as pl

from layerscope.trace.model import ID, Problem, ProblemKind, Role, Timing, Trace, table
from layerscope.trace.model_facts import SIZE_COLUMNS
from layerscope.trace.readers.armnn.same_run import Match, match_networks

_FROM_THE_LOG = ("timing", *SIZE_COLUMNS)


def join_same_run(capture: Trace, log: Trace) -> Trace | None:
    """Returns None if the log is of another run."""
    match = match_networks(capture, log)
    if match is None:
        return None
    process = capture.networks["process"][capture.layers["network"][match.layers["layer"][0]]]
    waits = log.layers.filter(pl.col("parent").is_not_null()).select(log_layer="layer")
    waits = waits.with_row_index("layer", offset=capture.layers.height)
    layer_pairs = pl.concat([match.layers, waits.select(match.layers.columns)])
    logged = (
        log.spans.with_row_index("log_span")
        .rename({"layer": "log_layer", "inference": "log_inference"})
        .join(layer_pairs, on="log_layer")
        .join(match.inferences, on="log_inference")
    )
    layers = _layers(capture, log, layer_pairs)
    spans = _spans(capture, logged, layers)
    numbered = spans["inference", "layer"].with_row_index("span").join(logged, on=["inference", "layer"])
    kernels = log.kernels.rename({"span": "log_span"})
    kernels = kernels.join(numbered["log_span", "span"], on="log_span", maintain_order="left")
    inferences, problems = _inferences(capture, log, match, layers)
    phases = log.phases.with_columns(
        pl.col("start_ns") + match.inferences["offset_ns"][0], process=pl.lit(process, ID)
    )
    return replace(
        capture,
        layers=layers,
        spans=spans,
        inferences=inferences,
        kernels=pl.concat([capture.kernels, table("kernels", kernels)]),
        phases=pl.concat([capture.phases, phases]),
        fallbacks=capture.fallbacks + tuple(each._replace(process=process) for each in log.fallbacks),
        problems=capture.problems
        + tuple(each._replace(process=process, network=None) for each in (*log.problems, *problems)),
    )


def _layers(capture: Trace, log: Trace, pairs: pl.DataFrame) -> pl.DataFrame:
    logged = log.layers.rename({"layer": "log_layer"}).join(pairs, on="log_layer").sort("layer")
    both = capture.layers.join(logged, on="layer", how="left", suffix="_log", maintain_order="left")
    # The log can only guess which copies are inputs and outputs, and the capture which layers are copies.
    at_an_end = pl.col("role").is_in([Role.INPUT, Role.OUTPUT])
    is_copy = pl.col("role_log").is_in([Role.INPUT, Role.OUTPUT, Role.COPY])
    named_better = pl.col("operator_log").is_in(["ElementwiseBinary", "ElementwiseUnary", "Pooling2D"])
    known = both.with_columns(
        *(pl.coalesce(f"{column}_log", column).alias(column) for column in _FROM_THE_LOG),
        operator=pl.when(at_an_end | named_better)
        .then(pl.coalesce("operator", "operator_log"))
        .when(is_copy)
        .then(pl.coalesce("operator", pl.lit("MemCopy")))
        .otherwise(pl.coalesce("operator_log", "operator")),
        role=pl.when(at_an_end)
        .then("role")
        .when(is_copy)
        .then(pl.lit(Role.COPY))
        .otherwise(pl.coalesce("role_log", "role")),
    )
    waits = logged.filter(pl.col("layer") >= capture.layers.height)
    parents = waits["parent"].replace_strict(pairs["log_layer"], pairs["layer"])
    waits = waits.with_columns(parents, capture.layers["network"].gather(parents))
    return pl.concat([table("layers", known), table("layers", waits)])


def _spans(capture: Trace, logged: pl.DataFrame, layers: pl.DataFrame) -> pl.DataFrame:
    """Keeps the capture's spans and times, except where a GPU's kernels or a wait for them set the cost."""
    waits = logged.filter(pl.col("layer") >= capture.layers.height)
    waits = waits.with_columns(
        pl.col("start_ns") + pl.col("offset_ns"), capture.inferences["thread"].gather(waits["inference"])
    )
    by_kernels = layers.filter(pl.col("timing") == Timing.KERNELS)["layer"]
    changes = logged.filter(
        pl.col("layer").is_in(by_kernels.implode()) | (pl.col("cost_ns") != pl.col("duration_ns"))
    ).select("inference", "layer", logged_ns="cost_ns")
    spans = capture.spans.join(changes, on=["inference", "layer"], how="left", maintain_order="left")
    spans = spans.with_columns(cost_ns=pl.coalesce("logged_ns", "cost_ns"))
    return pl.concat([table("spans", spans), table("spans", waits)])


def _inferences(
    capture: Trace, log: Trace, match: Match, layers: pl.DataFrame
) -> tuple[pl.DataFrame, list[Problem]]:
    problems = []
    if extra := log.inferences.height - match.inferences.height:
        message = f"{extra:,} inferences of {log.metadata.source} are not in the capture, and are left out"
        problems.append(Problem(ProblemKind.JOIN, message))
    networks = layers[match.layers["layer"]].filter(pl.col("timing") == Timing.KERNELS)["network"]
    unmeasured = (
        pl.col("whole")
        & pl.col("network").is_in(networks.implode())
        & ~pl.col("inference").is_in(match.inferences["inference"].implode())
    )
    if count := capture.inferences.select(unmeasured.sum()).item():
        message = f"{count:,} inferences have no GPU times in {log.metadata.source}, and are left out"
        problems.append(Problem(ProblemKind.JOIN, message))
    return capture.inferences.with_columns(whole=pl.col("whole") & ~unmeasured), problems
