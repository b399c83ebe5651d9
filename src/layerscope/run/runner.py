"""Runs models on their runtimes: first without the profiler, for the latency, and then with it."""

import io
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from layerscope.errors import InputError
from layerscope.files import protect_inputs, protect_new_file, whole_file
from layerscope.host.remote import Remote
from layerscope.run.assembly import assemble
from layerscope.run.board_link import BoardLink, open_device
from layerscope.run.capture import write_capture
from layerscope.run.device.supervisor import Supervisor
from layerscope.run.device.task import DEFAULT_TIMEOUT, MissingRuntimeError, PassResult, RunError, Task
from layerscope.run.input_files import UserInputs, input_paths, write_raw_inputs
from layerscope.run.model_file import ModelFile, open_models
from layerscope.run.variants import DRIVERS, Variant, variants_of
from layerscope.trace.combine import combine
from layerscope.trace.load import read
from layerscope.trace.model import Problem, ProblemKind, Trace
from layerscope.trace.source import PathLike, open_bytes, source_name

T = TypeVar("T")
# Gets a description of the current pass, and the share of all the work that is done.
RunProgress = Callable[[str, float], object]

RUNS_LIMIT, THREADS_LIMIT = 1_000_000, 1024
# The layer executions that a profile holds by default, and at most under `duration`.
_USUAL_SPANS, _MOST_SPANS = 20_000, 900_000
_FEWEST_PROFILED, _MOST_PROFILED = 20, 500
# A sweep times each run in several processes, in turn, so that a busy moment cannot decide the ranking.
_ROUNDS, _FEWEST_ROUNDS = 5, 2
_ROUND_SECONDS, _SECONDS_FOR_ROUNDS = 0.25, 8


def run_model(
    model: PathLike,
    *more: PathLike,
    runtime: str | Sequence[str] = (),
    backend: str | Sequence[str] = (),
    threads: int | Sequence[int] = (),
    runs: int | None = None,
    duration: float | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: UserInputs = (),
    ssh: str | Remote | None = None,
    python: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    output: PathLike | None = None,
    force: bool = False,
    progress: RunProgress = lambda what, done: None,
) -> Trace:
    """Runs .tflite, .onnx and .pte models, and returns a Trace with one process for each run.

    Several models, runtimes, backends or numbers of threads make a sweep. If only some of its runs fail, the
    Trace has a problem of the kind `not-run` for each of them. `duration` and `timeout` are in seconds.
    """
    thread_counts = _listed(threads)
    _check_numbers(runs, duration, thread_counts, timeout)
    variants = variants_of(open_models((model, *more)), _listed(runtime), _listed(backend), thread_counts)
    if output is not None:
        protect_inputs(output, (model, *more, *input_paths(inputs)))
        protect_new_file(output, force)
    task = Task("", shapes=dict(shapes or {}), runs=runs, seconds=duration, timeout=timeout)
    with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
        raw_inputs = write_raw_inputs(inputs, Path(folder))
        with open_device(ssh, python) as device:
            sent = [
                (name, data_type, shape, device.add_file(path, Path(path).name))
                for name, data_type, shape, path in raw_inputs
            ]
            trace = _Schedule(device, variants, task._replace(inputs=sent), progress).run()

    # Reading the capture back makes this result the same as a later report on the file.
    capture = io.BytesIO()
    write_capture(trace, capture)
    if output is not None:
        protect_new_file(output, force)
        with whole_file(output) as file:
            file.write(capture.getbuffer())
    source = source_name(output) if output is not None else "run"
    return read(open_bytes(capture.getvalue(), source))


def _listed(value: T | Sequence[T]) -> list[T]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(dict.fromkeys(value))
    return [value]


def _check_numbers(runs: int | None, duration: float | None, threads: Sequence[int], timeout: float) -> None:
    if runs is not None and duration is not None:
        raise InputError("give either the number of runs or the duration, not both")
    if runs is not None and not 1 <= runs <= RUNS_LIMIT:
        raise InputError(f"the number of runs must be from 1 to {RUNS_LIMIT:,}, not {runs}")
    if not all(1 <= count <= THREADS_LIMIT for count in threads):
        raise InputError(f"the number of threads must be from 1 to {THREADS_LIMIT:,}")
    if not timeout > 0 or (duration is not None and not duration > 0):
        raise InputError("the duration and the timeout must be more than 0")


