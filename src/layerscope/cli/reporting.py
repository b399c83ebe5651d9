"""The options that the commands with a report share."""

import argparse
import math

from layerscope.analysis.limits import GivenLimits, read_limits, stored_limits
from layerscope.cli import inputs
from layerscope.errors import InputError
from layerscope.reporters.report import ReportOptions
from layerscope.reporters.selection import Selection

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


def given_limits(args: argparse.Namespace) -> GivenLimits:
    measured = None
    if args.limits == THIS_MACHINE:
        from layerscope.machine import this_machine

        if (measured := stored_limits(this_machine())) is None:
            raise InputError("this machine's limits have not been measured. Run layerscope calibrate first.")
    elif args.limits:
        measured = read_limits(args.limits)
    return GivenLimits(measured, args.peak_gmacs, args.peak_bandwidth)


def report_options(args: argparse.Namespace) -> ReportOptions:
    """Also finds a mistake in them, so call it before the work begins."""
    budgets, strict = getattr(args, "budget", []), getattr(args, "strict", False)
    if strict and not budgets:
        raise InputError("--strict needs a gate: add --budget")
    if budgets:
        inputs.import_numpy()
        from layerscope.analysis.diff.budget import parse_budgets

        parse_budgets(budgets)
    selection = Selection(args.all, args.top, args.sort, args.filter, args.by, args.sizes)
    return ReportOptions(args.warmup, args.group, given_limits(args), selection, args.json, budgets, strict)
