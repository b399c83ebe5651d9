"""The options and the printing that `report` and `demo` share."""

import argparse
from typing import TYPE_CHECKING

from layerscope.cli import inputs

if TYPE_CHECKING:
    from layerscope.trace.model import Trace

SORTS = ("cost", "p90", "order", "name", "backend", "operator")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_warmup(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print every number as JSON")
    add("-a", "--all", action="store_true", help="fold nothing: show every layer, network and finding")
    add("--top", type=inputs.count, metavar="N", help="show N layers of each network")
    add("--sort", choices=SORTS, default="cost", help="the order of the layers (default: cost)")
    add(
        "--filter",
        default="",
        metavar="TEXT",
        help="show layers with TEXT in their name, operator or backend",
    )


def show(trace: "Trace", args: argparse.Namespace) -> None:
    from layerscope.analysis.summary import summarise

    summary = summarise(trace, args.warmup)
    if args.json:
        import json

        from layerscope.reporters.report_json import report_json

        print(json.dumps(report_json(summary)))
    else:
        from layerscope.reporters.layer_table import Selection
        from layerscope.reporters.report_text import print_report

        print_report(summary, Selection(args.all, args.top, args.sort, args.filter))
