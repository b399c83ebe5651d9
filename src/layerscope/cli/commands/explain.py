"""Say why one layer is slow, and what to try.

It shows the layer's shapes, kernels, times and neighbours, and what bounds it. LAYER is a name, a part of
one, or a number such as '#62'. The default is the costliest layer.

examples:
  layerscope explain run.pipe
  layerscope explain run.pipe model.tflite Conv2D:0:4    with the sizes from the model
  layerscope explain profile.json MatMul --limits here   against this machine's limits
"""

import argparse
import json
import os

from layerscope.cli import inputs, reporting
from layerscope.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "layerscope explain [options] FILE [FILE ...] [LAYER]"
    parser.add_argument("files", nargs="+", metavar="FILE", help="a profile or a model; - is standard input")
    parser.add_argument("--layer", help="the layer, if a file has the same name")
    reporting.add_summary_arguments(parser)
    inputs.add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    files, layer = args.files, args.layer
    is_file = files[-1] == "-" or (os.path.exists(files[-1]) and not os.path.isdir(files[-1]))
    if layer is None and len(files) > 1 and not is_file:
        *files, layer = files
    trace = inputs.load(files, args)

    from layerscope.analysis.explanation import Explainer
    from layerscope.analysis.summary import summarise
    from layerscope.reporters.explanation import explanation_json, print_explanation

    summary = summarise(trace, args.warmup, group=args.group, limits=reporting.given_limits(args))
    explainer = Explainer(summary)
    try:
        explanation = explainer.explain(explainer.find(layer))
    except InputError as error:
        if layer == args.layer:
            raise
        raise InputError(f"there is no file named {layer!r}, and {error}") from None
    if args.json:
        print(json.dumps(explanation_json(explanation)))
    else:
        print_explanation(summary, explanation)
    return 0
