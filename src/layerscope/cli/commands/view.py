"""Open a trace in the browser, or write it as one HTML file.

With two runs, the table and the graph show what changed from the first to the second.

examples:
  layerscope view run.pipe
  layerscope view run.pipe -o report.html       one file that needs no server or network
  layerscope view run.pipe model.tflite         with each layer's sizes, from the model
  layerscope view before.pipe after.pipe
  layerscope view --together run*.pipe          several runs as one trace
  layerscope view run.pipe --no-browser --port 8000
"""

import argparse
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from layerscope.cli import inputs, reporting
from layerscope.errors import LayerscopeError
from layerscope.text import byte_size, printable

if TYPE_CHECKING:
    from layerscope.trace.model import Trace


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a profile or a model; - is standard input")
    parser.add_argument(
        "-o", "--output", metavar="HTML", help="write one self-contained file, and serve nothing"
    )
    inputs.add_force(parser)
    parser.add_argument("--together", action="store_true", help="show the files as one trace, not as a diff")
    inputs.add_warmup(parser)
    port = partial(inputs.count, most=65535)
    parser.add_argument("--port", type=port, default=0, help="listen on this port (default: a free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    inputs.add_read_options(parser)
    reporting.add_limit_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from layerscope.files import protect_foreign_file, protect_inputs, whole_file
    from layerscope.reporters.viewer.page import is_our_page
    from layerscope.reporters.viewer.subject import ViewerSubject

    if args.output:
        protect_inputs(args.output, args.files)
        if not args.force:
            protect_foreign_file(args.output, is_our_page)
    limits = reporting.given_limits(args)
    subject = ViewerSubject(_sides(args), args.warmup, limits, args.files)
    if args.output:
        from layerscope.reporters.viewer.single_file import single_file

        page = single_file(subject).encode()
        with whole_file(args.output) as file:
            file.write(page)
        print(f"Wrote {printable(args.output)} ({byte_size(len(page))})", file=sys.stderr)
        return 0

    from layerscope.reporters.viewer.server import ViewerServer

    with ViewerServer(subject, args.port) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        print("The viewer is at that address until you press Ctrl-C.", file=sys.stderr)
        if not args.no_browser and _has_screen():
            import webbrowser

            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[server.one_time_url()], daemon=True).start()
        server.serve_forever()
    return 0


def _sides(args: argparse.Namespace) -> "list[Trace]":
    """Returns one trace, or two to compare. A run's log and its model belong to that run."""
    from layerscope.trace.folders import group_files, load_runs
    from layerscope.trace.load import join

    if args.together or len(args.files) == 1:
        return [inputs.load(args.files, args)]
    groups = group_files(args.files)
    if len(groups) == 1 and len(groups[0]) > 1:
        trace = inputs.load(args.files, args)
        if len({process.source for process in trace.processes}) == 1:
            return [trace]
    if len(args.files) == 2:
        return join([inputs.load([file], args) for file in args.files])
    if len(groups) == 2:
        return list(load_runs(args.files, args.cycles))
    raise LayerscopeError("view compares two runs at most: add --together to see more as one trace")


def _has_screen() -> bool:
    """Without one, Python would start a text browser, which cannot show the page."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
