"""Timing, inputs and results that the suites share.

A user pays for fresh memory and for loading code on every run. So both sides of a ratio are fresh processes.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests/data/captures"
PEERS = Path(os.environ.get("ARMNN_PEERS", Path.home() / ".cache/armnn-peers/bin"))
LAYERSCOPE = str(Path(sys.executable).with_name("layerscope"))
# The result stays alive until the clock has stopped, as Arm's decoder's does.
_FIRST_CALL = """
import sys, time
{setup}
start = time.perf_counter()
result = {call}
print(time.perf_counter() - start)
"""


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
        return (self.at_least or 0) <= self.ratio <= (float("inf") if self.at_most is None else self.at_most)

    def __str__(self) -> str:
        target = "" if self.at_most is None else f"<= {self.at_most:g}"
        target = f">= {self.at_least:g}" if self.at_least else target
        figures = f"{self.ours:9.4g} {self.peer:9.4g} {self.unit:<4} {self.ratio:7.2f}x {target:<7}"
        return f"{self.measure:<64} {figures} {'' if self.met else 'MISSED'}"


class Cost(NamedTuple):
    """`megabytes` is the peak resident memory of the process."""

    seconds: float
    megabytes: float
    output: str = ""


Job = Callable[[], Cost]
Command = Sequence[str | Path]


def in_turn(*jobs: Job, repeats: int = 5) -> list[Cost]:
    """Runs the jobs in turn, so that a busy moment slows all of them, and returns each one's medians."""
    costs: list[list[Cost]] = [[] for _ in jobs]
    turns = list(zip(jobs, costs, strict=True))
    for _ in range(repeats):
        for job, own in turns:
            own.append(job())
        # A process finds memory as the one before left it, so no job may always follow the same one.
        turns.reverse()
    return [
        Cost(median(cost.seconds for cost in own), median(cost.megabytes for cost in own)) for own in costs
    ]


def command(*words: str | Path) -> Job:
    """Times a whole process."""
    return partial(command_cost, words)


def first_call(setup: str, call: str, *arguments: str | Path) -> Job:
    """Times the expression `call` in a fresh Python process, after `setup`. Both can read `sys.argv`."""
    script = _FIRST_CALL.format(setup=setup, call=call)

    def run() -> Cost:
        cost = command_cost([sys.executable, "-c", script, *arguments], keep_output=True)
        return Cost(float(cost.output.split()[-1]), cost.megabytes)

    return run


def arm_decoder(capture: Path) -> Job:
    """Times Arm's decoder by its own clock, which leaves out its start and its clean-up."""

    def run() -> Cost:
        cost = command_cost([PEERS / "arm-decode", capture], keep_output=True)
        return Cost(json.loads(cost.output)["seconds"], cost.megabytes)

    return run


def command_time(words: Command, repeats: int = 5) -> float:
    """Returns the median time of a command that has no peer."""
    return in_turn(command(*words), repeats=repeats)[0].seconds


def command_cost(words: Command, keep_output: bool = False) -> Cost:
    """The memory comes from GNU time, because a direct child would inherit this process's peak."""
    stdout = subprocess.PIPE if keep_output else subprocess.DEVNULL
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *words], stdout=stdout, stderr=subprocess.PIPE, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"{words} failed: {done.stderr}")
    return Cost(seconds, int(done.stderr.split()[-1]) * 1024 / 1e6, done.stdout)


def stretched(scratch: Path, capture: str, megabytes: float) -> Path:
    """Returns a real capture, such as `20.08-vww`, made longer by repeating its last inference."""
    path = scratch / f"{capture}-{megabytes:g}MB.pipe"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        tool = [
            sys.executable,
            ROOT / "tools/stretch.py",
            CAPTURES / f"{capture}.pipe",
            unfinished,
            str(megabytes),
        ]
        subprocess.run(tool, check=True, stdout=subprocess.DEVNULL)
        unfinished.rename(path)
    return path


def farm(scratch: Path, files: int) -> Path:
    """Returns a folder of links to the real captures, tagged as if they came from five devices."""
    captures, top = sorted(CAPTURES.glob("2[03].08-*.pipe")), scratch / f"farm-{files}"
    for index in range(files):
        link = top / f"device={index % 5}/{index}.pipe"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(captures[index % len(captures)])
    return top
