"""What `run` and `calibrate` share."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from layerscope.cli import recording
from layerscope.host.signals import on_stop_signals
from layerscope.text import printable


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", metavar="PATH", help="the Python that has the runtime, here or on the board"
    )
    recording.add_ssh_arguments(parser)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], object]]:
    """Draws on a terminal only. While it lasts, a signal to end acts as Ctrl-C does, so that we clean up."""
    with on_stop_signals(lambda number: signal.default_int_handler(number, None)):
        if not sys.stderr.isatty():
            yield lambda what, done: None
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        from layerscope.reporters.terminal import console

        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=4)
        task = bar.add_task("", total=1)

        def show(what: str, done: float) -> None:
            bar.update(task, description=printable(what), completed=done)
            # Only now, since ssh may ask for a password first.
            bar.start()

        try:
            yield show
        finally:
            bar.stop()
