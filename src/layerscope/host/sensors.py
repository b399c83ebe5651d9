"""Finds the files in /sys that give a board's frequencies, temperatures and throttling."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Iterator, NamedTuple

from layerscope import system_counters as names

_SENSOR_LIMIT = 256
# The other cooling devices, such as fans, do not slow a CPU.
_CPU_COOLERS = ("cpufreq", "thermal-cpufreq", "Processor", "idle-", "intel_powerclamp")
# A Raspberry Pi's higher bits tell what has happened since it started.
_THROTTLED_NOW = 0xF


class Sensor(NamedTuple):
    """The file's number, divided by `divisor`, is the raw sample. `multiplier` turns that into `units`."""

    name: str
    path: Path
    units: str | None = None
    multiplier: float = 1
    divisor: int = 1

    def read(self) -> int | None:
        text = read_file(self.path)
        try:
            if self.path.name == "get_throttled":
                return int(text, 16) & _THROTTLED_NOW
            return int(text) // self.divisor
        except ValueError:
            return None


def find_sensors(root: Path) -> list[Sensor]:
    """Returns those that can be read, each with its own name."""
    sensors: list[Sensor] = []
    seen: Counter[str] = Counter()
    for sensor in _candidates(root):
        if len(sensors) < _SENSOR_LIMIT and sensor.read() is not None:
            seen[sensor.name] += 1
            repeat = seen[sensor.name]
            sensors.append(sensor._replace(name=f"{sensor.name} ({repeat})") if repeat > 1 else sensor)
    return sensors


def read_file(path: str | Path, size: int = 1 << 12) -> bytes:
    """Returns the start of a file in /proc or /sys, or nothing. It takes a third of the time of `open`."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, size)
        finally:
            os.close(fd)
    except OSError:
        return b""


def _candidates(root: Path) -> Iterator[Sensor]:
    for policy in sorted(root.glob("devices/system/cpu/cpufreq/policy*")):
        cpus = _text(policy / "related_cpus").split() or [policy.name[len("policy") :]]
        cluster = cpus[0] if len(cpus) == 1 else f"{cpus[0]}-{cpus[-1]}"
        yield Sensor(names.CPU_FREQUENCY + cluster, policy / "scaling_cur_freq", "Hz", 1000)
        yield Sensor(names.CPU_FREQUENCY_LIMIT + cluster, policy / "scaling_max_freq", "Hz", 1000)
    for zone in sorted(root.glob("class/thermal/thermal_zone*")):
        yield Sensor(names.TEMPERATURE + (_text(zone / "type") or zone.name), zone / "temp", "Celsius", 0.001)
    for cooler in sorted(root.glob("class/thermal/cooling_device*")):
        if _text(cooler / "type").startswith(_CPU_COOLERS):
            yield Sensor(names.THROTTLING + _text(cooler / "type"), cooler / "cur_state")
    for flags in root.glob("devices/platform/soc*/*firmware/get_throttled"):
        yield Sensor(names.THROTTLING + "the firmware", flags)
    for monitor in root.glob("class/hwmon/hwmon*"):
        if _text(monitor / "name") == "rpi_volt":
            yield Sensor(names.THROTTLING + "under-voltage", monitor / "in0_lcrit_alarm")
    for device in sorted(root.glob("class/devfreq/*")):
        name = ascii(device.name)[1:-1]
        yield Sensor(names.DEVICE_FREQUENCY + name, device / "cur_freq", "Hz", 1000, divisor=1000)


def _text(path: Path) -> str:
    return read_file(path).decode("ascii", "ignore").strip("\0\n ")
