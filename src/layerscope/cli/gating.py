"""The options and the exit status of the commands that can gate a build."""

import argparse
from typing import TYPE_CHECKING

from layerscope.cli.messages import say
from layerscope.errors import InputError

if TYPE_CHECKING:
    from layerscope.analysis.diff import Decision
    from layerscope.trace.model import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="TIME",
        help="exit 1 if the median inference takes longer, as in 20ms. Another statistic goes in front, "
        "as in p99=30ms, mean=20ms or max=50ms; repeatable",
    )
    parser.add_argument("--strict", action="store_true", help="exit 2 unless the pass is proven")


def check_options(args: argparse.Namespace) -> None:
    """Finds a mistake before the work begins."""
    if args.strict and not args.budget:
        raise InputError("--strict needs a gate: add --budget")
    if args.budget:
        from layerscope.analysis.diff.budget import parse_budgets

        parse_budgets(args.budget)


def budget_decision(trace: "Trace", args: argparse.Namespace) -> "Decision | None":
    if not args.budget:
        return None
    from layerscope.analysis.diff import check_budget

    return check_budget(trace, args.budget, warmup=args.warmup, group=args.group, strict=args.strict)


def exit_status(decision: "Decision | None") -> int:
    """The output may be going to a file, so a gate that cannot judge also says why on standard error."""
    if decision is None:
        return 0
    if decision.exit_status == 2:
        say(f"the gate cannot judge: {decision.reasons[0]}")
    return decision.exit_status
