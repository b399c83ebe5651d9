"""Decides which runs are whole, which failed, and which replayed a graph on a GPU.

A run that succeeds executes each node of the main graph, and each pass of a loop executes all of its body.
"""

import re

import polars as pl

from layerscope.text import counted
from layerscope.trace.model import ID, Problem, ProblemKind
from layerscope.trace.readers.onnxruntime.events import Profile
from layerscope.trace.readers.onnxruntime.runtime import QUEUEING_PROVIDERS

# The profile lists only tensors, so these can succeed and show no output.
_WITH_OTHER_OUTPUTS = re.compile("Identity|If|Loop|Optional|Sequence|ZipMap")
_IS_OUTERMOST = pl.col("parent").is_null()


def judge_runs(
    profile: Profile, runs: pl.DataFrame, spans: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, list[Problem]]:
    """Adds `whole`, `failed` and `label` to the runs, and unlinks spans from runs that are not typical."""
    runs = _with_evidence(profile, runs, spans)
    is_known = ~pl.col("is_ambiguous")
    is_empty = pl.col("nodes") == 0
    # Once a graph is captured on a GPU, later runs replay it and record no nodes.
    has_replays = is_known & pl.col("uses_gpu") & is_empty.last().over("network")
    runs = runs.with_columns(
        has_replays=has_replays,
        failed=pl.when(is_known).then(pl.col("has_failed_node") | pl.col("stopped_early")),
        lost_lines=is_known & ~has_replays & (pl.col("lacks_nodes") | pl.col("lacks_inner_nodes")),
    )
    is_capture = pl.col("has_replays") & ~is_empty
    runs = runs.with_columns(
        whole=~(pl.col("failed").fill_null(False) | pl.col("lost_lines") | is_capture),
        label=pl.when(is_capture).then(pl.lit("graph capture")),
    )
    problems = _problems(runs, spans)
    replayed = pl.col("network").is_in(runs.filter("has_replays")["network"].unique().implode())
    return runs, spans.with_columns(pl.when(~replayed).then("inference")), problems


