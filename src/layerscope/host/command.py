"""The profiled command, as the agent's child."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from contextlib import suppress
from math import inf
from typing import IO

from layerscope.errors import InputError
from layerscope.host import processes, scheduling
from layerscope.host.environment import command_environment
from layerscope.host.plan import Plan
from layerscope.host.signals import STOP_SIGNALS

GRACE_SECONDS = 5.0


class Command:
    """`status` is None while it runs, and minus the signal's number if a signal ended it."""

    def __init__(self, plan: Plan, piped: bool) -> None:
        self.status: int | None = None
        self.has_children = True
        self.deadline = inf
        self.next_signal = signal.SIGTERM
        scheduling.adopt_orphans()
        pipe = subprocess.PIPE if piped else None
        try:
            self.process = subprocess.Popen(
                plan.command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                close_fds=False,  # for `3<file` and `<(...)`; our own are not inheritable
                env=command_environment(plan),
            )
        except OSError as error:
            raise InputError(f"cannot run {plan.command[0]}: {error.strerror}") from None

    def reap(self) -> None:
        try:
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid == self.process.pid:
                    killed = os.WIFSIGNALED(status)
                    self.status = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                    self.process.returncode = self.status
        except ChildProcessError:
            self.has_children = False

    def end(self, number: int, now: float) -> None:
        """Signals all its processes. Those that are still there get SIGTERM after a while, then SIGKILL."""
        for pid in processes.descendants():
            with suppress(OSError):
                os.kill(pid, number)
        self.next_signal = signal.SIGKILL if number in (signal.SIGTERM, signal.SIGKILL) else signal.SIGTERM
        self.deadline = inf if number == signal.SIGKILL else now + GRACE_SECONDS

    def wait_for_daemons(self) -> None:
        """Stays until they end, because their LD_PRELOAD names a file in our memory."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for output in (self.process.stdout, self.process.stderr):
            threading.Thread(target=_discard, args=(output,), daemon=True).start()
        if self.process.stdin:
            self.process.stdin.close()
        with suppress(ChildProcessError):
            while True:
                os.wait()


def _discard(output: IO[bytes]) -> None:
    """A process that writes to a pipe with no reader gets SIGPIPE."""
    os.set_blocking(output.fileno(), True)
    while output.read(1 << 16):
        pass