@dataclass
class _Run:
    variant: Variant
    rounds: list[PassResult] = field(default_factory=list)
    trace: Trace | None = None
    error: RunError | None = None


class _Schedule:
    """Makes the passes of all runs, one at a time. A run that fails does not stop the others."""

    def __init__(
        self, device: Supervisor | BoardLink, variants: Sequence[Variant], task: Task, progress: RunProgress
    ) -> None:
        self._device, self._task, self._progress = device, task, progress
        self._runs = [_Run(variant) for variant in variants]
        self._rounds = _ROUNDS if len(variants) > 1 else 1
        self._paths: dict[str, str] = {}
        self._passes_done = 0

    def run(self) -> Trace:
        began = time.monotonic()
        for number in range(self._rounds):
            is_slow = time.monotonic() - began > _SECONDS_FOR_ROUNDS * len(self._runs)
            if number >= _FEWEST_ROUNDS and is_slow and not self._task.seconds:
                self._rounds = number
                break
            self._for_each_run(self._time)
        self._for_each_run(self._profile)

        traces = [run.trace for run in self._runs if run.trace]
        errors = [run.error for run in self._runs if run.error]
        if not traces:
            # Runs that differ only in their threads fail in the same way.
            causes: dict[tuple[str, str], str] = {}
            for run in self._runs:
                causes.setdefault((run.variant.model.path, run.variant.runtime), str(run.error))
            raise type(errors[0])(". ".join(causes.values()))
        return combine(traces).with_problems(*(Problem(ProblemKind.NOT_RUN, str(error)) for error in errors))

    def _for_each_run(self, make_pass: Callable[[_Run], None]) -> None:
        for run in self._runs:
            try:
                if not run.error:
                    make_pass(run)
            except RunError as error:
                where = " on the board" if isinstance(self._device, BoardLink) else ""
                run.error = _explained(error, run.variant, where)
            self._passes_done += 1

    def _time(self, run: _Run) -> None:
        seconds = self._task.seconds
        if self._rounds > 1:
            seconds = seconds / self._rounds if seconds else _ROUND_SECONDS
        run.rounds.append(self._pass("Timing", run.variant, runs=None, seconds=seconds))

    def _profile(self, run: _Run) -> None:
        model = run.variant.model
        operators = model.operators.layers.height if model.operators else 1000
        # A runtime makes a few events for each inference, and can split an operator into several steps.
        spans = 2 * operators + 5
        if self._task.seconds:
            most = max(_MOST_SPANS // spans, _FEWEST_PROFILED)
        else:
            most = min(max(_USUAL_SPANS // operators, _FEWEST_PROFILED), _MOST_PROFILED)
        profiled = self._pass("Profiling", run.variant, profile=True, most_runs=most)
        if self._task.seconds and (outcome := profiled.outcome).runs == most:
            note = f"To limit its size, the profile has only {most:,} inferences of the whole duration."
            profiled = profiled._replace(outcome=outcome._replace(notes=[*outcome.notes, note]))
        run.trace = assemble(run.variant, run.rounds, profiled)

    def _pass(self, doing: str, variant: Variant, **settings: Any) -> PassResult:
        def show(done: float) -> None:
            passes = len(self._runs) * (self._rounds + 1)
            self._progress(f"{doing} {variant}", (self._passes_done + min(done, 1)) / passes)

        task = self._task._replace(driver=variant.runtime, backend=variant.backend, threads=variant.threads)
        return self._device.run(task._replace(model=self._send(variant.model), **settings), show)

    def _send(self, model: ModelFile) -> str:
        if model.path not in self._paths:
            folder = f"model-{len(self._paths)}"
            self._paths[model.path] = self._device.add_file(model.path, f"{folder}/model.{model.format}")
            if isinstance(self._device, BoardLink):
                for name in model.external_files():
                    self._device.add_file(str(Path(model.path).parent / name), f"{folder}/{name}")
        return self._paths[model.path]


def _explained(error: RunError, variant: Variant, where: str) -> RunError:
    if not isinstance(error, MissingRuntimeError):
        return RunError(variant.model.why_unreadable or f"{variant}: {error}")
    driver = DRIVERS[variant.runtime]
    cause = str(error) or f"{driver.title} is not installed{where}"
    return MissingRuntimeError(f"{cause}. {driver.how_to_install}. If another Python has it, use --python")
