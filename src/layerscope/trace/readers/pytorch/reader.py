"""Makes a Trace of torch.profiler's trace. Outermost operators are layers, and the others their kernels."""

import numpy as np
import polars as pl

from layerscope.errors import InputError
from layerscope.trace.model import Problem, ProblemKind, Process, Timing, Trace, table, table_of_rows
from layerscope.trace.numbering import numbered
from layerscope.trace.readers.pytorch.events import KERNEL, MODULE, OPERATOR, PYTHON, TorchEvents, read_events
from layerscope.trace.readers.pytorch.marks import STEP, find_inferences, with_marks
from layerscope.trace.readers.pytorch.operators import arguments_of, call_of, operator_sizes
from layerscope.trace.self_time import NO_PARENT, Ints, enclosing_spans, self_times
from layerscope.trace.source import OpenFile
from layerscope.trace.text import garbage_collector_paused

# Deeper modules add nothing to a layer's name.
_PATH_PARTS = 16
# These have the category of an operator: the call of a TorchScript or compiled model, and an early step.
_SCOPE = f"^(forward$|Torch-Compiled Region|{STEP})"
_TIMES = ("thread", "start_ns", "duration_ns")


@garbage_collector_paused()
def read_torch_trace(file: OpenFile) -> Trace:
    parsed = read_events(file)
    is_operator = (pl.col("cat") == OPERATOR) & ~pl.col("name").str.contains(_SCOPE)
    operators = _nested(parsed.table.filter(is_operator))
    if operators.is_empty():
        cause = parsed.problems[0].message if parsed.problems else "Profile with ProfilerActivity.CPU."
        raise InputError(f"{file.name}: the trace of torch.profiler has no operators. {cause}")
    scopes = _scopes(parsed.table.filter(~is_operator, pl.col("cat") != KERNEL))
    spans = operators.filter(pl.col("row") == pl.col("root")).sort("start_ns", maintain_order=True)
    shapes = [bytes(arguments_of(parsed.events[event]).shapes) for event in spans["event"].to_list()]
    shapes = [text.translate(None, b" \t\r\n") for text in shapes]
    spans = spans.with_columns(shapes=pl.Series(shapes, dtype=pl.Binary)).with_row_index("span")
    marks, problems = find_inferences(scopes, spans)
    inferences, spans = _with_inferences(marks, spans)
    gpu_kernels = _gpu_kernels(parsed, operators, spans)
    spans = _with_layers(_with_module_paths(spans, scopes), gpu_kernels)
    inferences = _with_input_shapes(inferences, spans, parsed)

    is_cut = any(problem.kind == ProblemKind.TRUNCATED for problem in parsed.problems)
    # The operators are written in the order of their start, so a cut takes them from the last inference.
    is_last = pl.col("start_ns") == pl.col("start_ns").max()
    inferences = inferences.with_columns(whole=~(is_last & is_cut))
    inner = operators.filter(pl.col("row") != pl.col("root"))
    inner = inner.join(spans["span", "root"], on="root", maintain_order="left")
    inner = inner.select("span", "name", duration_ns="self_ns").join(gpu_kernels, on="span", how="anti")
    names = inferences.unique("network", maintain_order=True)["name"]
    pid = parsed.threads[spans["thread"][0]][0]
    tids = [tid % 2**64 if isinstance(tid, int) else None for _, tid in parsed.threads]
    valid_pid = pid if isinstance(pid, int) and 0 <= pid < 2**32 else None
    return Trace(
        (Process(file.name, "torch-profiler", valid_pid, "torch.profiler", runtime="pytorch"),),
        networks=table("networks", {"name": names}, process=0),
        layers=_layers(spans, operators, parsed),
        threads=table("threads", {"tid": tids}, process=0),
        inferences=table("inferences", inferences),
        spans=table("spans", spans),
        kernels=table("kernels", pl.concat([inner, gpu_kernels]).sort("span", maintain_order=True)),
        problems=(*parsed.problems, *problems, *_hidden_kernels(scopes, operators)),
    )


