"""Makes one Trace of a run: its profile, the model's sizes, the latencies and the system's state."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from layerscope.errors import InputError
from layerscope.run.device.drivers.armnn import REFERENCE
from layerscope.run.device.inputs import note_on_guessed_shapes
from layerscope.run.device.task import PassOutcome, PassResult, RunError
from layerscope.run.system_state import with_system_state
from layerscope.run.variants import DRIVERS, Variant
from layerscope.trace.load import join, read
from layerscope.trace.model import Problem, ProblemKind, Trace, table
from layerscope.trace.model_facts import SHAPE_DEPENDENT
from layerscope.trace.readers.litert.runtime import STEP_BACKEND
from layerscope.trace.source import open_bytes


def assemble(variant: Variant, rounds: Sequence[PassResult], profiled: PassResult) -> Trace:
    """`rounds` are the passes without the profiler."""
    outcome, driver = profiled.outcome, DRIVERS[variant.runtime]
    try:
        trace = read(open_bytes(profiled.profile, "its profile"))
    except InputError as error:
        raise RunError(f"the model ran, but layerscope cannot use {error}") from None
    if trace.inferences.is_empty():
        causes = [problem.message for problem in trace.problems]
        raise RunError(" ".join(["the runtime's profile has no inferences.", *causes]))
    notes = list(dict.fromkeys([*rounds[0].outcome.notes, *outcome.notes]))
    # ONNX Runtime runs on when its profiler is full, and its driver cannot tell.
    has_ended_early = variant.runtime == "onnxruntime" and trace.inferences.height < outcome.runs
    if has_ended_early:
        kept = f"the first {trace.inferences.height:,} of {outcome.runs:,} inferences"
        notes.append(f"The runtime's profiler is full, so the profile has only {kept}.")
    trace = _with_model(_on_the_monotonic_clock(trace, outcome, has_ended_early), variant, outcome)

    if variant.runtime == "litert" and not outcome.resized and variant.model.leaves_sizes_open():
        notes.append(note_on_guessed_shapes([(name, shape) for name, _, shape in outcome.inputs]))
    threads = outcome.threads
    if set(trace.layers["backend"].drop_nulls()) == {REFERENCE}:
        threads = variant.threads or 1
        if threads > 1:
            notes.append(f"{REFERENCE} always uses one thread, so --threads {threads} had no effect.")
    process = trace.metadata._replace(
        pid=outcome.pid,
        name=variant.model.name,
        software_version=f"{driver.title} {outcome.version}",
        runtime=variant.runtime,
        machine=outcome.machine,
        threads=threads,
        clock_resolution_ns=driver.clock_resolution_ns,
    )
    load_start, load_ns = rounds[0].outcome.load
    load = {"start_ns": [load_start], "duration_ns": [load_ns]}
    shapes = pl.lit([shape for _, _, shape in outcome.inputs], pl.List(pl.List(pl.Int64)))
    types = pl.lit([data_type for _, data_type, _ in outcome.inputs], pl.List(pl.String))
    trace = replace(
        trace,
        processes=(process,),
        networks=trace.networks.with_columns(name=pl.lit(variant.label)),
        inferences=trace.inferences.with_columns(input_shapes=shapes, input_types=types),
        unprofiled=pl.concat(_latencies(each.outcome, number) for number, each in enumerate(rounds)),
        phases=table("phases", load, process=0, name="load", depth=0),
        problems=(*trace.problems, *(Problem(ProblemKind.SETTING, note, network=0) for note in notes)),
    )
    return with_system_state(trace, rounds, profiled)


def _latencies(outcome: PassOutcome, number: int) -> pl.DataFrame:
    times = {"start_ns": outcome.starts_ns, "duration_ns": outcome.durations_ns}
    return table("unprofiled", times, network=0, round=number)


def _on_the_monotonic_clock(trace: Trace, outcome: PassOutcome, has_ended_early: bool) -> Trace:
    """Each runtime has a clock of its own. An inference ended when the driver's call for it returned."""
    ends = (trace.inferences["start_ns"] + trace.inferences["duration_ns"].fill_null(0)).sort()
    if has_ended_early:
        shift = outcome.starts_ns[0] + outcome.durations_ns[0] - ends[0]
    else:
        shift = outcome.end_ns - ends[-1]
    start = pl.col("start_ns") + shift
    return replace(
        trace,
        inferences=trace.inferences.with_columns(start),
        spans=trace.spans.with_columns(start),
        counters=trace.counters.with_columns(pl.col("time_ns") + shift),
    )


def _with_model(trace: Trace, variant: Variant, outcome: PassOutcome) -> Trace:
    """The times hold even where the model's sizes cannot be added."""
    model = variant.model
    if model.operators is None:
        return _without_sizes(trace, model.why_unreadable)
    try:
        joined = join([trace, model.operators])[0]
    except InputError:
        # The model is the right one, so the fault lies in what the profile tells of its layers.
        cause = "the layers of the runtime's profile could not be matched with the model's operators"
        if trace.metadata.format == "event-log":
            cause += ". Arm NN's pipe has more, but it needs a shared library and no other recording"
        return _without_sizes(trace, cause)
    if variant.runtime == "litert":
        joined = _with_operators_in_step_names(joined, tags=trace.layers["operator"])
    if not outcome.resized or model.format == "onnx":
        return joined
    joined = replace(joined, layers=joined.layers.with_columns(trace.layers.select(SHAPE_DEPENDENT)))
    return _without_sizes(joined, "the model file has them only for its own input shapes")


def _with_operators_in_step_names(trace: Trace, tags: pl.Series) -> Trace:
    """XNNPACK names a step after its kernel, and may call a convolution `Fully Connected`."""
    is_placed = (pl.col("backend") == STEP_BACKEND) & pl.col("model_index").is_not_null()
    name = pl.when(is_placed).then(pl.format("{} {} as {}", "model_index", "operator", pl.lit(tags)))
    return replace(trace, layers=trace.layers.with_columns(name=name.otherwise("name")))


def _without_sizes(trace: Trace, cause: str) -> Trace:
    problem = Problem(ProblemKind.JOIN, f"The layers' sizes are missing: {cause}.", network=0)
    return trace.with_problems(problem)
