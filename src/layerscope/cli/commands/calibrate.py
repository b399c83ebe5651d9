"""Measure this device's arithmetic rate and memory bandwidth.

Later reports on runs of the same machine then show how near each layer comes to these limits.
It takes a few seconds. Stop other work first.

examples:
  layerscope calibrate
  layerscope calibrate --ssh pi@board
  layerscope calibrate -o board.json    also keep the limits in a file, for report --limits
"""

import argparse

from layerscope.cli import inputs, recording, running
from layerscope.cli.messages import say
from layerscope.host.signals import check_system
from layerscope.text import aligned, printable, quantity


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the limits as JSON")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the limits to this file")
    inputs.add_force(parser)
    running.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_system()
    import json

    from layerscope.analysis.limits import MEMORY, store_limits
    from layerscope.files import protect_new_file
    from layerscope.run.calibration import calibrate, update_stored_limits

    if args.output:
        protect_new_file(args.output, args.force)
    messages: list[str] = []
    with running.progress_bar() as progress:
        remote = recording.remote_from(args)
        limits = calibrate(ssh=remote, python=args.python, progress=progress, notify=messages.append)

    if args.json:
        print(json.dumps(limits.to_json()))
    else:
        rows = [("limit", "threads", "rate", "measured with")]
        for rate in limits.rates:
            unit = "B/s" if rate.kind == MEMORY else "MAC/s"
            rows.append((rate.kind, str(rate.threads), quantity(rate.per_second, unit), rate.method))
        print(printable(limits.machine), *aligned(rows, right={1, 2}), sep="\n")
    if args.output:
        store_limits(limits, args.output)
    for message in (*messages, *update_stored_limits(limits)):
        say(message)
    return 0
