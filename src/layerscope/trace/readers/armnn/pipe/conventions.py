"""Reads what layerscope's own target says beyond Arm NN's model. See docs/conventions.md."""

from dataclasses import replace

import numpy as np
import polars as pl

from layerscope.trace.model import ID, Problem, ProblemKind, Process, Role, Timing, Trace
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.nesting import self_times
from layerscope.trace.readers.armnn.pipe.vocabulary import signed
from layerscope.wire.conventions import QUEUE_TIMING, VERSION, Attribute, unescape, version_of

_TOTALS = {
    Attribute.SPANS_DROPPED: "spans",
    Attribute.INFERENCES_DROPPED: "inferences",
    Attribute.MESSAGES_DROPPED: "counter samples or other messages",
}
_NOT_CLOSED = Problem(
    ProblemKind.NOT_CLOSED,
    "The capture ends before the program closed its profiler, so its last spans, and the count of any that "
    "it dropped, may be missing.",
)


def are_used(process: Process) -> bool:
    return version_of(process.info) is not None


def apply(trace: Trace, graph: Graph) -> Trace:
    """Takes the tables of one process."""
    layers = _layers(trace.layers, graph)
    inferences = trace.inferences.with_columns(whole=pl.col("whole") & _has_all_spans(trace, graph))
    spans = trace.spans
    if layers["parent"].is_not_null().any():
        links = _stated(graph, Attribute.ENCLOSES)
        spans = spans.with_columns(cost_ns=self_times(spans, layers, trace.threads, graph, links))
    # Spans outside inferences are no loss, and the advice on loss is about Arm NN.
    problems = [problem for problem in trace.problems if problem.kind != ProblemKind.LOSS]
    trace = _without_outside_network(replace(trace, layers=layers, inferences=inferences, spans=spans), graph)
    return with_names(replace(trace, problems=(*problems, *_problems(trace, graph))))


def with_names(trace: Trace) -> Trace:
    """Undoes the escaping of every text but those of layers. A stream without a timeline needs only this."""
    process = trace.metadata
    return replace(
        trace,
        processes=(process._replace(name=unescape(process.name), runtime="python"),),
        networks=trace.networks.with_columns(_unescaped(trace.networks["name"])),
        counter_tracks=trace.counter_tracks.with_columns(_unescaped(trace.counter_tracks["name"])),
        counters=trace.counters.with_columns(_unescaped(trace.counters["name"])),
    )


def _unescaped(texts: pl.Series) -> pl.Series:
    changed = {text: unescape(text) for text in texts.unique().drop_nulls() if "%" in text}
    return texts.cast(pl.String).replace(changed).cast(texts.dtype) if changed else texts


def _stated(graph: Graph, attribute: Attribute) -> pl.DataFrame:
    return graph.other_links.filter(pl.col("attribute") == signed(attribute.guid)).select("head", "tail")


def _looked_up(guids: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """The first statement stands, since a replay repeats it."""
    known = pl.DataFrame({"key": keys, "value": values}).unique("key", keep="first")
    asked = guids.reinterpret(signed=True).to_frame("key")
    return asked.join(known, on="key", how="left", maintain_order="left")["value"]


def _labels(guids: pl.Series, graph: Graph, attribute: Attribute) -> pl.Series:
    stated = _stated(graph, attribute)
    return _looked_up(
        guids, stated["head"], pl.Series(graph.texts(stated["tail"].to_numpy()), dtype=pl.String)
    )


def _layers(layers: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    guids, encloses = layers["guid"], _stated(graph, Attribute.ENCLOSES)
    outer = _looked_up(guids, encloses["tail"], encloses["head"])
    parent = _looked_up(outer, guids.reinterpret(signed=True), layers["layer"])
    is_queued = _labels(guids, graph, Attribute.TIMING) == QUEUE_TIMING
    return layers.with_columns(
        _unescaped(layers["name"]),
        _unescaped(layers["backend"]),
        operator=_unescaped(_labels(guids, graph, Attribute.OPERATOR)),
        role=pl.lit(Role.COMPUTE.value),
        timing=pl.when(is_queued).then(pl.lit(Timing.QUEUE.value)).otherwise(pl.lit(Timing.WALL.value)),
        # A layer is described after its parent. Holding to that keeps a damaged file from making a loop.
        parent=pl.when(parent < pl.col("layer")).then(parent).cast(ID),
    )


def _has_all_spans(trace: Trace, graph: Graph) -> pl.Series:
    made = _labels(trace.inferences["guid"], graph, Attribute.SPANS).cast(pl.Int64, strict=False)
    known = trace.spans.select("inference", "layer").drop_nulls()["inference"].to_numpy()
    return (pl.Series(np.bincount(known, minlength=len(made))) >= made).fill_null(False)


def _without_outside_network(trace: Trace, graph: Graph) -> Trace:
    """Arm's model has no layer without a network, so those outside inferences travel in one of their own."""
    is_outside = _labels(trace.networks["guid"], graph, Attribute.OUTSIDE).is_not_null()
    is_outside &= ~trace.networks["network"].is_in(trace.inferences["network"].implode())
    if not is_outside.any():
        return trace
    numbers = ((~is_outside).cum_sum() - 1).cast(ID, strict=False).set(is_outside, None)

    def renumbered(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(network=numbers.gather(frame["network"]))

    return replace(
        trace,
        networks=renumbered(trace.networks).drop_nulls("network"),
        connections=renumbered(trace.connections).drop_nulls("network"),
        layers=renumbered(trace.layers),
        inferences=renumbered(trace.inferences),
    )


def _total(graph: Graph, attribute: Attribute) -> int:
    texts = pl.Series(graph.texts(_stated(graph, attribute)["tail"].to_numpy()), dtype=pl.String)
    return max(texts.cast(pl.UInt64, strict=False).drop_nulls(), default=0)


def _problems(trace: Trace, graph: Graph) -> list[Problem]:
    problems, inferences = [], trace.inferences
    if (version := version_of(trace.metadata.info)) != VERSION:
        message = f"The capture uses version {version} of layerscope's conventions, and this is {VERSION}."
        problems.append(
            Problem(ProblemKind.VERSION, f"{message} Names and nesting may be wrong: update layerscope.")
        )
    totals = {what: _total(graph, attribute) for attribute, what in _TOTALS.items()}
    if dropped := [f"{total:,} {what}" for what, total in totals.items() if total]:
        cause = "Its log names the cause, which is most often a collector that was slow or absent."
        problems.append(Problem(ProblemKind.DROPPED, f"The program dropped {' and '.join(dropped)}. {cause}"))
    if partial := inferences.height - inferences["whole"].sum():
        message = (
            f"{partial:,} of {inferences.height:,} inferences are incomplete and left out of the statistics."
        )
        problems.append(Problem(ProblemKind.LOSS, message))
    strays = trace.spans.filter(pl.col("inference").is_null() | pl.col("layer").is_null())["layer"]
    if count := strays.null_count() + trace.layers["network"].gather(strays).count():
        problems.append(
            Problem(ProblemKind.LOSS, f"{count:,} spans belong to an inference or a layer that is missing.")
        )
    if not _total(graph, Attribute.CLOSED):
        problems.append(_NOT_CLOSED)
    return problems
