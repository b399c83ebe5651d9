"""Open a trace in the browser, or write it as one HTML file.

With two files, the table and the graph show what changed from the first to the second.

examples:
  layerscope view run.pipe
  layerscope view run.pipe -o report.html       one file that needs no server or network
  layerscope view before.pipe after.pipe
  layerscope view --together run.pipe run.json  several files as one trace
  layerscope view run.pipe --no-browser --port 8000
"""

import argparse
import os
import sys
import threading
from contextlib import suppress

from layerscope.cli import inputs
from layerscope.errors import LayerscopeError
from layerscope.text import printable


def port(text: str) -> int:
    if not 0 <= int(text) < 1 << 16:
        raise ValueError(text)
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a capture or a log; - is standard input")
    parser.add_argument(
        "-o", "--output", metavar="HTML", help="write one self-contained file, and serve nothing"
    )
    inputs.add_force(parser)
    parser.add_argument("--together", action="store_true", help="show the files as one trace, not as a diff")
    inputs.add_warmup(parser)
    parser.add_argument("--port", type=port, default=0, help="listen on this port (default: a free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    inputs.add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from layerscope.files import protect_foreign_file, protect_inputs, whole_file
    from layerscope.reporters.viewer.page import is_our_page
    from layerscope.reporters.viewer.subject import ViewerSubject

    if len(args.files) > 2 and not args.together:
        raise LayerscopeError("view compares two files at most: add --together to see more as one trace")
    if args.output:
        protect_inputs(args.output, args.files)
        if not args.force:
            protect_foreign_file(args.output, is_our_page)
    groups = [args.files] if args.together else [[file] for file in args.files]
    subject = ViewerSubject.of([inputs.load(group, args) for group in groups], args.warmup)
    if args.output:
        from layerscope.reporters.viewer.single_file import single_file

        page = single_file(subject).encode()
        with whole_file(args.output) as file:
            file.write(page)
        print(f"Wrote {printable(args.output)} ({len(page) / 1e6:.1f} MB)", file=sys.stderr)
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


def _has_screen() -> bool:
    """Without one, Python would start a text browser, which cannot show the page."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
