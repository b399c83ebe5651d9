"""Runs each pass in a child process, watches it from outside, and explains a crash or a hang."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from layerscope.host.sampler import Sampler
from layerscope.run.device.status import LOG_FILE, PROFILE_FILE, STAGE_MARK, STATUS_FILE
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, PassResult, RunError, Task
from layerscope.run.device.worker import prepare_worker

# Gets the share of the pass that is done, about 40 times a second.
PassProgress = Callable[[float], object]

_TICK_SECONDS = 0.025
# Distributions install PyArmNN for their own Python only.
_SYSTEM_PYTHON = "/usr/bin/python3"
_ERROR_LINE = re.compile(r"error|fatal|what\(\)|assert|failed", re.IGNORECASE)
_LOG_TAIL_BYTES, _LOG_LINES, _LONGEST_CAUSE = 1 << 16, 3, 600


class Supervisor:
    """`python` is the Python that has the runtimes. The default is this one."""

    def __init__(self, python: str | None = None) -> None:
        self._python = python

    def add_file(self, path: str, name: str) -> str:
        """Returns the path under which a driver finds the file."""
        return os.path.abspath(path)

    def run(self, task: Task, progress: PassProgress) -> PassResult:
        causes = []
        for driver, python in self._ways_to_run(task.driver):
            try:
                with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
                    return _run_pass(task._replace(driver=driver), python, Path(folder), progress)
            except MissingRuntimeError as error:
                causes.append(str(error))
        raise MissingRuntimeError(next(filter(None, causes), ""))

    def _ways_to_run(self, driver: str) -> list[tuple[str, str]]:
        python = self._python or sys.executable
        if not shutil.which(python):
            raise RunError(f"there is no Python at {python}")
        if driver != "armnn":
            return [(driver, python)]
        ways = [("execute_network", python)] if shutil.which("ExecuteNetwork") else []
        ways.append(("pyarmnn", python))
        if not self._python and os.path.exists(_SYSTEM_PYTHON):
            ways.append(("pyarmnn", _SYSTEM_PYTHON))
        return ways


def _run_pass(task: Task, python: str, folder: Path, progress: PassProgress) -> PassResult:
    (folder / STATUS_FILE).touch()
    with open(folder / LOG_FILE, "wb") as log:
        process = subprocess.Popen(
            prepare_worker(task, python, str(folder)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, "TMPDIR": str(folder)},
            # A group can be ended with all that the driver started. A new session would also get another
            # share of the CPUs than the user's own programs do.
            preexec_fn=os.setpgrp,
        )
    try:
        facts, system = _watch(process, folder, task, progress)
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    if "error" in facts:
        raise (MissingRuntimeError if facts["missing"] else RunError)(facts["error"])
    if not facts.get("outcome"):
        cause = _why_it_failed(facts, facts.get("exit_status") or process.returncode, folder)
        if facts.get("has_made_up_inputs") and "failure" in facts and facts["stage"] == "running the model":
            cause = f"{cause.rstrip('.')}. If the made-up inputs do not suit it, use --shape or --input"
        raise RunError(cause)
    profile = folder / PROFILE_FILE
    if task.profile and not profile.exists():
        raise RunError(f"the runtime ran the model, but gave no profile{_errors_in_log(folder)}")
    return PassResult(PassOutcome(*facts["outcome"]), profile.read_bytes() if task.profile else b"", system)


def _watch(
    process: subprocess.Popen[bytes], folder: Path, task: Task, progress: PassProgress
) -> tuple[dict[str, Any], bytes]:
    """Returns the latest of each fact that the driver reported, and the system's counters."""
    facts: dict[str, Any] = {"stage": "starting"}
    system = _SystemSamples()
    # Counting ticks, not time, lets the user suspend this process.
    silent_ticks, unfinished = 0, b""
    with open(folder / STATUS_FILE, "rb", buffering=0) as reports:
        while True:
            time.sleep(_TICK_SECONDS)
            has_ended = process.poll() is not None
            *lines, unfinished = (unfinished + reports.read()).split(b"\n")
            for line in lines:
                facts.update(json.loads(line))
            has_ended = has_ended or "waiting" in facts
            system.sample(facts.get("pid"), is_last=has_ended)
            if has_ended:
                return facts, bytes(system.stream)
            progress(facts.get("done", 0))
            silent_ticks = 0 if lines else silent_ticks + 1
            if silent_ticks * _TICK_SECONDS > task.timeout:
                raise RunError(
                    f"the runtime did not respond for {task.timeout:g} s while {facts['stage']}, and was "
                    "stopped. If the model is only slow, raise --timeout"
                )


class _SystemSamples:
    """Follows the process that the driver named last, which is the one that runs the model."""

    def __init__(self) -> None:
        self.stream = bytearray()
        self._pid: int | None = None

    def sample(self, pid: int | None, is_last: bool) -> None:
        if pid is None or sys.platform != "linux":
            return
        if pid != self._pid:
            self._pid, self._sampler = pid, Sampler(pid)
            self.stream = bytearray(self._sampler.header())
        if (is_last or time.monotonic() >= self._sampler.due) and (sample := self._sampler.sample()):
            self.stream += sample.to_packet().encode()


def _why_it_failed(facts: dict[str, Any], exit_status: int, folder: Path) -> str:
    if exit_status == -signal.SIGKILL:
        return f"the runtime was killed while {facts['stage']}. The usual cause is a lack of memory"
    if exit_status < 0:
        what = f"crashed ({signal.strsignal(-exit_status)}) while {facts['stage']}"
    elif "failure" in facts:
        what = f"failed while {facts['stage']}: {' '.join(facts['failure'].split())[:_LONGEST_CAUSE]}"
    else:
        what = f"ended with status {exit_status} while {facts['stage']}"
    return f"the runtime {what.rstrip('.')}{_errors_in_log(folder, known=what)}"


def _errors_in_log(folder: Path, known: str = "") -> str:
    with open(folder / LOG_FILE, "rb") as log:
        log.seek(max(0, os.path.getsize(log.name) - _LOG_TAIL_BYTES))
        last_stage = log.read().decode(errors="replace").rpartition(STAGE_MARK)[2]
    lines = [" ".join(line.split()) for line in last_stage.splitlines()]
    lines = [line for line in lines if not line.upper().startswith(("WARNING", "INFO"))]
    errors = [line for line in dict.fromkeys(lines) if _ERROR_LINE.search(line) and line[-40:] not in known]
    return f". Its log says: {' | '.join(errors[:_LOG_LINES])[:_LONGEST_CAUSE]}" if errors else ""
