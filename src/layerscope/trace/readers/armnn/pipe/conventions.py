"""Reads what layerscope's own target says beyond Arm NN's model. See docs/conventions.md."""

from dataclasses import replace

import numpy as np
import polars as pl

from layerscope.trace.model import ID, Problem, ProblemKind, Process, Role, Timing, Trace
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Mask, look_up, null_where
from layerscope.trace.readers.armnn.pipe.attributes import Attributes, signed_guids, unescaped
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.nesting import self_times
from layerscope.trace.readers.armnn.pipe.runs import Runs
from layerscope.wire.conventions import RUN_PREFIX, VERSION, Attribute, unescape, version_of

_LAYER_COLUMNS = {
    "operator": Attribute.OPERATOR,
    "input_shapes": Attribute.INPUT_SHAPES,
    "output_shapes": Attribute.OUTPUT_SHAPES,
    "data_type": Attribute.DATA_TYPE,
    "macs": Attribute.MACS,
    "weight_bytes": Attribute.WEIGHT_BYTES,
    "activation_bytes": Attribute.ACTIVATION_BYTES,
    "model_index": Attribute.MODEL_INDEX,
}
_TOTALS = {
    Attribute.SPANS_DROPPED: "spans",
    Attribute.INFERENCES_DROPPED: "inferences",
    Attribute.MESSAGES_DROPPED: "counter samples or other messages",
}
_STORED_TABLES = (
    Attribute.UNPROFILED,
    Attribute.PHASES,
    Attribute.KERNELS,
    Attribute.FALLBACKS,
    Attribute.PROBLEMS,
)
_LARGEST_SETTING = 1 << 31
_NOT_CLOSED = Problem(
    ProblemKind.NOT_CLOSED,
    "The capture ends before the program closed its profiler, so its last spans, and the count of any that "
    "it dropped, may be missing.",
)


def are_used(process: Process) -> bool:
    return version_of(process.info) is not None


def apply(trace: Trace, graph: Graph, runs: Runs) -> Trace:
    """Takes the tables of one process."""
    stated = Attributes(graph)
    layers, spans = _layers(trace.layers, stated), trace.spans
    if layers["parent"].null_count() < layers.height:
        outer, inner = map(runs.spans_with, stated.links(Attribute.ENCLOSES))
        spans = spans.with_columns(cost_ns=self_times(spans, layers, outer, inner))
    networks, inferences = stated.fill(trace.networks, model=Attribute.MODEL), _inferences(trace, stated)
    trace = replace(trace, networks=networks, layers=layers, inferences=inferences, spans=spans)
    trace = _without_outside_network(trace, stated)
    lost_spans = _count_lost_spans(trace)
    trace = _without_withdrawn_inferences(trace, stated)
    trace = with_names(trace.with_problems(*_problems(trace, stated, lost_spans)))
    if any(map(stated.has, _STORED_TABLES)):
        from layerscope.trace.readers.armnn.pipe.stored_tables import add_stored_tables

        trace = add_stored_tables(trace, stated)
    process = trace.metadata._replace(
        runtime=next(iter(stated.all_texts(Attribute.RUNTIME)), None) or trace.metadata.runtime,
        run=(next(iter(stated.all_texts(Attribute.RUN)), None) or "").removeprefix(RUN_PREFIX),
        threads=min(_largest(stated, Attribute.THREADS), _LARGEST_SETTING) or None,
        clock_resolution_ns=min(_largest(stated, Attribute.CLOCK_RESOLUTION), _LARGEST_SETTING) or None,
    )
    return replace(trace, processes=(process,))


def with_names(trace: Trace) -> Trace:
    """Undoes the escaping of every text but those of layers. A stream without a timeline needs only this."""
    process = trace.metadata
    process = process._replace(
        name=unescape(process.name),
        software_version=unescape(process.software_version),
        runtime="python",
        # Early captures have only the architecture here, which matches the limits of no machine.
        machine=process.hardware_version,
    )
    return replace(
        trace,
        processes=(process,),
        networks=trace.networks.with_columns(unescaped(trace.networks["name"])),
        counter_tracks=trace.counter_tracks.with_columns(unescaped(trace.counter_tracks["name"])),
        counters=trace.counters.with_columns(unescaped(trace.counters["name"])),
    )


def _layers(layers: pl.DataFrame, stated: Attributes) -> pl.DataFrame:
    guids = layers["guid"]
    outer, inner = stated.links(Attribute.ENCLOSES)
    entities, numbers = signed_guids(guids), np.arange(layers.height)
    parents = look_up(look_up(entities, inner, outer), entities, numbers)
    # A layer is described after its parent. Holding to that keeps a damaged file from making a loop.
    has_parent = (parents != NONE) & (parents < numbers)
    return stated.fill(layers, **_LAYER_COLUMNS).with_columns(
        unescaped(layers["name"]),
        unescaped(layers["backend"]),
        role=_member_or(Role.COMPUTE, stated.values(guids, Attribute.ROLE, pl.String)),
        timing=_member_or(Timing.WALL, stated.values(guids, Attribute.TIMING, pl.String)),
        parent=null_where(parents, ~has_parent).cast(ID),
    )


