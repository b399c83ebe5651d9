"""How much CPU time a process got, how long it waited for a CPU, and how much of that others caused."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from layerscope.host.sensors import read_file
from layerscope.system_counters import CPU_TIME, CPU_WAIT, CPU_WAIT_FOR_OTHERS

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# A thread's recent CPU time loses this much of its weight at each sample.
_DECAY = 0.1
# A wait is counted when it ends, so the CPU time that caused it may lie some samples back.
_REMEMBERED_SAMPLES = 4


class _ThreadTimes(NamedTuple):
    run_ns: int = 0
    wait_ns: int = 0
    recent_run_ns: float = 0


class CpuMeter:
    """A program with more threads than CPUs waits for itself. Others cause at most the time that they use."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._threads: dict[str, _ThreadTimes] = {}
        self._cpus = os.sched_getaffinity(pid)
        self._read_threads()
        self._threads = {tid: times._replace(recent_run_ns=0) for tid, times in self._threads.items()}
        self._now_ns, self._time_ns, self._spare_ns = self._read_totals()
        # Idle time is rounded to ticks, which must not pass for the work of others.
        self._unexplained_ns = -float(_TICK_NS)
        self._needed_cpus = 1

    def read(self) -> dict[str, int]:
        """Returns the nanoseconds since the last reading. Raises `OSError` once the process has ended."""
        wait_ns, working = self._read_threads()
        now_ns, time_ns, spare_ns = self._read_totals()
        elapsed_ns, own_ns = now_ns - self._now_ns, time_ns - self._time_ns
        others_ns = elapsed_ns * len(self._cpus) - own_ns - (spare_ns - self._spare_ns)
        self._now_ns, self._time_ns, self._spare_ns = now_ns, time_ns, spare_ns
        if not working:  # the kernel does not count waits
            return {CPU_TIME: own_ns}
        needed_cpus = min(working, len(self._cpus))
        if needed_cpus > self._needed_cpus:
            # What others did on CPUs that the program did not yet need explains no later wait.
            self._unexplained_ns = min(self._unexplained_ns, 0)
        self._needed_cpus = needed_cpus
        self._unexplained_ns += others_ns / needed_cpus
        caused_ns = max(min(wait_ns, int(self._unexplained_ns)), 0)
        self._unexplained_ns = min(self._unexplained_ns - caused_ns, _REMEMBERED_SAMPLES * elapsed_ns)
        return {CPU_TIME: own_ns, CPU_WAIT: wait_ns, CPU_WAIT_FOR_OTHERS: caused_ns}

    def _read_threads(self) -> tuple[int, int]:
        """Returns the longest wait among the threads that do the work, and their number."""
        before, self._threads, waits = self._threads, {}, {}
        for tid in os.listdir(f"/proc/{self._pid}/task"):
            fields = read_file(f"/proc/{self._pid}/task/{tid}/schedstat").split()
            if fields:
                old, run_ns, wait_ns = before.get(tid, _ThreadTimes()), int(fields[0]), int(fields[1])
                recent_ns = old.recent_run_ns * (1 - _DECAY) + run_ns - old.run_ns
                self._threads[tid] = _ThreadTimes(run_ns, wait_ns, recent_ns)
                waits[tid] = wait_ns - old.wait_ns
        # The waits of helper threads, such as a profiler's, slow no inference.
        busiest_ns = max((times.recent_run_ns for times in self._threads.values()), default=0)
        working = [tid for tid, times in self._threads.items() if times.recent_run_ns >= busiest_ns / 2]
        return max((waits[tid] for tid in working), default=0), len(working)

    def _read_totals(self) -> tuple[int, int, int]:
        """Returns the time, the process's CPU time, and the time that its CPUs were idle or worked for us."""
        time_ns = _cpu_time_ns(self._pid)
        # Our parent stores what we send, or carries it over ssh.
        recording_ns = time.process_time_ns() + _cpu_time_ns(os.getppid())
        rows = [line.split() for line in read_file("/proc/stat", 1 << 16).splitlines() if line[:3] == b"cpu"]
        own_rows = [row for row in rows[1:] if int(row[0][3:]) in self._cpus]
        # The first row is the sum over all CPUs, and is rounded only once.
        if own_rows == rows[1:]:
            own_rows = rows[:1]
        idle_ticks = sum(int(row[4]) + int(row[5]) for row in own_rows)
        return time.monotonic_ns(), time_ns, idle_ticks * _TICK_NS + recording_ns


def _cpu_time_ns(pid: int) -> int:
    """Reads the clock that clock_getcpuclockid gives. It includes threads that have ended."""
    return time.clock_gettime_ns(~pid << 3 | 2)