def _hidden_kernels(scopes: pl.DataFrame, operators: pl.DataFrame) -> list[Problem]:
    """On a CPU, torch.compile records the kernels that it generates only if it is asked to."""
    is_compiled = scopes["name"].str.starts_with("## Call CompiledFxGraph").any()
    if not is_compiled or operators["name"].str.contains("cpp_fused|triton_").any():
        return []
    message = (
        "The trace has none of the kernels that torch.compile generates, so their time is outside any layer. "
        "To see them, run the program with TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1."
    )
    return [Problem(ProblemKind.INCOMPLETE_STRUCTURE, message)]


def _parents(events: pl.DataFrame) -> Ints:
    return enclosing_spans(*(events[column].to_numpy() for column in _TIMES))


def _nested(operators: pl.DataFrame) -> pl.DataFrame:
    """Adds each operator's row, the row of the outermost one around it, and its self time."""
    parents, rows = _parents(operators), np.arange(operators.height)
    roots = np.where(parents == NO_PARENT, rows, parents)
    while not np.array_equal(outer := roots[roots], roots):
        roots = outer
    own = self_times(operators["start_ns"].to_numpy(), operators["duration_ns"].to_numpy(), parents)
    return operators.with_columns(row=rows, root=roots, self_ns=own)


def _scopes(scopes: pl.DataFrame) -> pl.DataFrame:
    """Steps, annotations and modules each nest among their own kind."""
    kind = pl.struct("thread", pl.col("cat") == PYTHON, pl.col("name").str.starts_with(STEP))
    apart = scopes.with_columns(thread=kind.rank("dense").cast(pl.Int64))
    return scopes.with_columns(is_outermost=_parents(apart) == NO_PARENT)


