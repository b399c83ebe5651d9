"""Watch inference rate, latency, the costliest layers, counters and loss, live.

It follows a capture as it grows, or records with the options of `record`. Keys: q quits, space pauses, left
and right choose the network, up and down scroll its layers.

examples:
  layerscope top -- ./my_app                    watch a program, and keep no capture
  layerscope top -o run.pipe --ssh pi@board -- ./my_app
  layerscope top                                wait for a program that you start yourself
  layerscope top run.pipe                       follow a capture that is being written
  layerscope top --once run.pipe                print the screen as text
"""

import argparse
import sys
from functools import partial
from importlib.util import find_spec

from layerscope.cli import recording
from layerscope.cli.messages import say
from layerscope.errors import InputError, MissingExtraError
from layerscope.host.signals import check_system


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [FILE | -- COMMAND]"
    recording.add_arguments(parser)
    _add_screen_arguments(parser)


def _add_screen_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("screen").add_argument
    add("--interval", type=float, default=0.5, metavar="SECONDS", help="between refreshes (default: 0.5)")
    add("--once", action="store_true", help="print the screen at the end, as when there is no terminal")


def run(args: argparse.Namespace) -> int:
    from layerscope.live import watching

    path = _followed_file(args)
    if not 0.05 <= args.interval <= 3600:
        raise InputError("--interval must be between 0.05 and 3600 seconds")
    has_screen = not args.once and sys.stdout.isatty() and sys.stdin.isatty()
    if has_screen and not find_spec("textual"):
        raise MissingExtraError("layerscope top", "top")
    if path is not None:
        if has_screen:
            watching.watch_file(path, args.interval)
        else:
            watching.print_file(path)
        return 0
    check_system()
    from layerscope.run.recording import complete_captures, make_collector

    make = partial(make_collector, **recording.collector_options(args))
    result = watching.watch_recording(make, args.interval) if has_screen else watching.print_recording(make)
    for message in complete_captures(result, args.force):
        say(message)
    return result.exit_status


def _followed_file(args: argparse.Namespace) -> str | None:
    """Everything from the first word on lands in `command`, which is a command only after `--`."""
    if args.command[:1] in ([], ["--"]):
        return None
    screen, defaults = argparse.ArgumentParser(add_help=False), argparse.ArgumentParser()
    _add_screen_arguments(screen)
    recording.add_arguments(defaults)
    (path, *words), args.command = args.command, []
    _, rest = screen.parse_known_args(words, args)
    if rest or any(getattr(args, name) != value for name, value in vars(defaults.parse_args([])).items()):
        raise InputError("top follows one file, with no recording options, or runs a command given after --")
    return str(path)
