"""The arithmetic rate and the memory bandwidth that a machine reaches, and where they are stored."""

import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from layerscope.errors import InputError
from layerscope.files import whole_file

VERSION = 1
# The kinds of rate. The first two count MACs, and the third counts bytes that are read or written.
FLOAT32, INT8, MEMORY = "float32", "int8", "memory"
# Part of the method of a rate that may be too low.
BUSY = "on a busy machine"


class Rate(NamedTuple):
    kind: str
    threads: int
    per_second: float
    method: str  # how the figure was obtained, for the user to read

    @property
    def may_be_too_low(self) -> bool:
        return BUSY in self.method


class DeviceLimits(NamedTuple):
    """`machine` is the text of `this_machine()`. Data under `cache_bytes` can move faster than the memory."""

    machine: str
    rates: tuple[Rate, ...]
    cache_bytes: int | None = None

    def rate(self, kind: str, threads: int | None = None) -> Rate | None:
        """The best rate that a run with this many threads can reach. None stands for all threads."""
        rates = [rate for rate in self.rates if rate.kind == kind]
        enough = [rate.threads for rate in rates if threads is not None and rate.threads >= threads]
        usable = [rate for rate in rates if not enough or rate.threads <= min(enough)]
        best = max(usable, key=lambda rate: rate.per_second, default=None)
        single = next((rate for rate in rates if rate.threads == 1), None)
        # Two threads on eight cores cannot reach what all eight do.
        if best and single and threads and single.per_second * threads < best.per_second:
            method = f"{single.method}, multiplied by the run's {threads} threads"
            return single._replace(per_second=single.per_second * threads, method=method)
        return best

    def rates_to_keep(self, newer: "DeviceLimits") -> list[Rate]:
        """Returns the rates that `newer` lacks, or found lower only while the machine was busy."""
        new = {(rate.kind, rate.threads): rate for rate in newer.rates}

        def is_replaced(rate: Rate) -> bool:
            other = new.get((rate.kind, rate.threads))
            return other is not None and (not other.may_be_too_low or other.per_second >= rate.per_second)

        return [rate for rate in self.rates if not is_replaced(rate)]

    def to_json(self) -> dict[str, object]:
        return {"version": VERSION, **self._asdict(), "rates": [rate._asdict() for rate in self.rates]}


class GivenLimits(NamedTuple):
    """What the user says about the device. Each part takes the place of what `calibrate` has stored."""

    measured: DeviceLimits | None = None
    macs_per_second: float | None = None
    bytes_per_second: float | None = None


def limits_path(machine: str) -> Path:
    folder = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))
    # The text comes from a capture, so it must not be able to name another folder.
    return folder / "layerscope/limits" / f"{re.sub('[^A-Za-z0-9]+', '-', machine)[-120:]}.json"


def stored_limits(machine: str) -> DeviceLimits | None:
    """Returns what `layerscope calibrate` stored for exactly this machine."""
    if not machine or not os.path.isfile(path := limits_path(machine)):
        return None
    limits = read_limits(path)
    return limits if limits.machine == machine else None


def store_limits(limits: DeviceLimits, path: str | os.PathLike[str] | None = None) -> Path:
    if path is None:
        path = limits_path(limits.machine)
        path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as file:
        file.write(json.dumps(limits.to_json(), indent=2).encode() + b"\n")
    return Path(path)


def read_limits(path: str | os.PathLike[str]) -> DeviceLimits:
    import msgspec

    try:
        stored = msgspec.json.decode(Path(path).read_bytes())
        if stored["version"] != VERSION:
            raise InputError(f"{path} holds limits of version {stored['version']}. Update layerscope.")
        rates = [[rate[field] for field in Rate._fields] for rate in stored["rates"]]
        limits = msgspec.convert([stored["machine"], rates, stored.get("cache_bytes")], DeviceLimits)
        if not all(1 <= rate.per_second < math.inf and rate.threads > 0 for rate in limits.rates):
            raise ValueError("a rate or a number of threads is less than 1")
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.DecodeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a valid file of limits ({cause}). Run layerscope calibrate again."
        ) from None
    return limits