def _member_or(default: Role | Timing, texts: pl.Series) -> pl.Series:
    members = {member.value for member in type(default)}
    return pl.Series([text if text in members else default.value for text in texts], dtype=pl.String)


def _inferences(trace: Trace, stated: Attributes) -> pl.DataFrame:
    guids = trace.inferences["guid"]
    failed = pl.Series(stated.marks(guids, Attribute.FAILED))
    of_spans = trace.spans.select("inference", "layer").drop_nulls()["inference"].to_numpy()
    spans_arrived = pl.Series(np.bincount(of_spans, minlength=len(guids)))
    has_all_spans = (spans_arrived >= stated.values(guids, Attribute.SPANS, pl.Int64)).fill_null(False)
    inferences = stated.fill(
        trace.inferences,
        label=Attribute.LABEL,
        input_shapes=Attribute.INPUT_SHAPES,
        input_types=Attribute.INPUT_TYPES,
    )
    return inferences.with_columns(whole=inferences["whole"] & has_all_spans & ~failed, failed=failed)


def _without_withdrawn_inferences(trace: Trace, stated: Attributes) -> Trace:
    """Their spans stay, as spans outside any inference."""
    if not stated.has(Attribute.WITHDRAWN):
        return trace
    numbers = _numbers_without(stated.marks(trace.inferences["guid"], Attribute.WITHDRAWN))
    return replace(
        trace,
        inferences=trace.inferences.with_columns(inference=numbers).drop_nulls("inference"),
        spans=trace.spans.with_columns(inference=numbers.gather(trace.spans["inference"])),
    )


def _without_outside_network(trace: Trace, stated: Attributes) -> Trace:
    """Arm's model has no layer without a network, so those outside inferences travel in one of their own."""
    is_outside = stated.marks(trace.networks["guid"], Attribute.OUTSIDE)
    is_outside[trace.inferences["network"].to_numpy()] = False
    if not is_outside.any():
        return trace
    numbers = _numbers_without(is_outside)

    def renumbered(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(network=numbers.gather(frame["network"]))

    return replace(
        trace,
        networks=renumbered(trace.networks).drop_nulls("network"),
        connections=renumbered(trace.connections).drop_nulls("network"),
        layers=renumbered(trace.layers),
        inferences=renumbered(trace.inferences),
        problems=tuple(
            problem if problem.network is None else problem._replace(network=numbers[problem.network])
            for problem in trace.problems
        ),
    )


def _numbers_without(is_removed: Mask) -> pl.Series:
    """Returns the new number of each row, or null for a row that is removed."""
    return null_where(np.cumsum(~is_removed) - 1, is_removed).cast(ID)


def _largest(stated: Attributes, attribute: Attribute) -> int:
    """Returns the largest number that was stated, or 0."""
    numbers = pl.Series(stated.all_texts(attribute), dtype=pl.String).cast(pl.UInt64, strict=False)
    return max(filter(None, numbers), default=0)


def _count_lost_spans(trace: Trace) -> int:
    """Counts the spans with no layer, and those whose layer is of a network but that have no inference."""
    if not (trace.spans["inference"].has_nulls() or trace.spans["layer"].has_nulls()):
        return 0
    layers = trace.spans.filter(pl.col("inference").is_null() | pl.col("layer").is_null())["layer"]
    return layers.null_count() + trace.layers["network"].gather(layers).count()


def _problems(trace: Trace, stated: Attributes, lost_spans: int) -> list[Problem]:
    problems, inferences = [], trace.inferences
    if (version := version_of(trace.metadata.info)) != VERSION:
        message = (
            f"The capture uses version {version} of layerscope's conventions, and this is {VERSION}. "
            "Names and nesting may be wrong: update layerscope."
        )
        problems.append(Problem(ProblemKind.VERSION, message))
    totals = {what: _largest(stated, attribute) for attribute, what in _TOTALS.items()}
    if dropped := [f"{total:,} {what}" for what, total in totals.items() if total]:
        cause = "Its log names the cause, which is most often a collector that was slow or absent."
        problems.append(Problem(ProblemKind.DROPPED, f"The program dropped {' and '.join(dropped)}. {cause}"))
    if partial := (~inferences["whole"] & ~inferences["failed"]).sum():
        message = (
            f"{partial:,} of {inferences.height:,} inferences are incomplete and left out of the statistics."
        )
        problems.append(Problem(ProblemKind.LOSS, message))
    if lost_spans:
        message = f"{lost_spans:,} spans belong to an inference or a layer that is missing."
        problems.append(Problem(ProblemKind.LOSS, message))
    if not _largest(stated, Attribute.CLOSED):
        problems.append(_NOT_CLOSED)
    return problems
