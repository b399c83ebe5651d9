"""The keys of the profiler's JSON: a label, then `_#` and the running number of an event."""

from typing import Any

Node = dict[str, Any]

MAX_DEPTH = 64
UNFINISHED = "\0unfinished"  # a key that we add to each object whose end is missing


def split_key(key: str) -> tuple[str, int]:
    """Returns the label, and the running number or 0."""
    label, mark, number = key.rpartition("_#")
    return (label, int(number)) if mark and number.isdecimal() and len(number) < 19 else (key, 0)
