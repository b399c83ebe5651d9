"""Write a trace for Perfetto, Chrome, a data frame, a spreadsheet or Graphviz.

The extension of OUT picks the format:
  .pftrace  Perfetto's own, with counters and the flows between layers
  .json     Chrome's trace events
  .parquet  one table, exactly
  .csv      one table, safe to open in a spreadsheet
  .dot      the graph of layers, with their times

examples:
  layerscope export run.pipe -o run.pftrace    then open it at ui.perfetto.dev
  layerscope export run.pipe -o spans.parquet
  layerscope export run.pipe --table counters -o counters.csv
  layerscope export run.pipe model.tflite --table report -o layers.csv
  layerscope export run.pipe --format dot -o - | dot -Tsvg > graph.svg
"""

import argparse
import sys

from layerscope.cli import inputs, reporting
from layerscope.cli.messages import say
from layerscope.errors import LayerscopeError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a profile or a model; - is standard input")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="- is standard output")
    parser.add_argument("--format", help="pftrace, json, parquet, csv or dot, whatever the extension")
    parser.add_argument("--table", help="the table for .parquet or .csv, such as report (default: spans)")
    inputs.add_force(parser)
    inputs.add_read_options(parser)
    inputs.add_warmup(parser)
    reporting.add_limit_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from layerscope.analysis.summary import summarise
    from layerscope.files import protect_foreign_file, protect_inputs
    from layerscope.reporters.export import choose_format, export, has_no_timeline, is_our_export, write

    format = choose_format(args.output, args.table, args.format)
    if args.output != "-":
        protect_inputs(args.output, args.files)
        if not args.force:
            protect_foreign_file(args.output, is_our_export)  # before the inputs take time to load
    if args.output == "-" and format in ("pftrace", "parquet") and sys.stdout.isatty():
        raise LayerscopeError(f"{format} is binary: send it to a file or a pipe")
    trace = inputs.load(args.files, args)
    inputs.show_problems(trace)
    if has_no_timeline(trace) and format in ("pftrace", "json"):
        say("the input does not say when anything ran, so the timeline is empty. A .csv holds its layers.")
    needs_report = format == "dot" or args.table == "report" or has_no_timeline(trace)
    source = summarise(trace, args.warmup, limits=reporting.given_limits(args)) if needs_report else trace
    if args.output == "-":
        write(source, sys.stdout.buffer, format, args.table)
    else:
        export(source, args.output, table=args.table, format=format, force=args.force)
    return 0