def _with_inferences(marks: pl.DataFrame, spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An operator belongs to the mark that it starts in. A mark that holds no operator is no inference."""
    marks = marks.sort("start_ns")
    spans, marks = with_marks(spans, marks), marks.with_row_index("mark")
    marks = marks.join(spans, on="mark", how="semi", maintain_order="left")
    first_mark = pl.col("mark").min().over("name")
    inferences = marks.with_columns(network=first_mark.rank("dense") - 1)
    inferences = inferences.sort("network", "start_ns").with_row_index("inference")
    numbers = inferences.select("mark", "inference", "network")
    return inferences, spans.join(numbers, on="mark", how="left", maintain_order="left")


def _with_module_paths(spans: pl.DataFrame, scopes: pl.DataFrame) -> pl.DataFrame:
    """With `with_stack=True`, a layer is named after the modules around it."""
    modules = scopes.filter(cat=PYTHON).sort("start_ns", pl.col("duration_ns").neg())
    if modules.is_empty():
        return spans.with_columns(path="name")
    both = pl.concat([modules.select(_TIMES), spans.select(_TIMES)])
    parents = _parents(both).tolist()
    paths: dict[int, tuple[str, ...]] = {}
    for row, name in enumerate(modules["name"].to_list()):
        paths[row] = (*paths.get(parents[row], ())[1 - _PATH_PARTS :], name.removeprefix(MODULE))
    owners = zip(parents[modules.height :], spans["name"].to_list(), strict=True)
    return spans.with_columns(path=pl.Series(["/".join([*paths.get(row, ()), name]) for row, name in owners]))


def _gpu_kernels(parsed: TorchEvents, operators: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    kernels = parsed.table.filter(cat=KERNEL)
    if kernels.is_empty():
        return table("kernels")

    def with_links(events: pl.DataFrame) -> pl.DataFrame:
        links = [arguments_of(parsed.events[event]).link for event in events["event"].to_list()]
        texts = [str(link) if link else None for link in links]
        return events.with_columns(link=pl.Series(texts, dtype=pl.String))

    launchers = with_links(operators).unique("link").join(spans, on="root")["link", "span"]
    return table("kernels", with_links(kernels).join(launchers, on="link", maintain_order="left"))


def _with_layers(spans: pl.DataFrame, gpu_kernels: pl.DataFrame) -> pl.DataFrame:
    """The third convolution of an inference is one layer. Outside inferences, alike operators are one."""
    is_inside = pl.col("inference").is_not_null()
    turn = pl.when(is_inside).then(pl.int_range(pl.len()).over("inference", "path"))
    layer = numbered(spans.select("network", "path", pl.when(~is_inside).then("shapes"), turn=turn))
    kernel_times = gpu_kernels.group_by("span").agg(kernels_ns=pl.col("duration_ns").sum())
    spans = spans.with_columns(layer=layer).join(kernel_times, on="span", how="left", maintain_order="left")
    spans = spans.with_columns(on_gpu=pl.col("kernels_ns").is_not_null().any().over("layer"))
    cost = pl.when("on_gpu").then(pl.col("kernels_ns").fill_null(0)).otherwise("duration_ns")
    return spans.with_columns(cost_ns=cost)


def _layers(spans: pl.DataFrame, operators: pl.DataFrame, parsed: TorchEvents) -> pl.DataFrame:
    firsts = spans.group_by("layer").agg(
        pl.col("network", "name", "path", "root", "on_gpu").first(), varies=pl.col("shapes").n_unique() > 1
    )
    # The trace does not say where a tensor is. On a machine with a GPU, only a kernel shows that.
    other_backend = None if parsed.has_gpu or firsts["on_gpu"].any() else "torch-cpu"
    # The trace leaves out a padding such as "same", but the operator inside has it as numbers.
    convolutions = operators.filter(pl.col("root").is_in(firsts["root"].implode()), name="aten::convolution")
    convolution_in = dict(convolutions.select("root", "event").rows())
    rows = []
    for _, network, name, path, root, on_gpu, varies in firsts.sort("layer").rows():
        sizes = operator_sizes(parsed.events[operators["event"][root]])
        is_convolution = name.startswith(("aten::conv", "aten::_conv"))
        if is_convolution and sizes.get("macs") is None and root in convolution_in:
            sizes = operator_sizes(parsed.events[convolution_in[root]])
        if varies:
            sizes |= {"macs": 0 if sizes.get("macs") == 0 else None, "activation_bytes": None}
        backend, timing = ("torch-cuda", Timing.KERNELS) if on_gpu else (other_backend, Timing.WALL)
        layer = {"network": network, "name": path, "operator": name, "backend": backend, "timing": timing}
        rows.append(layer | sizes)
    return table_of_rows("layers", rows)


def _with_input_shapes(inferences: pl.DataFrame, spans: pl.DataFrame, parsed: TorchEvents) -> pl.DataFrame:
    """The trace lacks a model's inputs, so those of the first operator whose shapes vary stand in."""
    inside = spans.drop_nulls("inference")
    runs_always = pl.len().over("layer") == pl.col("inference").n_unique().over("network")
    varying = inside.filter(runs_always, pl.col("shapes").n_unique().over("layer") > 1)
    if varying.is_empty():
        return inferences
    chosen = varying.filter(pl.col("layer") == pl.col("layer").min().over("network"))
    rows = []
    for calls in chosen.partition_by("network"):
        inputs = [call_of(parsed.events[event]).inputs for event in calls["event"]]
        # A tensor that never changes, such as the table of an embedding, is no input.
        constants = [tensor for tensor in inputs[0] if all(tensor in own for own in inputs)]
        for inference, own in zip(calls["inference"], inputs, strict=True):
            changing = [tensor for tensor in own if tensor not in constants]
            shapes, types = [each.shape for each in changing], [each.data_type for each in changing]
            rows.append({"inference": inference, "input_shapes": shapes, "input_types": types})
    known = table_of_rows("inferences", rows)["inference", "input_shapes", "input_types"]
    return inferences.join(known, on="inference", how="left", maintain_order="left")
