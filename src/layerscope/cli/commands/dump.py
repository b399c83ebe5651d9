"""Print a capture's packets and records, with their offsets and names.

It reads a target's stream, or an incoming capture file of the host's commands. Damage is shown where it
is, and the dump goes on after it.

examples:
  layerscope dump run.pipe | less
  layerscope dump run.pipe --packets              leave out the timeline's records
  layerscope dump run.pipe --from 81,204 | head   look at the place that a problem names
  layerscope dump run.pipe --json | jq 'select(.kind == "label").text'
"""

import argparse
import sys

from layerscope.cli.messages import say
from layerscope.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a capture, or - for standard input")
    add("--json", "--jsonl", action="store_true", help="print JSON Lines: one object for each line")
    add("--packets", action="store_true", help="print packets only, without the timeline's records")
    add("--from", dest="start", type=_offset, default=0, metavar="BYTE", help="start at this byte's packet")


def run(args: argparse.Namespace) -> int:
    from layerscope.dump.formats import JsonLines, TextLines
    from layerscope.dump.writer import Dump
    from layerscope.host.replay import read_capture

    dump = Dump(JsonLines() if args.json else TextLines(), _write, args.start, records=not args.packets)
    dump.run(read_capture(args.file))
    if dump.first_problem:
        others = f" ({dump.problems:,} problems in all)" if dump.problems > 1 else ""
        say(f"{dump.first_problem}{others}")
    if args.start >= dump.size:
        raise InputError(
            f"--from {args.start:,} is past the end of the capture, which has {dump.size:,} bytes"
        )
    return 0


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def _offset(text: str) -> int:
    """Takes an offset as messages print it, with commas."""
    if not text.replace(",", "").isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a byte offset such as 81204 or 81,204")
    return int(text.replace(",", ""))
