"""Measure this device's arithmetic rate and memory bandwidth.

Later reports on runs of the same machine then show how near each layer comes to these limits.
It takes a few seconds. Stop other work first.

examples:
  layerscope calibrate
  layerscope calibrate --ssh pi@board
  layerscope calibrate -o board.json    also keep the limits in a file, for report --limits
"""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from layerscope.cli import inputs, recording, running
from layerscope.cli.messages import say
from layerscope.errors import InputError
from layerscope.text import aligned, counted, printable, quantity

if TYPE_CHECKING:
    from layerscope.analysis.limits import DeviceLimits

_WHAT_TO_INSTALL = "Install ai-edge-litert or onnxruntime there, or name a Python that has one with --python."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the limits as JSON")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the limits to this file")
    inputs.add_force(parser)
    running.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    running.check_system()
    import json

    from layerscope.analysis.limits import FLOAT32, INT8, MEMORY, store_limits
    from layerscope.files import protect_new_file
    from layerscope.run.calibration import calibrate

    if args.output:
        protect_new_file(args.output, args.force)
    messages: list[str] = []
    with running.progress_bar() as progress:
        remote = recording.remote_from(args)
        limits = calibrate(ssh=remote, python=args.python, progress=progress, notify=messages.append)
    if absent := [kind for kind in (FLOAT32, INT8) if not limits.rate(kind)]:
        messages.append(f"The device has no kernel for {' or '.join(absent)}. {_WHAT_TO_INSTALL}")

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
    for message in (*messages, *_store(limits)):
        say(message)
    return 0


def _store(limits: "DeviceLimits") -> Iterator[str]:
    """A busy moment or a Python without kernels must not spoil what was measured before."""
    from layerscope.analysis.limits import store_limits, stored_limits

    try:
        earlier = stored_limits(limits.machine)
    except InputError:  # calibrating again is the cure for a damaged file
        earlier = None
    kept = earlier.rates_to_keep(limits) if earlier else []
    rates = {(rate.kind, rate.threads): rate for rate in (*limits.rates, *kept)}
    path = store_limits(limits._replace(rates=tuple(sorted(rates.values()))))
    if kept:
        names = ", ".join(f"{rate.kind} on {counted(rate.threads, 'thread')}" for rate in kept)
        yield f"The earlier limits stay where the new ones are missing or may be too low: {names}."
    yield f"Reports on this machine's runs now use the limits in {path}"
