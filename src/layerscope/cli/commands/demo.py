"""Show the report of a real capture that ships with layerscope.

It is Arm NN 23.08 running a keyword-spotting network 30 times. You need no Arm NN.

examples:
  layerscope demo
  layerscope demo --save demo.pipe    keep the capture, to try the other commands on
"""

import argparse
import os

import layerscope
from layerscope.cli import inputs, reporting
from layerscope.reporters.report import show_report

NAME = "demo.pipe"


def configure(parser: argparse.ArgumentParser) -> None:
    reporting.add_arguments(parser)
    parser.add_argument("--save", metavar="FILE", help="also write the capture to a new file")


def run(args: argparse.Namespace) -> int:
    inputs.import_numpy()
    from layerscope.trace.load import read
    from layerscope.trace.source import open_bytes

    with open(os.path.join(layerscope.__path__[0], "data", NAME), "rb") as file:
        capture = file.read()
    if args.save:
        with open(args.save, "xb") as file:
            file.write(capture)
    show_report(read(open_bytes(capture, args.save or NAME)), reporting.report_options(args))
    return 0
