"""Makes a Trace of an ETDump. A run of a method is an inference, and its innermost events are layers."""

import re
from typing import NamedTuple

import polars as pl

from layerscope.errors import DecodeError, InputError
from layerscope.text import counted
from layerscope.trace.model import ID, LONGEST_NS, Problem, ProblemKind, Process, Trace, table, table_of_rows
from layerscope.trace.model_facts import Row
from layerscope.trace.numbering import numbered
from layerscope.trace.operators import WHOLE_SUBGRAPH
from layerscope.trace.readers.executorch.events import read_events
from layerscope.trace.readers.executorch.runtime import KERNEL_BACKEND, XNNPACK_BACKEND
from layerscope.trace.self_time import NO_PARENT, enclosing_spans, self_times
from layerscope.trace.source import OpenFile

METHOD_LIMIT = 256
_RUN, _DELEGATE_CALL, _OPERATOR_CALL = "Method::execute", "DELEGATE_CALL", "OPERATOR_CALL"
_KERNEL = "native_call_"
# The instructions of branches and loops, which call no operator.
_JUMP = "JF_CALL"
_CONTROL_FLOW = (_JUMP, "MOVE_CALL", "FREE_CALL")
_STEP_NUMBER = re.compile(r" #\d+$")
# XNNPACK's steps are named like "Add (ND) #1".
_XNNPACK_STEP = re.compile(r".* \([A-Z][A-Z0-9, ]*\).* #\d+")
_LABEL = pl.col("label")
# The event of a whole run, or of loading.
_IS_OF_METHOD = _LABEL.cat.starts_with("Method::") | _LABEL.cat.starts_with("Program::")


def read_etdump(file: OpenFile) -> Trace:
    tick_ns = 1e9 / (file.options.cycles_per_second or 1e9)
    try:
        events = _in_nanoseconds(read_events(file.data), tick_ns)
    except DecodeError as error:
        raise InputError(f"{file.name}: the ETDump is damaged or cut short: {error}") from None
    spans = _executions(events)
    if spans.is_empty():
        raise InputError(
            f"{file.name}: the ETDump shows no operator that ran: write it after the method has run, "
            "with a runtime that was built with the event tracer"
        )
    inferences = _inferences(events, spans, file.name)
    spans = spans.join(inferences["block", "inference", "network"], on="block", maintain_order="left")
    spans = _with_parents(spans.with_columns(layer=numbered(spans["network", "instruction", "label"])))
    layers = _layers(spans)

    problems = []
    if invalid := events.filter(is_valid=False).height:
        message = f"The statistics leave out {counted(invalid, 'event')} without a valid time."
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    if unfinished := inferences.filter(whole=False).height:
        cause = "ended with an error, ran step by step, or lost an event"
        message = f"The statistics leave out {counted(unfinished, 'inference')} that {cause}."
        problems.append(Problem(ProblemKind.INCOMPLETE_INFERENCES, message))
    process = Process(
        file.name,
        "etdump",
        name="ExecuTorch",
        software_version=f"ticks of {tick_ns:.4g} ns",
        runtime="executorch",
        clock_resolution_ns=1000 if XNNPACK_BACKEND in layers["backend"] else None,
    )
    return Trace(
        (process,),
        networks=table("networks", {"process": [0] * inferences["network"].n_unique()}),
        layers=layers,
        threads=table("threads", {"tid": [0]}, process=0),
        inferences=table("inferences", inferences, thread=0),
        spans=table("spans", spans, thread=0),
        phases=_phases(events),
        problems=tuple(problems),
    )


def _in_nanoseconds(events: pl.DataFrame, tick_ns: float) -> pl.DataFrame:
    """Adds `start_ns`, `duration_ns`, and `is_valid`, which says whether those can be true."""
    start, end = pl.col("start"), pl.col("end")
    events = events.with_columns(is_valid=(start >= 0) & (end >= start) & (end * tick_ns < 2**62))
    times = pl.when("is_valid").then(pl.col("start", "end")).otherwise(0)
    events = events.with_columns(times if tick_ns == 1 else (times * tick_ns).round().cast(pl.Int64))
    is_valid = pl.col("is_valid") & (end - start <= LONGEST_NS)
    return events.with_columns(is_valid, start_ns=start, duration_ns=end - start).drop("start", "end")


def _executions(events: pl.DataFrame) -> pl.DataFrame:
    """A call is a layer only if nothing inside it was timed. What is inside comes just before it."""
    is_call = _LABEL.is_in([_DELEGATE_CALL, _OPERATOR_CALL])
    is_same_instruction = (pl.col("instruction").diff() == 0) & (pl.col("block").diff() == 0)
    has_inner = is_call & is_same_instruction & (~is_call & ~_IS_OF_METHOD).shift(fill_value=False)
    return events.filter("is_valid", ~_IS_OF_METHOD, ~has_inner)


