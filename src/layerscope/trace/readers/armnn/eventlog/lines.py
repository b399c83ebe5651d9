"""Parses a document that is not valid JSON, by the layout that Arm NN prints: one member on each line.

That gets past trailing commas, names that are not escaped, and log lines from other threads, and it keeps
what came before the point where a document is cut.
"""

import re
from typing import Any

import msgspec

from layerscope.trace.readers.armnn.eventlog.keys import UNFINISHED, Node, split_key

MAX_DEPTH = 64

_LINE = re.compile(
    r"""([ \t]*+)(?:
        "raw"\ ?:\ ?(?P<raw>\[)
      | (?: (?P<close>[}\]])
          | (?:"(?P<key>.*)"\ ?:\ ?)?(?P<open>[{\[])
          | "(?P<field>[^"\n]*)"\ ?:\ ?(?:"(?P<text>.*)"|(?P<integer>\d+))
          | ,
        ),*[ \t\r]*+(?:\n|\Z)
      | (?P<other>.*)\n?
    )""",
    re.VERBOSE,
)
_WRAPPED_KEY = re.compile(r'.*+\n(?:(?!\t|"\w).*+(?<!\{)(?<!\{\r)\n){0,64}(?!\t|"\w).*\{\r?\n')
_END_OF_RAW = re.compile(r'\](?:(?<=\s\])[, \t\r]*$|[ \t]*,?\s*"unit")', re.MULTILINE)
_NUMBER_LINE = re.compile(r"^[ \t]*(-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|nan|inf)),?[ \t\r]*$", re.MULTILINE)


def parse_lines(text: str) -> tuple[Node, int | None]:
    """Takes the text from the brace after "ArmNN". Returns the object, and where reading had to stop."""
    root: Node = {}
    stack: list[tuple[Any, int | None]] = [(root, None)]  # with the indent that should close each
    position = text.find("\n") + 1 or len(text)
    last_number = 0
    skipped = False
    while position < len(text):
        line, end = _next_line(text, position)
        node, indent = stack[-1]
        if line["close"]:
            # Lines were lost if the brace is not under its key. Arm NN indents the details unevenly.
            if "type" in node and indent != len(line[1]):
                break
            stack.pop()
            if not stack:
                return root, None
        elif line["open"]:
            number = split_key(line["key"] or "")[1]
            # A skipped line, such as "...", stood for some events if the running number jumps.
            if len(stack) == MAX_DEPTH or (skipped and 0 < last_number < number - 1):
                break
            last_number, skipped = number, False
            child: Any = {} if line["open"] == "{" else []
            if isinstance(node, list):
                node.append(child)
            else:
                key = line["key"] or ""
                node[f"{key}_#{position}" if key in node else key] = child
            stack.append((child, len(line[1])))
        elif line["other"]:
            if '": {' in line["other"]:
                break
            skipped = True
        elif isinstance(node, list):
            pass
        elif line["raw"]:
            if "raw" in node:
                break
            if not (close := _END_OF_RAW.search(text, end)):
                position = len(text)
                break
            node["raw"] = _numbers(text[end : close.start()])
            end = close.start() + 1
        elif line["field"]:
            node[line["field"]] = line["text"] if line["integer"] is None else line["integer"]
        position = end
    for node, _ in stack:
        if isinstance(node, dict):
            node[UNFINISHED] = True
    return root, position


def _next_line(text: str, position: int) -> tuple[re.Match[str], int]:
    """Returns the line and its end. A long key that a terminal has wrapped comes back as one line."""
    line = _LINE.match(text, position)
    assert line is not None
    if (line["other"] or "").startswith('"') and (wrapped := _WRAPPED_KEY.match(text, position)):
        return _LINE.match(re.sub(r"[\r\n]", "", wrapped[0])) or line, wrapped.end()
    return line, line.end()


def _numbers(text: str) -> list[float]:
    try:
        return msgspec.json.decode(f"[{text}]", type=list[float])
    except msgspec.DecodeError:
        return list(map(float, _NUMBER_LINE.findall(text)))