def _with_evidence(profile: Profile, runs: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    on_gpu = profile.by_type(lambda each: each.provider in QUEUEING_PROVIDERS)
    # A node that lost the line of its enclosing node seems to be in the main graph.
    nested_types = spans.filter(~_IS_OUTERMOST)["type"].unique()
    main = spans.select("network", "inference", "layer", "type", "operands").filter(
        spans["parent"].is_null()
        & spans["inference"].is_not_null()
        & ~spans["type"].is_in(nested_types.implode())
    )
    uses_gpu = pl.col("network").is_in(main.unique("layer").filter(on_gpu)["network"].implode())
    counts = main.group_by("inference").agg(nodes=pl.col("layer").n_unique())
    runs = runs.join(counts, on="inference", how="left", maintain_order="left")
    runs = runs.with_columns(pl.col("nodes").fill_null(0), uses_gpu=uses_gpu)
    runs = runs.with_columns(lacks_nodes=pl.col("nodes") < pl.col("nodes").max().over("network"))
    inference = pl.col("inference")
    return runs.with_columns(
        has_failed_node=inference.is_in(_with_failed_node(profile, main).implode()),
        stopped_early=inference.is_in(_stopped_early(profile, runs, main).implode()),
        lacks_inner_nodes=inference.is_in(_with_gap_in_subgraph(profile, spans).implode()),
    )


def _with_failed_node(profile: Profile, main: pl.DataFrame) -> pl.Series:
    """A node that fails before it has made its output is the last of its run, and shows none."""
    without_output = [
        index
        for index, each in enumerate(profile.operands)
        if each.output_text and not each.output_size and each.inputs and not each.outputs
    ]
    if not without_output:
        return main["inference"].clear()
    has_none = pl.col("operands").is_in(without_output)
    may_have_none = profile.by_type(lambda each: bool(_WITH_OTHER_OUTPUTS.search(each.operator or "")))
    should_have_one = ~has_none.all().over("layer") | ~may_have_none
    return main.filter(has_none & should_have_one & pl.col("inference").is_last_distinct())["inference"]


def _stopped_early(profile: Profile, runs: pl.DataFrame, main: pl.DataFrame) -> pl.Series:
    """A node can also fail after it has made its output. Its run is then the first part of a whole run."""
    short = runs.filter("lacks_nodes")["inference"]
    if short.is_empty() or any(problem.kind == ProblemKind.UNREADABLE for problem in profile.problems):
        return short.clear()
    main = main.with_columns(position=pl.int_range(pl.len()).over("inference"))
    first_whole = runs.filter(~pl.col("lacks_nodes")).unique("network", keep="first")["inference"]
    usual = main.filter(pl.col("inference").is_in(first_whole.implode())).select("layer", usual="position")
    steps = main.filter(pl.col("inference").is_in(short.implode())).join(usual, on="layer", how="left")
    is_in_place = pl.col("position").eq_missing(pl.col("usual"))
    return steps.filter(is_in_place.all().over("inference"))["inference"]


def _with_gap_in_subgraph(profile: Profile, spans: pl.DataFrame) -> pl.Series:
    """Finds loops whose nodes ran unequal numbers of times, and subgraphs that lack a node just once."""
    if not spans["parent"].count():
        return spans["inference"].clear()
    is_loop = profile.by_type(lambda each: each.operator in ("Loop", "Scan"))
    passes = spans.with_columns(in_loop=is_loop.gather(pl.col("parent"))).drop_nulls("parent")
    passes = passes.group_by("inference", "parent", "layer", "in_loop").len()
    passes = passes.with_columns(nodes=pl.len().over("parent"))
    is_uneven = pl.col("in_loop") & (pl.col("len").n_unique().over("parent") > 1)
    has_fewer = pl.col("nodes") < pl.col("nodes").max().over("layer")
    passes = passes.with_columns(is_short=has_fewer & (pl.len().over("layer", "nodes") == 1))
    with_gap = passes.filter(is_uneven | pl.col("is_short").all().over("parent"))["inference"]
    is_empty = ~pl.int_range(pl.len(), dtype=ID).is_in(passes["parent"].unique().implode())
    is_once = (pl.col("is_empty").sum().over("layer") == 1) & (pl.len().over("layer") > 1)
    # A loop can make no passes at all.
    emptied = spans.select("inference", "layer", is_empty=is_empty & ~is_loop).filter("is_empty", is_once)
    return pl.concat([with_gap, emptied["inference"]]).drop_nulls()


def _problems(runs: pl.DataFrame, spans: pl.DataFrame) -> list[Problem]:
    incomplete, unattributed = ProblemKind.INCOMPLETE_INFERENCES, ProblemKind.UNATTRIBUTED
    is_unproven = pl.col("stopped_early") & ~pl.col("has_failed_node")
    is_lacking = pl.col("lost_lines") & ~pl.col("failed")
    of_runs = runs.group_by("network").agg(
        pl.col("is_ambiguous", "has_replays").any(),
        runs=pl.len(),
        captures=pl.col("label").count(),
        unproven=is_unproven.sum(),
        lacking=is_lacking.sum(),
        first_lacking=pl.col("line").filter(is_lacking).first(),
    )
    executions = spans.group_by("network", "layer").agg(
        pl.len(), _IS_OUTERMOST.first(), stray=pl.col("inference").null_count()
    )
    of_spans = executions.group_by("network").agg(
        pl.col("stray").sum(), fewest=pl.col("len").filter("parent").min()
    )
    problems = []
    for facts in of_spans.join(of_runs, on="network", how="left").sort("network").iter_rows(named=True):
        found = []
        if facts["runs"] is None:
            message = "the profile has no model_run events, so it gives the times of nodes but no latency"
            found.append((unattributed, message))
        elif facts["is_ambiguous"]:
            message = (
                "several runs at once shared the threads of parallel mode, so the profile does not say which "
                "run a node belongs to. The times of layers are over all their executions"
            )
            found.append((unattributed, message))
            if facts["fewest"] != facts["runs"]:
                message = "not every node ran once in each run: some runs failed, or lines were lost"
                found.append((incomplete, message))
        elif facts["has_replays"]:
            message = (
                "the GPU replayed a graph, which records no nodes. The latency is that of the replays, and "
                f"the layers come from the {counted(facts['captures'], 'run')} that captured the graph"
            )
            found.append((unattributed, message))
        elif facts["stray"]:
            message = (
                f"the statistics leave out {counted(facts['stray'], 'node')} outside any finished run: the "
                "profile is cut short, lost lines, or reached ONNX Runtime's limit of a million events"
            )
            found.append((incomplete, message))
        if facts["lacking"]:
            message = (
                f"lines of nodes are missing from {counted(facts['lacking'], 'run')}, which the statistics "
                "leave out"
            )
            if facts["first_lacking"]:
                message += f". The first of them has its model_run at line {facts['first_lacking']:,}"
            found.append((incomplete, message))
        if facts["unproven"]:
            message = (
                f"{counted(facts['unproven'], 'run')} stopped before the last node. Such a run counts as "
                "failed, though a profile that lost those lines would look the same"
            )
            found.append((incomplete, message))
        problems += [Problem(kind, message, network=facts["network"]) for kind, message in found]
    return problems
