"""How often `diff` is wrong about real repeated runs of Arm NN. `ours` counts errors, and `peer` comparisons.

Set LAYERSCOPE_MODELS to a folder of .tflite files to run those in place of a network built in code.
"""

import dataclasses
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from benchmarks.harness import LAYERSCOPE, PEERS, Result
from benchmarks.suites.collector import ISOLATED
from layerscope.analysis.diff import Outcome, Verdict, compare, gate
from layerscope.trace.load import load
from layerscope.trace.model import Trace

INFERENCES = 20
MAJOR_SHARE = 0.05


def slowed(trace: Trace, factor: float, layer: int | None = None) -> Trace:
    """Makes one layer, or all, take longer in every inference, and the inferences with it."""
    is_chosen = pl.lit(True) if layer is None else pl.col("layer") == layer
    extra = (pl.col("cost_ns") * (factor - 1) * is_chosen).cast(pl.Int64)
    extras = trace.spans.group_by("inference").agg(extra=extra.sum())
    inferences = trace.inferences.join(extras, on="inference", how="left", maintain_order="left")
    return dataclasses.replace(
        trace,
        spans=trace.spans.with_columns(pl.col("duration_ns", "cost_ns") + extra),
        inferences=inferences.with_columns(pl.col("duration_ns") + pl.col("extra").fill_null(0)).drop(
            "extra"
        ),
    )


def major_layers(trace: Trace) -> list[int]:
    times = trace.spans.group_by("layer").agg(pl.col("cost_ns").min())
    return sorted(times.filter(pl.col("cost_ns") >= MAJOR_SHARE * pl.col("cost_ns").sum())["layer"])


def recorded(command: Sequence[str | Path], count: int) -> list[Trace]:
    """Each run is a process of its own. None is dropped, unless Arm NN itself aborted."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            capture = Path(folder, f"{number}.pipe")
            run = [
                *ISOLATED,
                LAYERSCOPE,
                "record",
                "--no-report",
                "-o",
                capture,
                "--",
                *command,
                "--runs",
                str(INFERENCES),
            ]
            if subprocess.run(run, capture_output=True).returncode == 0:
                runs.append(load(capture))
    return runs


def neighbours(runs: list[Trace], files: int) -> Iterator[tuple[list[Trace], list[Trace]]]:
    """Each stretch of runs against the stretch that follows it, and the other way round."""
    for start in range(len(runs) - 2 * files + 1):
        first, second = runs[start : start + files], runs[start + files : start + 2 * files]
        yield from ((first, second), (second, first))


def fails(before: list[Trace], after: list[Trace]) -> bool:
    return gate(compare(before, after), 0.05).outcome == Outcome.FAIL


def is_pinned(before: list[Trace], after: list[Trace], turn: int) -> bool:
    """The planted layer must be the only slower one. The major layers take turns."""
    layers = major_layers(after[0])
    layer = layers[turn % len(layers)]
    (network,) = compare(before, [slowed(run, 1.2, layer) for run in after]).networks
    return [each.after_layer for each in network.layers if each.verdict == Verdict.SLOWER] == [layer]


def errors(name: str, series: list[list[Trace]], has_targets: bool = True) -> Iterator[Result]:
    at_most = 0.05 if has_targets else None
    for files, false_alarms in ((1, at_most), (5, 0.02)):
        pairs = [pair for runs in series for pair in neighbours(runs, files)]
        case = f"{name}, {files} a side"
        count = sum(fails(before, after) for before, after in pairs)
        yield Result(f"{case}: false alarms of the 5% gate", count, len(pairs), "", at_most=false_alarms)
        count = sum(not is_pinned(before, after, turn // 2) for turn, (before, after) in enumerate(pairs))
        yield Result(f"{case}: 20% not pinned on its layer alone", count, len(pairs), "", at_most=at_most)
        count = sum(not fails(before, [slowed(run, 1.1) for run in after]) for before, after in pairs)
        yield Result(f"{case}: 10% let through by the 5% gate", count, len(pairs), "")


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    count = 23 if quick else 30
    if folder := os.environ.get("LAYERSCOPE_MODELS"):
        models = sorted(Path(folder).glob("*.tflite"))
        yield from errors("models", [recorded([PEERS / "armnn-23.08", model], count) for model in models])
    else:
        # A hard case, whose figures follow the machine's load: its largest layer outlasts a time slice.
        commands = [[PEERS / f"live-{release}", "--width", "512"] for release in ("20.08", "23.08")]
        yield from errors("dense network", [recorded(each, count) for each in commands], has_targets=False)
