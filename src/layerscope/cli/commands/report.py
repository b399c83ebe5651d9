"""Show where the time goes, layer by layer.

It reads captures of the pipe, Arm NN's event logs and ONNX Runtime's profiles.

examples:
  layerscope report run.pipe
  layerscope report run.pipe --all --sort order    every layer, as it runs
  layerscope report run.pipe --filter conv
  layerscope report run.pipe run.json              a capture and a log of one run, joined
  ExecuteNetwork -e ... | layerscope report -
"""

import argparse

from layerscope.cli import inputs, reporting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a capture or a log; - is standard input")
    reporting.add_arguments(parser)
    inputs.add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    reporting.show(inputs.load(args.files, args), args)
    return 0
