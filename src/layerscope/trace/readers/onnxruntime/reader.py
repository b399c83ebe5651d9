"""Makes a Trace of a profile. Each `model_run` is an inference, and each node a layer."""

from itertools import groupby

import polars as pl

from layerscope.errors import EmptyProfileError, InputError
from layerscope.text import counted
from layerscope.trace.model import Problem, ProblemKind, Process, Timing, Trace, table, table_of_rows
from layerscope.trace.readers.onnxruntime.events import EventKind, Profile, read_events
from layerscope.trace.readers.onnxruntime.inputs import run_inputs
from layerscope.trace.readers.onnxruntime.kernels import kernel_time_by_span, kernels_of
from layerscope.trace.readers.onnxruntime.linking import link, places_in, with_networks
from layerscope.trace.readers.onnxruntime.memory import memory_counters
from layerscope.trace.readers.onnxruntime.nodes import describe_node
from layerscope.trace.readers.onnxruntime.outcomes import judge_runs
from layerscope.trace.readers.onnxruntime.padding import remove_channel_padding
from layerscope.trace.readers.onnxruntime.runtime import QUEUEING_PROVIDERS
from layerscope.trace.source import OpenFile
from layerscope.trace.text import changed_names, garbage_collector_paused

_PHASES = {"model_loading_uri": "load", "model_loading_array": "load", "session_initialization": "initialise"}


@garbage_collector_paused()
def read_onnxruntime_profile(file: OpenFile) -> Trace:
    profile = read_events(file)
    if not (profile.events["kind"] == EventKind.NODE).any():
        if profile.problems:
            raise InputError(f"{file.name}: {profile.problems[0].message}")
        cause = "the ONNX Runtime profile has no nodes: run the session before you call end_profiling()"
        raise EmptyProfileError(f"{file.name}: {cause}")
    profile = profile._replace(events=with_networks(profile.events))
    runs, linked = link(profile)
    runs, spans, problems = judge_runs(profile, runs, linked)
    runs = runs.join(run_inputs(profile, spans), on="inference", how="left", maintain_order="left")

    kernels, unplaced = kernels_of(profile, spans)
    if unplaced:
        message = f"{counted(unplaced, 'GPU kernel')} could not be matched with a node, and were left out"
        problems.append(Problem(ProblemKind.INCOMPLETE_STRUCTURE, message))
    spans = spans.with_columns(kernels_ns=kernel_time_by_span(kernels, spans))
    layers = _layers(profile, spans, runs, are_kernels_complete=not unplaced)
    by_kernels = (layers["timing"] == Timing.KERNELS).gather(spans["layer"])
    cost = pl.when(by_kernels).then(pl.col("kernels_ns").fill_null(0)).otherwise("cost_ns")

    tracks, samples = memory_counters(profile)
    tids = pl.concat([spans["tid"], runs["tid"]]).unique(maintain_order=True)
    return Trace(
        processes=(Process(file.name, "onnxruntime", pid=profile.pid, runtime="onnxruntime"),),
        networks=table("networks", {"process": [0] * profile.events["network"].drop_nulls().n_unique()}),
        layers=layers,
        threads=table("threads", tids.reinterpret(signed=False).to_frame(), process=0),
        inferences=table("inferences", runs.with_columns(thread=places_in(tids, runs["tid"]))),
        spans=table("spans", spans.with_columns(thread=places_in(tids, spans["tid"]), cost_ns=cost)),
        kernels=kernels,
        phases=_phases(profile),
        problems=(*profile.problems, *problems, *changed_names(layers)),
        counter_tracks=tracks,
        counters=samples,
    )


def _layers(
    profile: Profile, spans: pl.DataFrame, runs: pl.DataFrame, are_kernels_complete: bool
) -> pl.DataFrame:
    # A failed run's shapes count only for a node that ran nowhere else.
    has_failed = pl.col("inference").is_in(runs.filter("failed")["inference"].implode()).fill_null(False)
    variants = (
        spans.group_by("layer", "operands")
        .agg(successes=(~has_failed).sum())
        .filter((pl.col("successes") > 0) | (pl.col("successes").sum().over("layer") == 0))
        .sort("layer", "successes", "operands", descending=[False, True, False])
        .group_by("layer", maintain_order=True)
        .agg("operands")
    )
    firsts = spans.filter(pl.col("layer").is_first_distinct())
    timed_layers = set(spans.drop_nulls("kernels_ns")["layer"].unique())
    nodes = [(network, profile.types[number]) for network, number in firsts["network", "type"].rows()]
    # Where a provider's kernels are timed, a node without one, such as a Reshape, gave the GPU no work.
    timed_providers = {
        (network, node.provider)
        for layer, (network, node) in enumerate(nodes)
        if are_kernels_complete and layer in timed_layers and node.provider in QUEUEING_PROVIDERS
    }
    rows = []
    for layer, numbers in variants.iter_rows():
        network, node = nodes[layer]
        has_gpu_times = layer in timed_layers or (network, node.provider) in timed_providers
        operands = (profile.operands[number] for number in numbers)
        rows.append(describe_node(node, operands, has_gpu_times) | {"network": network})
    for _, of_network in groupby(rows, lambda row: row["network"]):
        remove_channel_padding(list(of_network))
    layers = table_of_rows("layers", rows).with_columns(parent=spans["layer"].gather(firsts["parent"]))
    return _per_inference(layers, spans)


def _per_inference(layers: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """A node in a loop runs many times in an inference. Its time is their sum, so its work is too."""
    if not layers["parent"].count():
        return layers
    passes = spans.drop_nulls("inference").group_by("layer", "inference").len()
    steady = passes.group_by("layer").agg(
        passes=pl.when(pl.col("len").n_unique() == 1).then(pl.col("len").first())
    )
    layers = layers.join(steady, "layer", "left", maintain_order="left")
    factor = pl.when(pl.col("parent").is_null()).then(1).otherwise("passes")
    totals = (pl.col("macs", "activation_bytes").cast(pl.Int128) * factor).cast(pl.Int64, strict=False)
    return table("layers", layers.with_columns(totals))


def _phases(profile: Profile) -> pl.DataFrame:
    phases = profile.events.filter(pl.col("kind").is_in([EventKind.LOADING, EventKind.OTHER_PHASE]))
    name = profile.by_type(lambda each: _PHASES.get(each.name, each.name), pl.String)
    return table("phases", phases.with_columns(name=name), process=0, depth=0)
