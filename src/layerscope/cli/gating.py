"""The options and the exit status of the commands that can gate a build."""

import argparse
from typing import TYPE_CHECKING

from layerscope.cli.messages import say

if TYPE_CHECKING:
    from layerscope.analysis.diff import Decision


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


def exit_status(decision: "Decision | None") -> int:
    """The output may be going to a file, so a gate that cannot judge also says why on standard error."""
    if decision is None:
        return 0
    if decision.exit_status == 2:
        say(f"the gate cannot judge: {decision.reasons[0]}")
    return decision.exit_status
