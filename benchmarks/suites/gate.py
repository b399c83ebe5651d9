"""How often `diff` is wrong about real repeated runs of Arm NN. `ours` counts errors, and `peer` comparisons.

Set LAYERSCOPE_MODELS to a folder of .tflite files to run those in place of a network built in code.
Set LAYERSCOPE_RUNS to a folder to keep the recordings there, and to use those that it already holds.
"""

import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import LAYERSCOPE, PEERS, Result
from benchmarks.suites.collector import ISOLATED
from layerscope.analysis.diff import Verdict, compare, gate
from layerscope.trace.load import load
from layerscope.trace.model import Trace

INFERENCES = 20
MAJOR_SHARE = 0.05
LIMIT = 0.05

Runs = list[Trace]


def with_extra(trace: Trace, extra: pl.Expr) -> Trace:
    """Makes each span longer by `extra`, and its inference with it."""
    spans = trace.spans.with_columns(extra=extra.cast(pl.Int64).fill_null(0))
    extras = spans.group_by("inference").agg(pl.sum("extra"))
    inferences = trace.inferences.join(extras, on="inference", how="left", maintain_order="left")
    inferences = inferences.with_columns(pl.col("duration_ns") + pl.col("extra").fill_null(0))
    spans = spans.with_columns(pl.col("duration_ns", "cost_ns") + pl.col("extra"))
    return dataclasses.replace(trace, spans=spans.drop("extra"), inferences=inferences.drop("extra"))


def slowed(trace: Trace, factor: float, layer: int | None = None, share: float = 1, seed: int = 0) -> Trace:
    """Makes one layer, or all, take longer in a random share of the inferences."""
    count = trace.inferences.height
    chosen = np.random.default_rng(seed).permutation(count)[: round(share * count)].tolist()
    is_chosen = pl.col("inference").is_in(chosen) & (layer is None or pl.col("layer") == layer)
    return with_extra(trace, pl.col("cost_ns") * (factor - 1) * is_chosen)


def stalled_in_turn(trace: Trace) -> Trace:
    """Makes every inference twice as slow, each time in another layer."""
    position, count = pl.int_range(pl.len()).over("inference"), pl.len().over("inference")
    return with_extra(trace, pl.sum("cost_ns").over("inference") * (position == pl.col("inference") % count))


def shortened(trace: Trace, inferences: int) -> Trace:
    is_kept = pl.col("inference") < inferences
    return dataclasses.replace(
        trace, spans=trace.spans.filter(is_kept), inferences=trace.inferences.filter(is_kept)
    )


def _each_slowed(runs: Runs, factor: float, share: float = 1) -> Runs:
    return [slowed(run, factor, share=share, seed=seed) for seed, run in enumerate(runs)]


# Each takes the runs from after a change, and returns them with a regression planted.
REGRESSIONS: dict[str, Callable[[Runs], Runs]] = {
    "40% of inferences 10x": lambda runs: _each_slowed(runs, 10, 0.4),
    "all 2x, in another layer each": lambda runs: list(map(stalled_in_turn, runs)),
    "85% of inferences 3x": lambda runs: _each_slowed(runs, 3, 0.85),
    "one run of 4 inferences 10x": lambda runs: [slowed(shortened(runs[0], 4), 10)],
}


def major_layers(trace: Trace) -> list[int]:
    times = trace.spans.group_by("layer").agg(pl.col("cost_ns").min())
    return sorted(times.filter(pl.col("cost_ns") >= MAJOR_SHARE * pl.col("cost_ns").sum())["layer"])


def recorded(command: Sequence[str | Path], count: int, folder: Path, busy_loops: int) -> Runs:
    """Each run is a process of its own, and none is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    captures = [folder / f"{number:03}.pipe" for number in range(count)]
    missing = [capture for capture in captures if not capture.exists()]
    with ExitStack() as stack:
        for _ in range(busy_loops if missing else 0):
            stack.callback(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"])).kill
            )
        for capture in missing:
            record = [*ISOLATED, LAYERSCOPE, "record", "--no-report", "-o", capture, "--"]
            subprocess.run([*record, *command, "--runs", str(INFERENCES)], capture_output=True, check=True)
    return [load(capture) for capture in captures]


def neighbours(runs: Runs, files: int) -> Iterator[tuple[Runs, Runs]]:
    """Each stretch of runs against the stretch that follows it, and the other way round."""
    for start in range(len(runs) - 2 * files + 1):
        first, second = runs[start : start + files], runs[start + files : start + 2 * files]
        yield from ((first, second), (second, first))


def status(before: Runs, after: Runs) -> int:
    return gate(compare(before, after), LIMIT).exit_status


def is_pinned(before: Runs, after: Runs, turn: int) -> bool:
    """The planted layer must be the only slower one. The major layers take turns."""
    layers = major_layers(after[0])
    layer = layers[turn % len(layers)]
    (network,) = compare(before, [slowed(run, 1.2, layer) for run in after]).networks
    return [each.after_layer for each in network.layers if each.verdict == Verdict.SLOWER] == [layer]


def errors(series: list[Runs], is_quiet: bool) -> Iterator[Result]:
    for files in (1, 5):
        pairs = [pair for runs in series for pair in neighbours(runs, files)]

        def result(measure: str, count: int, at_most: float | None = None) -> Result:
            case = f"{'quiet' if is_quiet else 'busy'}, {files} a side"  # noqa: B023
            return Result(f"{case}: {measure}", count, len(pairs), "", at_most=at_most)  # noqa: B023

        unchanged = [status(*pair) for pair in pairs]
        yield result("unchanged exits 1", unchanged.count(1), 0.01 if is_quiet else 0.03)
        yield result(
            "unchanged exits 1 or 2", np.count_nonzero(unchanged), 0.05 if is_quiet and files > 1 else None
        )
        for name, plant in REGRESSIONS.items():
            planted = [status(before, plant(after)) for before, after in pairs]
            yield result(f"{name} exits 0", planted.count(0), 0)
        planted = [status(before, _each_slowed(after, 1.1)) for before, after in pairs]
        yield result("all 10% slower exits 0", planted.count(0))
        yield result("all 10% slower exits 2", planted.count(2))
        missed = sum(not is_pinned(*pair, turn // 2) for turn, pair in enumerate(pairs))
        yield result("20% not pinned on its layer alone", missed)


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    count = 12 if quick else 30
    commands: dict[str, list[str | Path]] = {
        # A hard case beside busy loops: its largest layer is longer than a time slice.
        f"dense-{release}": [PEERS / f"live-{release}", "--width", "512"]
        for release in ("20.08", "23.08")
    }
    if models := os.environ.get("LAYERSCOPE_MODELS"):
        commands = {
            model.stem: [PEERS / "armnn-23.08", model] for model in sorted(Path(models).glob("*.tflite"))
        }
    folder = Path(os.environ.get("LAYERSCOPE_RUNS", scratch / "gate"))
    for state, busy_loops in (("quiet", 0), ("busy", len(os.sched_getaffinity(0)))):
        series = [recorded(each, count, folder / state / name, busy_loops) for name, each in commands.items()]
        yield from errors(series, is_quiet=not busy_loops)
