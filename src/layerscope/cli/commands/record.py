"""Record a program as it runs, here or on a board, and report on it.

The program needs no change. It can use Arm NN, or ONNX Runtime or PyTorch from Python. The exit status is the
command's, or 2 if nothing, or not everything, was recorded. Without a command, Ctrl-C ends the recording.

examples:
  layerscope record -o run.pipe -- ./my_app
  layerscope record -o run.pipe                          wait for a program that you start yourself
  layerscope record -o run.pipe --ssh pi@board -- ./my_app
  layerscope record -o run.pipe --delay 10s --inferences 100 -- ./my_server
  layerscope record --list-counters -- ./my_app
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from layerscope.cli import inputs, recording, reporting
from layerscope.cli.messages import say
from layerscope.errors import InputError, LayerscopeError
from layerscope.host.signals import check_system, on_stop_signals
from layerscope.reporters.report import show_report


def configure(parser: argparse.ArgumentParser) -> None:
    recording.add_arguments(parser)
    reporting.add_arguments(parser)
    add = parser.add_argument_group("what is printed").add_argument
    add("--no-report", action="store_true", help="only write the captures")
    add("--list-counters", action="store_true", help="print the targets' counters")
    add(
        "--library-path",
        nargs="?",
        const="",
        metavar="ARCHITECTURE",
        help="only print the library for a service's LD_PRELOAD: x86_64, aarch64 or armv7 (default: ours)",
    )
    add("--echo", action="store_true", help="print each packet, in both directions")


def run(args: argparse.Namespace) -> int:
    check_system()
    from layerscope.cli.packet_printing import CounterLister, echo
    from layerscope.host.preload import library_path
    from layerscope.run.recording import complete_captures, make_collector

    if args.library_path is not None:
        print(library_path(args.library_path))
        return 0
    only_lists = args.output is None
    if only_lists and not args.list_counters:
        raise InputError("name the capture with -o FILE, as in: layerscope record -o run.pipe -- ./my_app")
    options = reporting.report_options(args)
    args.counters_only = args.counters_only or (only_lists and not args.script)
    lister = CounterLister(wanted=args.list_counters)
    handlers = [lister] if args.list_counters or args.script else []
    collector = make_collector(
        **recording.collector_options(args), handlers=handlers, echo=echo if args.echo else None
    )
    if only_lists and not collector.plan.command:
        lister.when_listed = collector.stop
    redirection = _output_to_stderr() if args.json else nullcontext()
    with redirection, on_stop_signals(collector.stop_on_signal), collector:
        if not collector.plan.command:
            say(f"listening on {collector.plan.socket}; start the program, and end with Ctrl-C")
        result = collector.wait()
    if args.list_counters and result.captures and (names := result.captures[0].system.names):
        print("The system's counters:", ", ".join(names))
    for message in complete_captures(result, args.force):
        say(message)
    status = result.exit_status
    captures = [capture for capture in result.captures if capture.is_readable]
    if args.no_report or not captures:
        return status
    if options.warmup is None:
        options = options._replace(warmup=max(capture.early_inferences for capture in captures) or None)
    try:
        show_report(inputs.load([str(capture.path) for capture in captures]), options)
    except LayerscopeError as error:
        # The command's failure is the one that a caller must not miss.
        say(str(error))
        return status or 2
    return status


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keeps what the command prints out of the JSON."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
