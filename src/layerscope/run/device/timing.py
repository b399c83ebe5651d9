"""Loads a model, and times its inferences for as long as the task asks."""

from __future__ import annotations

import gc
from array import array
from statistics import median
from time import monotonic_ns
from typing import Callable, Sequence

from layerscope.run.device.inputs import InputTensor, make_inputs
from layerscope.run.device.status import PROFILE_FILE, StatusFile
from layerscope.run.device.task import PassOutcome, Task

# A pass without a profile keeps an even selection of at most this many latencies.
KEPT_LIMIT = 10_000
REPORT_EVERY_NS = 50_000_000
_WARMUP_RUNS, _WARMUP_SECONDS = 10, 0.05
# The median is steady when the two halves of the pass agree this closely.
_STEADY = 0.01
_SHORTEST_SECONDS, _USUAL_SECONDS, _LONGEST_SECONDS = 0.4, 0.8, 3.0
_USUAL_RUNS, _FEWEST_RUNS = 100, 4
_SLOW_MODEL_SECONDS = 10.0


class ModelSession:
    """A runtime inside this process. The constructor imports it, which is not part of the load time."""

    version: str
    threads: int | None = None
    notes: Sequence[str] = ()

    def load(self) -> Sequence[InputTensor]:
        raise NotImplementedError

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        """Returns a function that runs one inference. The caller keeps the inputs' data in memory."""
        raise NotImplementedError

    def profiler_is_full(self) -> bool:
        """Asked about 20 times a second, between inferences."""
        return False

    def save_profile(self, path: str) -> None:
        """Writes the runtime's own profile."""


def time_session(session: ModelSession, task: Task, status: StatusFile) -> PassOutcome:
    status.report(stage="loading the model")
    load_start = monotonic_ns()
    specs = session.load()
    load_ns = monotonic_ns() - load_start
    inputs, notes = make_inputs(specs, task)
    infer = session.prepare(inputs)
    status.report(stage="running the model", has_made_up_inputs=len(task.inputs) < len(inputs))
    gc.disable()
    if not task.profile:
        _warm_up(infer)
    runs, starts, durations, end_ns = _repeat(infer, session.profiler_is_full, task, status)
    if task.profile:
        if session.profiler_is_full():
            notes.append(f"The runtime's profiler is full, so the profile has only {runs:,} inferences.")
        status.report(stage="saving the profile")
        session.save_profile(status.path(PROFILE_FILE))
    return PassOutcome(
        session.version,
        session.threads,
        (load_start, load_ns),
        runs,
        starts,
        durations,
        end_ns,
        inputs=[(tensor.name, tensor.data_type, tensor.shape) for tensor in inputs],
        resized=any(list(spec.shape) != list(tensor.shape) for spec, tensor in zip(specs, inputs)),
        notes=[*notes, *session.notes],
    )


def _warm_up(infer: Callable[[], object]) -> None:
    deadline = monotonic_ns() + _WARMUP_SECONDS * 1e9
    for _ in range(_WARMUP_RUNS):
        infer()
        if monotonic_ns() > deadline:
            return


def _repeat(
    infer: Callable[[], object], is_full: Callable[[], bool], task: Task, status: StatusFile
) -> tuple[int, list[int], list[int], int]:
    starts, durations = array("q"), array("q")
    count, stride, last = 0, 1, task.runs or task.most_runs
    began = reported = monotonic_ns()
    while True:
        start = monotonic_ns()
        infer()
        end = monotonic_ns()
        if count % stride == 0:
            starts.append(start)
            durations.append(end - start)
            if len(starts) == KEPT_LIMIT:
                starts, durations, stride = starts[::2], durations[::2], stride * 2
        count += 1
        if count == last:
            break
        if end - reported >= REPORT_EVERY_NS:
            done = share_done(task, count, (end - began) / 1e9, durations)
            if done >= 1 or is_full():
                break
            status.report(done=done)
            reported = monotonic_ns()
    return count, starts.tolist(), durations.tolist(), end


def share_done(task: Task, count: int, seconds: float, durations: Sequence[int]) -> float:
    """Returns how much of the pass is done after `count` inferences in `seconds`. At 1 or more, it ends."""
    if task.runs:
        return count / task.runs
    if task.seconds:
        # The first inference of a profile is only its warm-up.
        return min(seconds / task.seconds, count / 2)
    if seconds >= _SHORTEST_SECONDS and _is_steady(durations):
        return 1
    allowed = min(max(_USUAL_RUNS * seconds / count, _USUAL_SECONDS), _LONGEST_SECONDS)
    enough = max(count / _FEWEST_RUNS, seconds / _SLOW_MODEL_SECONDS)
    return min(seconds / allowed, enough)


def planned_runs(task: Task, seconds_each: float) -> int:
    """For a program that must be told the number of inferences before it starts."""
    if task.runs:
        return task.runs
    count = 1
    while share_done(task, count, count * seconds_each, ()) < 1:
        count += 1 + count // 50
    return min(count, task.most_runs or count)


def _is_steady(durations: Sequence[int]) -> bool:
    half = len(durations) // 2
    if half < _FEWEST_RUNS:
        return False
    first, second = median(durations[:half]), median(durations[-half:])
    return abs(first - second) <= _STEADY * second
