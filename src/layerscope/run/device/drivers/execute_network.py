"""Arm NN, through its program ExecuteNetwork. That program prints the time of each inference."""

from __future__ import annotations

import os
import re
import struct
import subprocess
from time import monotonic_ns
from typing import Mapping, NamedTuple, Sequence

from layerscope.run.device.drivers.armnn import DATA_TYPES, backends_of
from layerscope.run.device.inputs import CODES, InputTensor, make_inputs
from layerscope.run.device.status import PROFILE_FILE, StatusFile
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, RunError, Task
from layerscope.run.device.timing import KEPT_LIMIT, REPORT_EVERY_NS, planned_runs

PROGRAM = "ExecuteNetwork"
# The release that added this option also made the names and types of the inputs optional.
_RECENT_OPTION = b"--reuse-buffers"
_VERSION = re.compile(r"ArmNN v(\S+)")
_INPUT = re.compile(r"(.*), \[([0-9,]*)\], (\w+)")
_INFERENCE = re.compile(r"Execution time: ([0-9.]+) ms")
# The program keeps a few hundred bytes for each inference that it is asked to run.
_RUNS_LIMIT = 200_000


class _Printed(NamedTuple):
    outcome: PassOutcome
    specs: list[InputTensor]
    other_lines: list[str]


def run(task: Task, status: StatusFile) -> PassOutcome:
    # Only the last call may be recorded.
    unrecorded = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    environment = unrecorded if task.through_pipe else os.environ
    usage = subprocess.run([PROGRAM, "--help"], capture_output=True, env=environment)
    if _RECENT_OPTION not in usage.stdout:
        raise MissingRuntimeError(f"the {PROGRAM} on the PATH is too old, or does not start")
    if "," in status.folder:
        raise RunError(f"{PROGRAM} cannot read a path with a comma. Set TMPDIR to a folder without one")
    # The program takes the format from the file's ending.
    model = status.path("model.tflite")
    if not os.path.lexists(model):
        os.symlink(task.model, model)
    command = [PROGRAM, "--model-path", model, "--compute", ",".join(backends_of(task))]
    command += ["--do-not-print-output", "--number-of-threads", str(task.threads or 0)]

    trial = _execute(command, 2, environment, status, is_trial=True)
    inputs, _ = make_inputs(trial.specs, task)
    files = [_write_as_text(each, status.path(f"input-{index}")) for index, each in enumerate(inputs)]
    command += ["--input-tensor-data", ",".join(files)]
    runs = planned_runs(task, max(trial.outcome.durations_ns[-1], 10_000) / 1e9)
    if task.through_pipe:
        command += ["--enable-external-profiling", "--timeline-profiling"]
    elif task.profile:
        command += ["--event-based-profiling", "--output-network-details"]
    else:
        runs = min(runs, _RUNS_LIMIT) + 1  # the first is the warm-up
    outcome, _, other_lines = _execute(command, runs, os.environ, status, is_trial=False)
    if task.profile and not task.through_pipe:
        with open(status.path(PROFILE_FILE), "w", encoding="utf-8") as file:
            file.writelines(other_lines)

    kept = slice(0 if task.profile else 1, None, 1 + runs // KEPT_LIMIT)
    is_short = min(outcome.durations_ns) < 1_000_000
    return outcome._replace(
        threads=task.threads,
        starts_ns=outcome.starts_ns[kept],
        durations_ns=outcome.durations_ns[kept],
        inputs=[(each.name, each.data_type, each.shape) for each in inputs],
        notes=[f"{PROGRAM} gives the latency only in steps of 10 µs."] if is_short else [],
    )


def _write_as_text(tensor: InputTensor, path: str) -> str:
    # The program reads true and false as numbers.
    code = CODES["uint8" if tensor.data_type == "bool" else tensor.data_type]
    with open(path, "w", encoding="ascii") as file:
        file.writelines(f"{value}\n" for (value,) in struct.iter_unpack(code, tensor.data))
    return path


def _execute(
    command: Sequence[str], runs: int, environment: Mapping[str, str], status: StatusFile, is_trial: bool
) -> _Printed:
    status.report(stage="loading the model")
    began = reported = loaded = monotonic_ns()
    version, lists_inputs = "", False
    specs: list[InputTensor] = []
    other_lines: list[str] = []
    starts: list[int] = []
    durations: list[int] = []
    command = [*command, "--iterations", str(runs)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, errors="replace") as process:
        assert process.stdout
        if not is_trial:
            status.report(pid=process.pid)
        for line in process.stdout:
            now = monotonic_ns()
            if match := _INFERENCE.search(line):
                durations.append(round(float(match[1]) * 1e6))
                starts.append(now - durations[-1])
                if now - reported > REPORT_EVERY_NS:
                    status.report(done=0 if is_trial else len(durations) / runs)
                    reported = now
            elif line.startswith(("Inputs in order", "Outputs in order")):
                lists_inputs, loaded = line.startswith("Inputs"), now
                status.report(stage="running the model")
            elif lists_inputs and (match := _INPUT.match(line)):
                shape = [int(size) for size in match[2].split(",") if size]
                specs.append(InputTensor(match[1], DATA_TYPES.get(match[3], match[3]), shape))
            elif match := _VERSION.search(line):
                version = match[1]
            elif line.startswith(("Error", "Fatal")):
                print(line, end="", flush=True)
            elif line.strip() and not line.startswith("Info"):
                other_lines.append(line)
    if process.returncode or len(durations) != runs:
        status.report(exit_status=process.returncode)
        raise RuntimeError(f"{PROGRAM} stopped after {len(durations)} of {runs} inferences")
    load, end_ns = (began, loaded - began), starts[-1] + durations[-1]
    outcome = PassOutcome(version, None, load, runs, starts, durations, end_ns, pid=process.pid)
    return _Printed(outcome, specs, other_lines)
