"""Makes a Trace of a profile. Each `model_run` is an inference, and each node a layer."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from layerscope.errors import InputError
from layerscope.trace.model import Problem, ProblemKind, Process, Timing, Trace, table
from layerscope.trace.readers.onnxruntime.events import read_events
from layerscope.trace.readers.onnxruntime.linking import Linker


def read_onnxruntime_profile(text: str, source: str) -> Trace:
    events, problems = read_events(text)
    linker = Linker(events)
    if not linker.spans:
        cause = "the ONNX Runtime profile has no nodes: run the session before end_profiling()"
        raise InputError(f"{source}: {problems[0].message if problems else cause}")
    spans = linker.spans
    if stray := sum(span.inference is None for span in spans):
        message = (
            f"{stray:,} node executions belong to no finished run, and are left out of the statistics: "
            "the run failed, or the profile is cut short or reached ONNX Runtime's limit on events"
        )
        problems.append(Problem(ProblemKind.INCOMPLETE_INFERENCES, message))
    rows = [node.row() for node in linker.nodes]
    layers = table("layers", {column: [row[column] for row in rows] for column in rows[0]})
    by_kernels = (layers["timing"] == Timing.KERNELS).to_list()
    span_table = table(
        "spans",
        {
            "inference": [span.inference for span in spans],
            "layer": [span.layer for span in spans],
            "thread": [span.thread for span in spans],
            "start_ns": [span.start_ns for span in spans],
            "duration_ns": [span.duration_ns for span in spans],
            "cost_ns": [(span.kernels_ns or 0) if by_kernels[span.layer] else span.cost_ns for span in spans],
        },
    )
    inferences, span_table = _in_order(linker.inferences, span_table)
    lost = any(problem.kind == ProblemKind.UNREADABLE for problem in problems)
    tids = [tid % 2**64 for tid in linker.threads]
    return Trace(
        processes=(Process(source, "onnxruntime", pid=events[0].pid, runtime="onnxruntime"),),
        networks=table("networks", {"process": [0] * (spans[-1].network + 1)}),
        layers=_with_macs_per_inference(layers, span_table),
        threads=table("threads", {"process": [0] * len(tids), "tid": tids}),
        inferences=table("inferences", _with_whole(inferences, span_table, lost)),
        spans=span_table,
        kernels=_table("kernels", ("span", "name", "duration_ns"), linker.kernels),
        phases=_table("phases", ("process", "name", "depth", "start_ns", "duration_ns"), linker.phases),
        problems=tuple(problems),
    )


def _table(name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    return table(name, {column: [row[index] for row in rows] for index, column in enumerate(columns)})


def _in_order(runs: Sequence[Sequence[int]], spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Runs on several threads are written as they end, and a Trace has them as they start."""
    inferences = _table("inferences", ("network", "thread", "start_ns", "duration_ns"), runs)
    inferences = inferences.sort("network", "start_ns", maintain_order=True)
    renumbered = inferences["inference"].arg_sort().gather(spans["inference"])
    return inferences.drop("inference"), spans.with_columns(renumbered)


def _with_whole(inferences: pl.DataFrame, spans: pl.DataFrame, lines_lost: bool) -> pl.DataFrame:
    """Branches and loops make runs differ, so a run with fewer nodes is suspect only when lines were lost."""
    counts = spans["inference"].value_counts(name="nodes")
    inferences = inferences.with_row_index("inference").join(
        counts, "inference", "left", maintain_order="left"
    )
    needed = pl.col("nodes").max().over("network") if lines_lost else 1
    return inferences.with_columns(whole=(pl.col("nodes") >= needed).fill_null(False))


def _with_macs_per_inference(layers: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """A node in a loop runs many times in an inference, and its time is their sum."""
    if layers["parent"].null_count() == layers.height:
        return layers
    repeats = spans.drop_nulls("inference").group_by("layer", "inference").len()
    steady = repeats.group_by("layer").agg(
        repeats=pl.when(pl.col("len").n_unique() == 1).then(pl.col("len").first())
    )
    joined = layers.join(steady, "layer", "left", maintain_order="left")
    return table("layers", joined.with_columns(pl.col("macs") * pl.col("repeats")))
