"""The child process that runs one driver."""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from importlib import import_module
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.machine import this_machine
from layerscope.run.device.drivers.armnn import prefers_pipe
from layerscope.run.device.status import PROFILE_FILE, StatusFile
from layerscope.run.device.task import MissingRuntimeError, Task

_TASK_FILE = "task"
_SECONDS_TO_WAIT = 5

# Makes layerscope importable in any Python, and nothing else that is installed beside it.
# The empty entry of the path is the user's folder, whose files must not hide the standard library.
_START = """import sys
sys.path[:] = filter(None, sys.path)
import types
sys.modules["layerscope"] = package = types.ModuleType("layerscope")
package.__path__ = [sys.argv[1]]
from layerscope.run.device.worker import main
main(sys.argv[2])"""


def prepare_worker(task: Task, python: str, folder: str) -> list[str]:
    """Leaves the task in the folder, and returns the command that does it."""
    Path(folder, _TASK_FILE).write_text(json.dumps(task._asdict()))
    flags = ["-B"] if sys.dont_write_bytecode else []
    return [python, *flags, "-c", _START, str(Path(__file__).parents[2]), folder]


def main(folder: str) -> None:
    # A crash must not leave a core file behind.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    status = StatusFile(folder)
    task = Task(**json.loads(Path(folder, _TASK_FILE).read_bytes()))
    try:
        if not task.through_pipe and prefers_pipe(task) and _record(task, status):
            return
        status.report(pid=os.getpid(), outcome=None)
        outcome = import_module(f"layerscope.run.device.drivers.{task.driver}").run(task, status)
        status.report(outcome=outcome._replace(machine=this_machine(), pid=outcome.pid or os.getpid()))
        if not task.profile and not outcome.pid:
            # The supervisor reads this process's peak memory, and then ends it.
            status.report(waiting=True)
            time.sleep(_SECONDS_TO_WAIT)
    except LayerscopeError as error:
        status.report(error=str(error), missing=isinstance(error, MissingRuntimeError))
    except Exception as error:  # each runtime has exceptions of its own
        status.report(failure=str(error).strip() or type(error).__name__)


def _record(task: Task, status: StatusFile) -> bool:
    """Runs the driver in another process, as `layerscope record` would. False if the pipe cannot be used."""
    from layerscope.host.collector import Collector
    from layerscope.host.plan import Plan

    plan = Plan(prepare_worker(task._replace(through_pipe=True), sys.executable, status.folder), counters=())
    try:
        with Collector(status.path(PROFILE_FILE), plan, log=sys.stderr) as collector:
            recording = collector.wait()
    except LayerscopeError:  # another collector has Arm NN's socket
        return False
    # A static build of Arm NN never connects.
    if not recording.status and not any(capture.has_timeline for capture in recording.captures):
        return False
    status.report(exit_status=recording.status)
    return True
