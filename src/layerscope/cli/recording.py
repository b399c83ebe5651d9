"""The options that `record` and `top` share."""

from __future__ import annotations

import argparse
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerscope.cli.inputs import count
from layerscope.cli.messages import say
from layerscope.errors import InputError

if TYPE_CHECKING:
    from layerscope.host.plan import Plan
    from layerscope.host.remote import Remote

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}
_WINDOW_OPTIONS = ("delay", "skip", "duration", "inferences")
_COUNTER_OPTIONS = ("counter", "no_counters", "period")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program to run and record")
    add("-o", "--output", type=Path, metavar="FILE", help="the capture; further targets get FILE.2.pipe, ...")
    add("--force", action="store_true", help="overwrite captures that exist")

    add = parser.add_argument_group("timeline (examples of a TIME: 2, 1.5s, 200ms, 5min)").add_argument
    add("--delay", type=seconds, metavar="TIME", help="start this long after a target connects")
    add("--skip", type=count, metavar="N", help="start after N inferences")
    add("--duration", type=seconds, metavar="TIME", help="stop this long after the start")
    add("--inferences", type=count, metavar="N", help="stop after N inferences")
    add("--counters-only", action="store_true", help="keep the timeline off")

    add = parser.add_argument_group("counters").add_argument
    add("--counter", action="append", metavar="NAME", help="repeatable, with wildcards (default: all)")
    add("--no-counters", action="store_true", help="sample none")
    add("--period", type=_period, metavar="TIME", help="between samples (default: 10ms, Arm NN's shortest)")

    add = parser.add_argument_group("connection").add_argument
    add("--script", type=Path, metavar="FILE", help="send the commands of a GatordMock file, and no others")
    add("--socket", metavar="NAME", help="the abstract socket (default: gatord_namespace, Arm NN's only one)")
    add(
        "--accept",
        choices=("command", "user", "anyone"),
        help="whose processes to record (default: the command's, or without one your own)",
    )

    add = parser.add_argument_group("changes to the program").add_argument
    add("--no-preload", action="store_true", help="load no library or Python code into it")
    add("--no-priority", action="store_true", help="without the library: give no thread a higher priority")
    add("--no-leak-guard", action="store_true", help="without the library: never switch the timeline off")
    add_ssh_arguments(parser)


def add_ssh_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a board").add_argument
    add("--ssh", metavar="USER@BOARD", help="run there; the board needs Python 3.8 or later")
    add("--ssh-command", metavar="COMMAND", help="in place of ssh, such as 'ssh -p 2222'")
    add("--remote-python", metavar="COMMAND", help="the board's Python (default: python3)")


def collector_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the options as keywords for `make_collector`."""
    plan, remote = _plan(args), remote_from(args)
    return {"output": args.output, "plan": plan, "overwrite": args.force, "remote": remote, "notify": say}


def _plan(args: argparse.Namespace) -> Plan:
    from layerscope.host.plan import Plan
    from layerscope.host.script import read_script

    _exclude(args, "script", (*_WINDOW_OPTIONS, *_COUNTER_OPTIONS, "counters_only"))
    _exclude(args, "counters_only", (*_WINDOW_OPTIONS, "no_counters"))
    _exclude(args, "no_counters", ("counter", "period"))
    chosen = {name: getattr(args, name) for name in (*_WINDOW_OPTIONS, "socket", "accept")}
    chosen.update(counters=() if args.no_counters else args.counter, period_us=args.period)
    return Plan(
        command=args.command[1:] if args.command[:1] == ["--"] else args.command,
        timeline=not args.counters_only,
        script=read_script(args.script, say) if args.script else None,
        leak_guard=not args.no_leak_guard,
        priority=not args.no_priority,
        preload=not args.no_preload,
        **{name: value for name, value in chosen.items() if value is not None},
    )


def _exclude(args: argparse.Namespace, option: str, others: tuple[str, ...]) -> None:
    for other in others:
        if getattr(args, option) and getattr(args, other):
            raise InputError(f"--{option} and --{other} cannot be used together".replace("_", "-"))


def remote_from(args: argparse.Namespace) -> Remote | None:
    from layerscope.host.remote import DEFAULT_PYTHON, Remote

    if args.ssh is None:
        if args.ssh_command or args.remote_python:
            raise InputError("--ssh-command and --remote-python need --ssh")
        return None
    try:
        return Remote(args.ssh, shlex.split(args.ssh_command or "ssh"), args.remote_python or DEFAULT_PYTHON)
    except ValueError as error:
        raise InputError(f"--ssh-command: {error}") from None


def seconds(text: str) -> float:
    parts = re.fullmatch(r"([0-9]{1,12}\.?[0-9]*|\.[0-9]+) ?([a-z]*)", text)
    if not parts or parts[2] not in _SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2, 1.5s, 200ms or 5min")
    return float(parts[1]) * _SECONDS[parts[2]]


def _period(text: str) -> int:
    # GatordMock's periods are in microseconds, and the other times here are in seconds.
    if text[-1:].isdigit():
        raise argparse.ArgumentTypeError(f"give {text} a unit: us, ms or s")
    return round(seconds(text) * 1e6)
