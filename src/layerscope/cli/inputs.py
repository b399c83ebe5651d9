"""What the commands that read profiles share."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from layerscope.cli.messages import say

if TYPE_CHECKING:
    from layerscope.trace.model import Trace

# OpenBLAS's unused threads would spin, and virtual machines supply huge pages slowly.
_NUMPY_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "NUMPY_MADVISE_HUGEPAGE": "0"}
_BYTES_WORTH_PROGRESS = 50_000_000


def count(text: str, least: int = 0, most: int | None = None) -> int:
    if not text.isdecimal() or int(text) < least or (most is not None and int(text) > most):
        allowed = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {allowed}")
    return int(text)


def add_warmup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warmup",
        type=count,
        metavar="N",
        help="inferences to keep out of the statistics (default: 1, where there are more)",
    )


def clock_rate(text: str) -> float:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?) ?([kMG]?)Hz", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a clock rate such as 400MHz, not {text!r}")
    return float(match[1]) * {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}[match[2]]


def input_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})*", shape):
        raise argparse.ArgumentTypeError(f"expected a name and a shape such as input_ids=1x128, not {text!r}")
    return name, [int(length) for length in shape.split("x")]


def add_cycles(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cycles",
        type=clock_rate,
        metavar="RATE",
        help="an ETDump's times are cycles of a clock at RATE, such as 400MHz",
    )


def add_read_options(parser: argparse.ArgumentParser) -> None:
    add_cycles(parser)
    parser.add_argument(
        "--shape",
        type=input_shape,
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="the shape of an input that an ONNX model leaves open",
    )


def load(
    paths: Sequence[str], args: argparse.Namespace | None = None, keep_all_samples: bool = True
) -> "Trace":
    """Loads the files as one trace, and shows the progress of large ones on a terminal.

    `args` is for a command that has `add_read_options`.
    """
    import_numpy()
    from layerscope.trace.load import load as load_trace

    load = partial(load_trace, keep_all_samples=keep_all_samples)
    if args:
        load = partial(load, cycles_per_second=args.cycles, input_shapes=dict(args.shape))
    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    if size < _BYTES_WORTH_PROGRESS or not sys.stderr.isatty():
        return load(*paths)
    from rich.progress import Progress

    from layerscope.reporters.terminal import console

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Reading", total=size)
        return load(*paths, progress=lambda step: progress.advance(task, step))


def import_numpy() -> None:
    """Sets NumPy up for a short command. Programs that the command starts do not inherit the settings."""
    added = {name: value for name, value in _NUMPY_SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    import_module("numpy")
    for name in added:
        del os.environ[name]


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace the output, whatever it holds")


def show_problems(trace: "Trace") -> None:
    """For commands whose output has no place for them."""
    from layerscope.reporters.report_wording import describe_problem

    for problem in trace.problems:
        say(describe_problem(trace, problem))
