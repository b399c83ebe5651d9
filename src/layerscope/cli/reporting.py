"""The options and the printing that the commands with a report share."""

import argparse
import math
from typing import TYPE_CHECKING

from layerscope.cli import inputs
from layerscope.errors import InputError

if TYPE_CHECKING:
    from layerscope.analysis.diff import Decision
    from layerscope.analysis.rating import GivenLimits
    from layerscope.analysis.summary import Summary
    from layerscope.trace.model import Trace

SORTS = ("cost", "gain", "size", "p90", "order", "name", "backend", "operator")
THIS_MACHINE = "here"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-a", "--all", action="store_true", help="fold nothing: show every layer, network and finding")
    add("--top", type=inputs.count, metavar="N", help="show N layers of each network")
    add("--sort", choices=SORTS, help="the order of the layers (default: cost, or gain if limits are known)")
    add("--filter", default="", metavar="TEXT", help="show layers with TEXT in name, operator or backend")
    add("--by", choices=("operator", "block"), help="sum the layers by operator, or by block of the model")
    add("--sizes", action="store_true", help="show each layer's shape, data type, MACs and bytes")
    add_summary_arguments(parser)


def add_summary_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that change the figures, and not only how they are shown."""
    inputs.add_warmup(parser)
    parser.add_argument("--group", metavar="NAME", help="count only one group of inferences, such as decode")
    parser.add_argument("--json", action="store_true", help="print every number as JSON")
    add_limit_arguments(parser)


def add_limit_arguments(parser: argparse.ArgumentParser) -> None:
    about = "By default, those that layerscope calibrate stored for the machine that the profile names."
    add = parser.add_argument_group("the device's limits", about).add_argument
    add(
        "--limits",
        metavar="FILE",
        help=f"a file of layerscope calibrate, or '{THIS_MACHINE}' for this machine's",
    )
    add("--peak-gmacs", type=_billions, metavar="N", help="the device does N billion MACs a second")
    add("--peak-bandwidth", type=_billions, metavar="N", help="its memory moves N gigabytes a second")


def _billions(text: str) -> float:
    try:
        value = float(text) * 1e9
    except ValueError:
        value = math.nan
    if not 1 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return value


def given_limits(args: argparse.Namespace) -> "GivenLimits":
    from layerscope.analysis.limits import read_limits, stored_limits
    from layerscope.analysis.rating import GivenLimits

    measured = None
    if args.limits == THIS_MACHINE:
        from layerscope.machine import this_machine

        if (measured := stored_limits(this_machine())) is None:
            raise InputError("this machine's limits have not been measured. Run layerscope calibrate first.")
    elif args.limits:
        measured = read_limits(args.limits)
    return GivenLimits(measured, args.peak_gmacs, args.peak_bandwidth)


def summary_of(trace: "Trace", args: argparse.Namespace) -> "Summary":
    from layerscope.analysis.summary import summarise

    return summarise(trace, args.warmup, group=args.group, limits=given_limits(args))


def show(trace: "Trace", args: argparse.Namespace, decision: "Decision | None" = None) -> "Summary":
    summary = summary_of(trace, args)
    if args.json:
        import json

        from layerscope.reporters.report_json import report_json

        report = report_json(summary)
        if decision:
            from layerscope.reporters.diff_json import decision_json

            report["gate"] = decision_json(decision)
        print(json.dumps(report))
    else:
        from layerscope.reporters.layer_table import Selection
        from layerscope.reporters.report_text import print_report

        print_report(summary, Selection(args.all, args.top, args.sort, args.filter, args.by, args.sizes))
        if decision:
            from layerscope.reporters.diff_text import print_decision

            print_decision(decision)
    return summary
