"""What the commands that read profiles share."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from layerscope.cli.messages import say

if TYPE_CHECKING:
    from layerscope.trace.model import Trace

_BYTES_WORTH_PROGRESS = 50_000_000


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of 0 or more")
    return int(text)


def add_warmup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warmup",
        type=count,
        metavar="N",
        help="inferences to keep out of the statistics (default: 1, where there are more)",
    )


def load(paths: Sequence[str]) -> "Trace":
    """Loads the files as one trace, and shows the progress of large ones on a terminal."""
    from layerscope.trace.load import load

    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    if size < _BYTES_WORTH_PROGRESS or not sys.stderr.isatty():
        return load(*paths)
    from rich.progress import Progress

    from layerscope.reporters.terminal import console

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Reading", total=size)
        return load(*paths, progress=lambda step: progress.advance(task, step))


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace the output, whatever it holds")


def show_problems(trace: "Trace") -> None:
    """For commands whose output has no place for them."""
    from layerscope.reporters.report_wording import describe_problem

    for problem in trace.problems:
        say(describe_problem(trace, problem))
