"""Samples a process and its machine from outside, as a stream in the pipe's counter format."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Callable

from layerscope import system_counters as names
from layerscope.host.cpu_use import CpuMeter
from layerscope.host.sensors import find_sensors, read_file
from layerscope.machine import this_machine
from layerscope.side_files import SYSTEM_MARK, SYSTEM_VERSION
from layerscope.wire.counter_directory import Category, Counter, CounterClass, CounterDirectory, Interpolation
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.metadata import StreamMetadata

SHORTEST_PERIOD = 0.02
_SHORTEST_SENSOR_PERIOD = 0.1
# The pauses are this many times as long as the work, which with waking up keeps it under 1% of a core.
_PAUSE_FACTOR = 250
_LARGEST_RAW = (1 << 32) - 1
_MEMORY = re.compile(rb"VmHWM:\s*(\d+).*?VmRSS:\s*(\d+)", re.DOTALL)


def _counter(
    uid: int, name: str, units: str | None = None, multiplier: float = 1, delta: bool = False
) -> Counter:
    counter_class = CounterClass.DELTA if delta else CounterClass.ABSOLUTE
    return Counter(uid, uid, name, name, units, counter_class, Interpolation.STEP, multiplier)


PROCESS_COUNTERS = (
    _counter(0, names.RESIDENT_MEMORY, "bytes", 1024),
    _counter(1, names.PEAK_MEMORY, "bytes", 1024),
    _counter(2, names.CPU_TIME, "ns", 1000, delta=True),
    _counter(3, names.CPU_WAIT, "ns", 1000, delta=True),
    _counter(4, names.CPU_WAIT_FOR_OTHERS, "ns", 1000, delta=True),
)
CHECK_COUNTERS = (_counter(5, names.CHECKED_BYTES), _counter(6, names.CHECKSUM))
_FIRST_SENSOR = 7


class Sampler:
    """Write `header()`, and then `sample()` whenever `time.monotonic()` has reached `due`.

    Times are those of CLOCK_MONOTONIC. `wanted` chooses counters by name.
    """

    def __init__(
        self,
        pid: int,
        wanted: Callable[[str], bool] = lambda name: True,
        period: float = SHORTEST_PERIOD,
        sys_folder: Path = Path("/sys"),
    ) -> None:
        self.due = self._sensors_due = 0.0
        self._pid = pid
        self._period = max(period, SHORTEST_PERIOD)
        self._cost = 0.0
        self._sensors = [sensor for sensor in find_sensors(sys_folder) if wanted(sensor.name)]
        self.counters = [counter for counter in PROCESS_COUNTERS if wanted(counter.name)]
        for uid, sensor in enumerate(self._sensors, _FIRST_SENSOR):
            self.counters.append(_counter(uid, sensor.name, sensor.units, sensor.multiplier))
        self._meter = None
        with suppress(OSError):
            self._meter = CpuMeter(pid)

    def header(self) -> bytes:
        info = SYSTEM_MARK + SYSTEM_VERSION
        metadata = StreamMetadata(self._pid, info=info, hardware_version=this_machine())
        directory = CounterDirectory(categories=(Category("System", (*self.counters, *CHECK_COUNTERS)),))
        return metadata.to_packet().encode() + directory.to_packet().encode()

    def sample(self, samplers: int = 1) -> PeriodicCapture | None:
        """Returns None once the process has ended. `samplers` share the 1% of a core."""
        start, time_ns = time.thread_time(), time.monotonic_ns()
        values = self._read_process()
        if not values:
            self.due = inf
            return None
        now = time.monotonic()
        # The average keeps one slow sample from leaving a long gap.
        self._cost += (time.thread_time() - start - self._cost) / 4
        self.due = now + max(self._period, self._cost * _PAUSE_FACTOR * samplers)
        if self._sensors and now >= self._sensors_due:
            start = time.thread_time()
            values.update((sensor.name, sensor.read()) for sensor in self._sensors)
            pause = (time.thread_time() - start) * _PAUSE_FACTOR * samplers
            self._sensors_due = now + max(_SHORTEST_SENSOR_PERIOD, pause)
        known = ((counter.uid, values.get(counter.name)) for counter in self.counters)
        raw = tuple((uid, min(max(value, 0), _LARGEST_RAW)) for uid, value in known if value is not None)
        return PeriodicCapture(time_ns, raw)

    def _read_process(self) -> dict[str, int | None]:
        memory = _MEMORY.search(read_file(f"/proc/{self._pid}/status", 1 << 14))
        if not (memory and self._meter):
            return {}
        try:
            microseconds = {name: ns // 1000 for name, ns in self._meter.read().items()}
        except OSError:
            return {}
        return {names.RESIDENT_MEMORY: int(memory[2]), names.PEAK_MEMORY: int(memory[1]), **microseconds}
