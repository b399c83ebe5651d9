"""The target's threads and its log."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable

log = logging.getLogger("layerscope")
_EXIT_THREAD = "layerscope-exit"


def start_thread(name: str, job: Callable[[], None], daemon: bool = True) -> threading.Thread | None:
    """Returns None if the system gives no more threads. A daemon never keeps the program from exiting."""

    def run() -> None:
        # Writing to a pipe that has closed must not kill a program that has the default handler.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
        try:
            job()
        except Exception:
            log.exception("layerscope's %s thread failed; the program goes on without it", name)

    thread = threading.Thread(target=run, name=f"layerscope-{name}", daemon=daemon)
    try:
        thread.start()
    except RuntimeError as error:
        log.warning("layerscope cannot profile this program: %s", error)
        return None
    return thread


def worker_parent() -> int | None:
    """Returns the pid of the parent, if multiprocessing started this process."""
    module = sys.modules.get("multiprocessing")
    if module and module.parent_process():
        return int(module.parent_process().pid)
    # While a spawned worker imports the program, it has only its name.
    return os.getppid() if module and module.current_process().name != "MainProcess" else None


def call_at_worker_exit(function: Callable[[], None]) -> None:
    """A worker of multiprocessing may skip the functions of atexit, but it waits for its threads."""

    def wait_and_call() -> None:
        threading.main_thread().join()
        for thread in threading.enumerate():
            if not thread.daemon and thread.name != _EXIT_THREAD:
                thread.join()
        function()

    if worker_parent() and all(thread.name != _EXIT_THREAD for thread in threading.enumerate()):
        start_thread("exit", wait_and_call, daemon=False)