def _inferences(events: pl.DataFrame, spans: pl.DataFrame, source: str) -> pl.DataFrame:
    """A block without the event of its whole run ended with an error, or was run step by step."""
    runs = events.filter("is_valid", label=_RUN).unique("block", keep="last")
    firsts = events.filter(pl.col("block").is_first_distinct()).select("block", first_ns="start_ns")
    blocks = spans.group_by("block").agg("instruction", labels=_LABEL.to_physical()).join(firsts, on="block")
    blocks = blocks.join(runs["block", "start_ns", "duration_ns"], on="block", how="left").sort("block")
    has_lost_event = pl.col("block").is_in(events.filter(is_valid=False)["block"].implode())
    has_jump = pl.col("block").is_in(events.filter(label=_JUMP)["block"].implode())
    whole = pl.col("duration_ns").is_not_null() & ~has_lost_event
    blocks = blocks.with_columns(pl.coalesce("start_ns", "first_ns"), whole=whole, may_skip=has_jump | ~whole)
    content = ["instruction", "labels", "may_skip"]
    different = blocks.select(content).unique(maintain_order=True)
    methods = different.with_columns(network=pl.Series(_methods(different, source), dtype=ID))
    return blocks.join(methods, on=content).sort("network", "start_ns", "block").with_row_index("inference")


class _Instructions(NamedTuple):
    labels: dict[int, set[int]]  # the events of each instruction
    may_skip: bool  # the method has branches, or the run is incomplete

    def can_be_same_method(self, other: "_Instructions") -> bool:
        if any(other.labels.get(at, own) != own for at, own in self.labels.items()):
            return False
        ours, theirs = self.labels.keys(), other.labels.keys()
        return (self.may_skip or theirs <= ours) and (other.may_skip or ours <= theirs)


def _methods(blocks: pl.DataFrame, source: str) -> list[int]:
    """Returns the method of each block. The dump does not name it, so the instructions have to tell."""
    methods: dict[int, _Instructions] = {}
    found = []
    for instructions, labels, may_skip in blocks.iter_rows():
        own = _Instructions({}, may_skip)
        for instruction, label in zip(instructions, labels, strict=True):
            own.labels.setdefault(instruction, set()).add(label)
        method = next((each for each in methods if own.can_be_same_method(methods[each])), len(methods))
        if method == METHOD_LIMIT:
            raise InputError(f"{source}: the ETDump has runs of more than {METHOD_LIMIT} methods")
        known = methods.get(method, own)
        methods[method] = _Instructions(known.labels | own.labels, known.may_skip and may_skip)
        found.append(method)
    return found


def _with_parents(spans: pl.DataFrame) -> pl.DataFrame:
    """Some delegates nest their steps. Adds `cost_ns`, and the layer around each span as `parent`."""
    # Of two events with the same times, the outer one is stored later.
    spans = spans.reverse()
    blocks, start_ns, duration_ns = (spans[each].to_numpy() for each in ("block", "start_ns", "duration_ns"))
    parents = enclosing_spans(blocks, start_ns, duration_ns)
    parents[duration_ns == 0] = NO_PARENT  # it only seems to lie in its neighbour
    parent = spans["layer"].gather(pl.Series(parents).replace(NO_PARENT, None))
    return spans.with_columns(parent=parent, cost_ns=self_times(start_ns, duration_ns, parents)).reverse()


def _layers(spans: pl.DataFrame) -> pl.DataFrame:
    # An event ends after those inside it, so only damage gives a parent that comes earlier.
    parent = pl.when(pl.col("parent") > pl.col("layer")).then("parent")
    firsts = spans.filter(pl.col("layer").is_first_distinct()).sort("layer").with_columns(parent)
    rows = [first | _described(first["label"], first["instruction"]) for first in firsts.to_dicts()]
    return table_of_rows("layers", rows)


def _described(label: str, instruction: int) -> Row:
    layer: Row = {"name": f"{instruction}: {label}"}
    if instruction >= 0 and label not in _CONTROL_FLOW:
        layer["model_index"] = instruction
    if label == _OPERATOR_CALL:
        return layer | {"backend": KERNEL_BACKEND}
    if label == _DELEGATE_CALL:
        return layer | {"operator": WHOLE_SUBGRAPH}
    if label.startswith(_KERNEL):
        return layer | {"operator": label.removeprefix(_KERNEL), "backend": KERNEL_BACKEND}
    backend = XNNPACK_BACKEND if _XNNPACK_STEP.fullmatch(label) else None
    return layer | {"operator": _STEP_NUMBER.sub("", label), "backend": backend}


def _phases(events: pl.DataFrame) -> pl.DataFrame:
    phases = events.filter("is_valid", _IS_OF_METHOD, _LABEL != _RUN).sort("start_ns", maintain_order=True)
    times = phases.with_columns(thread=pl.lit(0, pl.Int64))["thread", "start_ns", "duration_ns"]
    is_inner = enclosing_spans(*(column.to_numpy() for column in times)) != NO_PARENT
    name = _LABEL.cast(pl.String).replace("Program::load_method", "load")
    return table("phases", phases.with_columns(name=name, depth=is_inner), process=0)
