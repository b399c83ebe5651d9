"""The registry of runtimes and of joins. It turns any input into a Trace, recognised by its content."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from layerscope.errors import EmptyProfileError, InputError
from layerscope.side_files import MODEL_SUFFIX, find_side_files
from layerscope.trace.combine import combine
from layerscope.trace.model import Problem, ProblemKind, Process, Trace
from layerscope.trace.model_files import join_models
from layerscope.trace.readers.armnn import runtime as armnn
from layerscope.trace.readers.executorch import runtime as executorch
from layerscope.trace.readers.litert import runtime as litert
from layerscope.trace.readers.models import runtime as models
from layerscope.trace.readers.onnxruntime import runtime as onnxruntime
from layerscope.trace.readers.pytorch import runtime as pytorch
from layerscope.trace.runtime import Backend, NameParts, Reader, Runtime
from layerscope.trace.source import OpenFile, PathLike, Progress, ReadOptions, open_file
from layerscope.trace.worker_files import without_earlier_workers


class Join(NamedTuple):
    """A format that adds to the trace of a run. `apply(run, extra)` is None for a file of another run."""

    format: str
    run_format: str
    apply: Callable[[Trace, Trace], Trace | None]


# The formats with a magic number come first, since the others are found by searching.
RUNTIMES = [
    models.RUNTIME,
    executorch.RUNTIME,
    armnn.RUNTIME,
    litert.RUNTIME,
    onnxruntime.RUNTIME,
    pytorch.RUNTIME,
    pytorch.PYTHON,
]
# A model file joins any run whose runtime has a rule for its format in `model_joins`.
JOINS = [
    Join("event-log", "pipe", armnn.join_event_log),
    # A capture's reader has already found its own counters. A wildcard may name them too, or stale ones.
    Join("system-counters", "pipe", lambda run, counters: run),
]

# Nearly every file shows its format this early, so that no reader has to search all of a large one.
START_SIZE = 1 << 16
_SEARCHED_FOR_HINTS = 1 << 24


def load(
    path: PathLike,
    *more: PathLike,
    progress: Progress | None = None,
    cycles_per_second: float | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    keep_all_samples: bool = True,
) -> Trace:
    """Reads profiles of any runtime, and model files. "-" is standard input.

    Each file adds its own processes, but files of the same run, such as a capture and its model, become one.
    `progress` is called with the number of bytes that each step has read. `cycles_per_second` is for a
    profile whose times are CPU cycles, and `input_shapes` for a model that leaves them open. Without
    `keep_all_samples`, a long capture of counters alone takes little memory, and fills `counter_totals`.
    """
    paths = [os.fspath(each) for each in (path, *more)]
    options = ReadOptions(cycles_per_second, input_shapes or {}, keep_all_samples, progress)
    return combine(load_separately(paths, options))


def load_separately(paths: Sequence[str], options: ReadOptions, models_must_fit: bool = True) -> list[Trace]:
    """Returns a trace for each file that was not joined to another."""
    traces, model_files, empty = [], [], []
    for each in paths:
        try:
            file = open_file(each, options)
            if _is_model_file(file):
                model_files.append(file)
            else:
                traces.append(read(file))
        except EmptyProfileError as error:
            empty.append(error)
    if empty and not traces:
        raise empty[0]
    traces, left_out = without_earlier_workers(traces)
    left_out += [Problem(ProblemKind.EMPTY, str(error)) for error in empty]
    options = options._replace(infer_shapes=not traces)
    traces += [read(file._replace(options=options)) for file in model_files]
    for beside in _files_beside(paths):
        try:
            traces.append(models.read_kept(open_file(beside)))
        except InputError as error:
            left_out.append(Problem(ProblemKind.JOIN, str(error)))
    first, *others = join(traces, models_must_fit)
    return [first.with_problems(*left_out), *others]


def read(file: OpenFile) -> Trace:
    reader = recognise(file)
    if reader is None:
        raise InputError(f"{file.name}: {file.damage or _why_unreadable(file)}")
    trace = reader.read(file)
    if file.damage:
        return replace(trace, problems=(Problem(ProblemKind.DAMAGED, file.damage), *trace.problems))
    return trace


def recognise(file: OpenFile) -> Reader | None:
    for data in (file.data[:START_SIZE], file.data):
        for runtime in RUNTIMES:
            for reader in runtime.readers:
                if reader.recognises(data):
                    return reader
    return None


def join(traces: Sequence[Trace], models_must_fit: bool = True) -> list[Trace]:
    """Folds each trace that adds to a run into that run's trace. The others stay as they are."""
    joined = dict(enumerate(traces))
    for rule in JOINS:
        runs = [index for index, trace in joined.items() if trace.metadata.format == rule.run_format]
        for extra in [index for index, trace in joined.items() if trace.metadata.format == rule.format]:
            for run in runs:
                if both := rule.apply(joined[run], joined[extra]):
                    joined[run] = both
                    del joined[extra]
                    break
    return join_models(list(joined.values()), runtime_of, models_must_fit)


def runtime_of(process: Process) -> Runtime:
    """A runtime that is not in the registry has no advice."""
    return next((each for each in RUNTIMES if each.name == process.runtime), Runtime(process.runtime))


def backend_named(name: str | None) -> Backend:
    """Looks in every runtime, since a program that marks its own layers can name any backend."""
    return next((each.backends[name] for each in RUNTIMES if name and name in each.backends), Backend())


@lru_cache(maxsize=1 << 16)
def name_parts(name: str) -> NameParts:
    """Looks in every runtime, since the names of one can appear in a profile that another tool wrote."""
    parsed = (runtime.parse_name(name) for runtime in RUNTIMES)
    return next(filter(None, parsed), NameParts(name, is_placeholder=not name))


def _is_model_file(file: OpenFile) -> bool:
    return any(reader.recognises(file.data) for reader in models.RUNTIME.readers)


def _files_beside(paths: Sequence[str]) -> list[str]:
    """The files that `record` keeps beside a capture count without being named."""
    found = (each for path in paths for each in find_side_files(path.removesuffix(".gz"), MODEL_SUFFIX))
    return [path for path in found if path not in paths]


def _why_unreadable(file: OpenFile) -> str:
    start = file.data[:_SEARCHED_FOR_HINTS]
    if not start.decode("utf-8-sig", "replace").strip():
        return "the file is empty"
    for runtime in RUNTIMES:
        if cause := runtime.explain_unreadable(start):
            return cause
    runtimes = sorted(RUNTIMES, key=lambda runtime: runtime.name)
    *titles, last = dict.fromkeys(
        reader.title for each in runtimes for reader in each.readers if reader.title
    )
    return f"not {', '.join(titles)} or {last}"
