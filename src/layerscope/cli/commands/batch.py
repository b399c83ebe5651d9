"""Summarise thousands of captures and logs into a Parquet data set, and compare their groups.

Parts of a path such as device=pi4/build=17/ become tags. A rerun reads only the files that are new or
changed, also after a crash. A file that cannot be read is listed, and stops nothing.

examples:
  layerscope batch farm/ -o summary/
  layerscope batch farm/ -o summary/ --by device --include '*.pipe'
  layerscope batch /mnt/farm -o summary/ --scheduler tcp://head:8786
  layerscope query summary/ "SELECT build, median(median_ns) FROM networks GROUP BY build"
"""

import argparse
import json
import sys
from functools import partial

from layerscope.cli import inputs
from layerscope.cli.messages import say
from layerscope.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, partial(inputs.count, least=1)
    add("paths", nargs="+", metavar="PATH", help="a file, or a folder to search")
    add("-o", "--output", required=True, metavar="DIR", help="the data set to create or bring up to date")
    add(
        "--include",
        action="append",
        default=[],
        metavar="GLOB",
        help="in folders, take only these; repeatable",
    )
    add("--keep-missing", action="store_true", help="keep the summaries of files that were deleted")
    inputs.add_warmup(parser)
    inputs.add_cycles(parser)
    add("--by", action="append", metavar="TAG,TAG", help="group by these (default: the tags that differ)")
    add("--top", type=positive, default=10, metavar="N", help="the length of each printed list (default: 10)")
    add("--json", action="store_true", help="print the whole comparison as JSON")
    where = parser.add_mutually_exclusive_group().add_argument
    where("-j", "--jobs", type=positive, metavar="N", help="local processes (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must see the same paths")


def run(args: argparse.Namespace) -> int:
    import logging

    from rich.progress import MofNCompleteColumn, Progress

    from layerscope.fleet.overview import overview, overview_json, print_overview
    from layerscope.fleet.update import batch
    from layerscope.reporters.terminal import console

    # Dask logs a traceback for a lost connection, which also reaches us as an error.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Reading", total=None)
        update = batch(
            args.paths,
            args.output,
            include=args.include,
            warmup=args.warmup,
            cycles_per_second=args.cycles,
            keep_missing=args.keep_missing,
            jobs=args.jobs,
            scheduler=args.scheduler,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            say=say,
        )
    fleet = overview(update, args.by and [tag for tags in args.by for tag in tags.split(",") if tag])
    if args.json:
        print(json.dumps(overview_json(fleet), indent=2))
    else:
        print_overview(fleet, args.top)
    if len(fleet.bad_files) == fleet.files:
        raise InputError("none of the files could be read")
    return 0
