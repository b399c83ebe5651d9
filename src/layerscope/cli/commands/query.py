"""Run SQL on captures and logs, or on the data set that batch writes.

Captures and logs have the tables spans, named_spans, layers, inferences, networks, connections, kernels,
counters, instants, phases, threads, processes, fallbacks and problems. A data set has files, networks,
layers, findings and problems. "DESCRIBE spans" lists a table's columns. The dialect is DuckDB's.

examples:
  layerscope query run.pipe "SELECT name, sum(cost_ns) AS ns FROM named_spans GROUP BY name ORDER BY ns DESC"
  layerscope query a.pipe b.pipe "SELECT * FROM processes" --json
  layerscope query summary/ "SELECT device, median(median_ns) FROM networks GROUP BY device" --csv
"""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from layerscope.cli import inputs
from layerscope.cli.messages import say
from layerscope.errors import LayerscopeError

if TYPE_CHECKING:
    from layerscope.fleet.dataset import DataSet


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--csv | --json] FILE [FILE ...] SQL"
    inputs_help = "captures, logs or data sets (- is standard input), then the SQL"
    parser.add_argument("words", nargs="*", metavar="FILE... SQL", help=inputs_help)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", action="store_true", help="print CSV instead of a table")
    form.add_argument("--json", action="store_true", help="print an array with an object for each row")
    inputs.add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from layerscope.reporters.export.tables import write_csv
    from layerscope.sql import query, write_json, write_text

    *files, sql = args.words or [""]
    if not files or os.path.exists(sql):
        raise LayerscopeError(
            'give the files, then the SQL: layerscope query run.pipe "SELECT * FROM layers"'
        )
    if any(map(os.path.isdir, files)):
        rows = query([_data_set(folder) for folder in files], sql)
    else:
        trace = inputs.load(files, args)
        inputs.show_problems(trace)
        rows = query(trace, sql)
    write = write_csv if args.csv else write_json if args.json else write_text
    write(rows, sys.stdout.buffer)
    return 0


def _data_set(folder: str) -> "DataSet":
    from layerscope.fleet.dataset import DataSet
    from layerscope.fleet.overview import caveats

    data_set = DataSet(folder)
    for caveat in caveats(data_set):
        say(f"{folder}: {caveat}")
    return data_set
