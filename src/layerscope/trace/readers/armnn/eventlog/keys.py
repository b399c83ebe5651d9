"""The keys of the profiler's JSON: a label, then `_#` and a running number in all but the oldest releases."""

from typing import Any

Node = dict[str, Any]

_REPEAT = "\0"
KEY_SUFFIX = r"(_#\d+)?(\x00\d+)?$"  # all that follows the label


def put(node: Node, key: str, value: Any) -> None:
    """Adds a member, and keeps both if the key is already there."""
    node[f"{key}{_REPEAT}{len(node)}" if key in node else key] = value


def node_with_repeats(members: list[tuple[str, Any]]) -> Node:
    node = dict(members)
    if len(node) == len(members) and "\n" not in "".join(node):
        return node
    node = {}
    for key, value in members:
        # A terminal may have wrapped a long name.
        put(node, key.replace("\r", "").replace("\n", "") if "\n" in key else key, value)
    return node


def split_key(key: str) -> tuple[str, int]:
    """Returns the label, and the running number or 0."""
    if _REPEAT in key:
        key = key.partition(_REPEAT)[0]
    label, mark, number = key.rpartition("_#")
    return (label, int(number)) if mark and number.isdecimal() and len(number) < 19 else (key, 0)
