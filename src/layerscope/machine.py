"""Tells one machine from another, so that a run is rated only against the limits of its own machine."""

from __future__ import annotations

import os
import re
import zlib
from functools import lru_cache

_BOARD_NAME = "/proc/device-tree/model"
# Boards that start from copies of one SD card have the same machine-id, but their own serial numbers.
_IDENTITIES = ("/etc/machine-id", "/proc/device-tree/serial-number")


@lru_cache(maxsize=None)
def this_machine() -> str:
    """Returns printable ASCII, such as `Raspberry Pi 5 Model B Rev 1.0, aarch64, 4 CPUs, id 3fa9c0d1`.

    Captures are passed around, so the host name and the serial number enter only through the id, a checksum.
    """
    system = os.uname()
    cpus = re.findall(r"^(model name|CPU part)\s*: (.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    kinds = sorted({value if key == "model name" else f"{key} {value}" for key, value in cpus})
    name = _read(_BOARD_NAME) or " and ".join(kinds) or system.sysname
    identity = "\n".join([system.nodename, *kinds, *map(_read, _IDENTITIES)])
    checksum = zlib.crc32(identity.encode(errors="replace"))
    return f"{re.sub('[^ -$&-~]', '', name)}, {system.machine}, {os.cpu_count()} CPUs, id {checksum:08x}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read().strip("\0\n ")
    except OSError:
        return ""
