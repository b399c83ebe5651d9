"""Timing, inputs and results that the suites share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests/data/captures"
PEERS = Path(os.environ.get("ARMNN_PEERS", Path.home() / ".cache/armnn-peers/bin"))
LAYERSCOPE = str(Path(sys.executable).with_name("layerscope"))


class Result(NamedTuple):
    """`ours / peer` must be at most `at_most`, or `peer / ours` at least `at_least`."""

    measure: str
    ours: float
    peer: float
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.peer / self.ours if self.at_least else self.ours / self.peer

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))

    def __str__(self) -> str:
        target = f">= {self.at_least:g}" if self.at_least else f"<= {self.at_most:g}" if self.at_most else ""
        figures = f"{self.ours:9.4g} {self.peer:9.4g} {self.unit:<4} {self.ratio:7.2f}x {target:<7}"
        return f"{self.measure:<64} {figures} {'' if self.met else 'MISSED'}"


def best_time(job: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def command_time(command: Sequence[str | Path], repeats: int = 5) -> float:
    return best_time(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), repeats)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def command_cost(command: Sequence[str | Path], keep_output: bool = False) -> Cost:
    """The memory is the peak resident set, from GNU time: a child of ours would inherit our own peak."""
    timed, stdout = (
        ["/usr/bin/time", "-f", "%M", *command],
        subprocess.PIPE if keep_output else subprocess.DEVNULL,
    )
    start = time.perf_counter()
    done = subprocess.run(timed, stdout=stdout, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    return Cost(seconds, int(done.stderr.split()[-1]) * 1024 / 1e6, done.stdout)


def arm_decode_time(capture: Path, repeats: int = 3) -> float:
    """The time that Arm's decoder gives for itself, which leaves out its start and its clean-up."""
    runs = (subprocess.check_output([PEERS / "arm-decode", capture]) for _ in range(repeats))
    return min(float(json.loads(output)["seconds"]) for output in runs)


def stretched(scratch: Path, capture: str, megabytes: float) -> Path:
    """Returns a real capture, such as `20.08-vww`, made longer by repeating its last inference."""
    path = scratch / f"{capture}-{megabytes:g}MB.pipe"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        tool = [
            sys.executable,
            ROOT / "tools/stretch.py",
            CAPTURES / f"{capture}.pipe",
            partial,
            str(megabytes),
        ]
        subprocess.run(tool, check=True, stdout=subprocess.DEVNULL)
        partial.rename(path)
    return path
