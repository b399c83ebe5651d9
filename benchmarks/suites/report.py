"""Decoding and reporting beside Arm's decoder, on stretched captures of several models."""

import compileall
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import layerscope
from benchmarks.harness import (
    CAPTURES,
    LAYERSCOPE,
    Result,
    arm_decode_time,
    best_time,
    command_cost,
    command_time,
    stretched,
)

MODELS = ("20.08-vww", "23.08-resnet", "20.08-resnet")


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    compileall.compile_dir(layerscope.__path__[0], quiet=1)
    numpy = command_time([sys.executable, "-c", "import numpy"], 15)
    for name in ("20.08-resnet", "23.08-vww"):
        path = CAPTURES / f"{name}.pipe"
        measure = f"report, {name}, {path.stat().st_size // 1000} KB, beside import numpy"
        yield Result(measure, command_time([LAYERSCOPE, "report", path], 15), numpy, at_most=5)

    for model in MODELS:
        for megabytes in (100,) if quick else (100, 1000):
            path = stretched(scratch, model, megabytes)
            arm, name = arm_decode_time(path), f"{model}, {megabytes} MB"
            ours = best_time(partial(layerscope.read_records, path))
            yield Result(f"read_records, {name}, beside Arm's decoder", ours, arm, at_least=5)
            if megabytes == 1000:
                report = [LAYERSCOPE, "report", path]
                yield Result(f"report, {name}, beside Arm's decoder", command_time(report), arm, at_least=2)
                peak = command_cost(report).megabytes
                yield Result(
                    f"report, {name}, peak memory beside the file", peak, megabytes, "MB", at_most=0.4
                )
