"""Decoding and reporting beside Arm's decoder, on stretched captures of several models."""

import compileall
import sys
from collections.abc import Iterator
from pathlib import Path

import layerscope
from benchmarks.harness import (
    CAPTURES,
    LAYERSCOPE,
    Result,
    arm_decoder,
    command,
    first_call,
    in_turn,
    stretched,
)
from benchmarks.shapes import shaped

MODELS = ("20.08-vww", "23.08-resnet", "20.08-resnet")


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    compileall.compile_dir(layerscope.__path__[0], quiet=1)
    for name in ("20.08-resnet", "23.08-vww"):
        path = CAPTURES / f"{name}.pipe"
        measure = f"report, {name}, {path.stat().st_size // 1000} KB, beside import numpy"
        ours, numpy = in_turn(
            command(LAYERSCOPE, "report", path), command(sys.executable, "-c", "import numpy"), repeats=15
        )
        yield Result(measure, ours.seconds, numpy.seconds, at_most=5)

    for model in MODELS:
        for megabytes in (100,) if quick else (100, 1000):
            yield from _beside_arm(stretched(scratch, model, megabytes), f"{model}, {megabytes} MB")
    if not quick:
        (cost,) = in_turn(command(LAYERSCOPE, "report", shaped(scratch, "counters-only", 1000)), repeats=1)
        yield Result(
            "report, counters only, peak memory beside the file", cost.megabytes, 1000, "MB", at_most=0.5
        )


def _beside_arm(path: Path, name: str) -> Iterator[Result]:
    # Arm's clock leaves out the loading of its libraries, and so does ours.
    libraries = "import llvmlite.binding; from layerscope import read_records"
    report_job = command(LAYERSCOPE, "report", path)
    report_job()  # the first one after an installation compiles the kernels
    records, report, arm = in_turn(
        first_call(libraries, "read_records(sys.argv[1])", path), report_job, arm_decoder(path)
    )
    yield Result(
        f"first read_records, {name}, beside Arm's decoder", records.seconds, arm.seconds, at_least=7
    )
    if (megabytes := path.stat().st_size / 1e6) > 500:
        yield Result(f"report, {name}, beside Arm's decoder", report.seconds, arm.seconds, at_least=4)
        yield Result(
            f"report, {name}, peak memory beside the file", report.megabytes, megabytes, "MB", at_most=0.4
        )
