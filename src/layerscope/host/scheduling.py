"""Raises the priority of threads, so that Arm NN's 15 buffers do not fill where our library is not loaded."""

from __future__ import annotations

import os
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any

REAL_TIME, SHORT_SLICE, ORDINARY = "real-time", "short slice", "ordinary"

_SCHED_SETATTR = {("x86_64", 8): 314, ("aarch64", 8): 274, ("riscv64", 8): 274}
_SCHED_SETATTR.update({(machine, 4): 380 for machine in ("aarch64", "armv6l", "armv7l", "armv8l")})
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_RESET_ON_FORK_FLAG = 1
_SHORTEST_SLICE_NS = 100_000
_PR_SET_CHILD_SUBREAPER = 36
_TICK_SECONDS = 0.001
_ticking_cpus: set[int] = set()


def prioritise(thread: int) -> str:
    """Raises a thread (0 is this one) as far as we may, and says how. No child inherits it."""
    with suppress(OSError):
        if os.sched_getscheduler(thread) & ~os.SCHED_RESET_ON_FORK not in (os.SCHED_FIFO, os.SCHED_RR):
            os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
        return REAL_TIME
    return SHORT_SLICE if _shorten_slice(thread) else ORDINARY


def prioritise_send_thread(thread: int) -> str:
    """Without real-time priority, also keeps the thread on one CPU, and makes that CPU choose often.

    A thread that is passed over when it wakes waits for the kernel's next tick, 4 ms on most kernels, and a
    small network fills the buffers sooner. Each time that a thread of ours wakes there, it has a new chance.
    """
    priority = prioritise(thread)
    if priority == SHORT_SLICE:
        with suppress(OSError):
            cpu = min(os.sched_getaffinity(thread))
            os.sched_setaffinity(thread, {cpu})
            if cpu not in _ticking_cpus:
                _ticking_cpus.add(cpu)
                threading.Thread(target=_tick, args=(cpu,), daemon=True).start()
                # The reader wakes at each packet, and would push the send thread off its CPU.
                os.sched_setaffinity(0, os.sched_getaffinity(0) - {cpu} or {cpu})
    return priority


def _tick(cpu: int) -> None:
    with suppress(OSError):
        os.sched_setaffinity(0, {cpu})
        _shorten_slice(0)
        while True:
            time.sleep(_TICK_SECONDS)


def _shorten_slice(thread: int) -> bool:
    """From Linux 6.12 on, anyone may ask for a short time slice, and then wakes ahead of longer ones."""
    system = os.uname()
    call = _SCHED_SETATTR.get((system.machine, 8 if sys.maxsize >> 32 else 4))
    with suppress(OSError, ValueError):
        release = tuple(int(part.partition("-")[0]) for part in system.release.split(".")[:2])
        if call and release >= (6, 12):
            nice = os.getpriority(os.PRIO_PROCESS, thread)
            fields = (os.SCHED_OTHER, _RESET_ON_FORK_FLAG, nice, 0, _SHORTEST_SLICE_NS, 0, 0)
            return _libc("syscall", call, thread, _SCHED_ATTR.pack(_SCHED_ATTR.size, *fields), 0)
    return False


def adopt_orphans() -> None:
    """Keeps a process that puts itself in the background among our descendants."""
    _libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _libc(function: str, *arguments: Any) -> bool:
    try:
        import ctypes
    except ImportError:  # a small board's Python can lack it
        return False
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return bool(getattr(ctypes.CDLL(None), function)(*words) == 0)
