"""What a command tells its user beside its output."""

import sys
from contextlib import suppress

from layerscope.text import printable


def say(message: str) -> None:
    # A closed terminal is no reason to lose a capture.
    with suppress(OSError):
        print(f"layerscope: {printable(message)}", file=sys.stderr, flush=True)
