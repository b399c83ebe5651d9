"""Did my change make it worse? Compares two runs, or two sets of runs, layer by layer.

BEFORE and AFTER are each a profile, or a folder with the files of several runs. Give a gate five runs on
each side. It judges the median, the mean and the tail of each network's inferences.

exit status:
  0  the measured change is under the limit
  1  the gate failed
  2  the change is over the limit but not proven, nothing can be judged, or an error happened

examples:
  layerscope diff before.pipe after.pipe
  layerscope diff main/ branch/ --fail-above 5% --fail-on-fallback --markdown
  layerscope diff --before old-*.pipe --after new-*.pipe --json
  layerscope diff main/ branch/ --budget p99=30ms --strict
  layerscope diff float.json int8.json --by operator
"""

import argparse
import os
import sys
from itertools import islice

from layerscope.cli import gating, inputs
from layerscope.errors import InputError


def _percentage(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = -1
    # A bare 0.05 could mean 5% as well as 0.05%.
    if not (0 if text.endswith("%") else 1) <= percent < float("inf"):
        raise argparse.ArgumentTypeError(f"expected a percentage such as 5%, not {text!r}")
    return percent / 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [options] BEFORE AFTER [MODEL]\n       %(prog)s [options] --before FILE... --after FILE..."
    )
    parser.add_argument(
        "sides",
        nargs="*",
        metavar="BEFORE AFTER",
        help="a file or a folder each, then the model that both ran",
    )
    for side in ("before", "after"):
        parser.add_argument(
            f"--{side}", nargs="+", action="extend", metavar="FILE", help=f"the runs from {side} the change"
        )
    parser.add_argument(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="exit 1 if the median, the mean or the tail got this much slower",
    )
    parser.add_argument("--fail-on-fallback", action="store_true", help="exit 1 if a layer newly falls back")
    gating.add_arguments(parser)
    parser.add_argument("--by", choices=("operator", "block"), help="sum the layers by operator or by block")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON, with every layer")
    form.add_argument("--markdown", action="store_true", help="print Markdown for a pull request")
    parser.add_argument("--all", action="store_true", help="list every layer, in the order in which they run")
    inputs.add_warmup(parser)
    inputs.add_cycles(parser)
    parser.add_argument(
        "--however-unlike",
        action="store_true",
        help="pair networks even if their names or their layers differ",
    )


def _sides(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """A model file that follows BEFORE and AFTER belongs to both."""
    from layerscope.trace.folders import MODEL_FORMATS, format_of

    words = iter(args.sides)
    before, after = args.before or [*islice(words, 1)], args.after or [*islice(words, 1)]
    models = list(words)
    for model in models:
        os.stat(model)  # says so if it is missing
    if not before or not after or any(format_of(model) not in MODEL_FORMATS for model in models):
        raise InputError(
            "diff takes BEFORE, AFTER and, if you like, a model file. "
            "For several files on a side, use --before FILE... --after FILE..."
        )
    return [*before, *models], [*after, *models]


def run(args: argparse.Namespace) -> int:
    inputs.import_numpy()
    before, after = _sides(args)
    is_gated = args.fail_above is not None or args.fail_on_fallback or args.budget
    if args.strict and not is_gated:
        raise InputError("--strict needs a gate: add --fail-above, --budget or --fail-on-fallback")

    from layerscope.analysis.diff import compare, gate

    comparison = compare(
        before,
        after,
        warmup=args.warmup,
        however_unlike=args.however_unlike,
        by=args.by,
        cycles_per_second=args.cycles,
    )
    decision = None
    if is_gated:
        decision = gate(
            comparison, args.fail_above, args.fail_on_fallback, budget=args.budget, strict=args.strict
        )
    if args.json:
        from layerscope.reporters.diff_json import diff_json
        from layerscope.reporters.json_text import json_text

        print(json_text(diff_json(comparison, decision), indent=2))
    elif args.markdown:
        from layerscope.reporters.diff_markdown import diff_markdown

        sys.stdout.write(diff_markdown(comparison, decision, args.all))
    else:
        from layerscope.reporters.diff_text import print_diff

        print_diff(comparison, decision, args.all)
    return gating.exit_status(decision)
