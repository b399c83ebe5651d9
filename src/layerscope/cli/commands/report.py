"""Show where the time goes, layer by layer.

It reads captures, the profiles of each supported runtime, and model files.

examples:
  layerscope report run.pipe
  layerscope report run.pipe --all --sort order      every layer, as it runs
  layerscope report run.pipe --filter conv
  layerscope report run.pipe model.tflite --sizes    with each layer's shape, MACs and bytes
  layerscope report profile.json --by block          repeated layers summed
  layerscope report run.pipe run.json                a capture and a log of one run, joined
  layerscope report run.pipe --budget p99=20ms       exit 1 if it takes longer
  ExecuteNetwork -e ... | layerscope report -
"""

import argparse

from layerscope.cli import gating, inputs, reporting
from layerscope.reporters.report import show_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a capture or a log; - is standard input")
    reporting.add_arguments(parser)
    inputs.add_read_options(parser)
    gating.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = reporting.report_options(args)
    # A second file can have counters that the findings need.
    trace = inputs.load(args.files, args, keep_all_samples=len(args.files) > 1)
    return gating.exit_status(show_report(trace, options))
