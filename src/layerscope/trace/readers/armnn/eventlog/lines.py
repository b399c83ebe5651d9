"""Parses a document that is not valid JSON, by the layout that Arm NN prints: one member on each line.

That gets past trailing commas, names that are not escaped, and log lines from other threads. Where lines were
lost, the indent of the next line shows where it belongs, so the rest of the document is kept.
"""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from layerscope.trace.readers.armnn.eventlog.keys import MAX_DEPTH, UNFINISHED, Node

_LINE = re.compile(
    r"""(?P<indent>[ \t]*+)(?:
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
_END_OF_RAW = re.compile(
    r'\](?:(?<=\s\])[, \t\r]*$|[ \t]*,?\s*"unit")|(?P<lost>\n)(?=[ \t]++["}])', re.MULTILINE
)
_NUMBER_LINE = re.compile(r"^[ \t]*(-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|nan|inf)),?[ \t\r]*$", re.MULTILINE)
_SECTION = re.compile(r"(?:optimize|loaded_network|inference)_measurements")


@dataclass(slots=True)
class _OpenValue:
    value: Any
    indent: int
    is_aligned: bool  # whether its indent can be trusted, which it cannot in the details
    member_indent: int | None = None


class LineParser:
    """Takes the text from the brace after "ArmNN", and the indent of that line."""

    def __init__(self, text: str, indent: int) -> None:
        self.root: Node = {}
        self.lines_before_gap: int | None = None  # before the first place where lines are missing
        self._text = text
        self._open = [_OpenValue(self.root, indent, is_aligned=False)]
        self._position = text.find("\n") + 1 or len(text)
        while self._open and self._position < len(text):
            self._position = self._read_line()
        self.is_cut_short = bool(self._open)
        for each in self._open:
            if isinstance(each.value, dict):
                each.value[UNFINISHED] = True

    def _read_line(self) -> int:
        """Returns where the next line begins."""
        line, end = _next_line(self._text, self._position)
        indent = len(line["indent"])
        if line["close"]:
            self._close(line["close"], indent)
        elif line["other"] is not None:
            if '": {' in line["other"]:
                self._note_gap()
        elif line["open"]:
            self._begin(line["key"] or "", line["open"], indent)
        elif line["raw"]:
            return self._read_times(end, indent)
        elif line["field"] and self._has_a_place(indent) and isinstance(node := self._open[-1].value, dict):
            node[line["field"]] = line["integer"] or line["text"]
        return end

    def _note_gap(self) -> None:
        if self.lines_before_gap is None:
            self.lines_before_gap = self._text.count("\n", 0, self._position)

    def _close_unfinished(self, indent: int) -> None:
        """Closes the objects with this indent or more, whose closing braces were lost."""
        while self._open[-1].is_aligned and self._open[-1].indent >= indent:
            self._open.pop()
            self._note_gap()

    def _has_a_place(self, indent: int) -> bool:
        """Finds the object that a member belongs to. It has none if the line that opens it was lost."""
        self._close_unfinished(indent)
        parent = self._open[-1]
        if not parent.is_aligned:
            return True
        if parent.member_indent is not None and indent != parent.member_indent:
            self._note_gap()
            if indent > parent.member_indent:
                return False
            parent.value.clear()  # its members so far were those of a lost object inside it
        parent.member_indent = indent
        return True

    def _begin(self, key: str, bracket: str, indent: int) -> None:
        is_section = bool(_SECTION.match(key))
        if is_section and len(self._open) > 1:
            del self._open[1:]
            self._note_gap()
        if not self._has_a_place(indent):
            return
        if len(self._open) == MAX_DEPTH:
            self._note_gap()
            return
        parent = self._open[-1]
        child: Any = {} if bracket == "{" else []
        if isinstance(parent.value, list):
            parent.value.append(child)
        else:
            # The keys of the 2018 form repeat.
            parent.value[f"{key}_#{self._position}" if key in parent.value else key] = child
        is_aligned = (is_section or parent.is_aligned) and indent > parent.indent
        self._open.append(_OpenValue(child, indent, is_aligned))

    def _close(self, bracket: str, indent: int) -> None:
        self._close_unfinished(indent + 1)
        innermost = self._open[-1]
        is_root = len(self._open) == 1 and innermost.indent > 0
        is_too_deep = (innermost.is_aligned or is_root) and indent > innermost.indent
        if is_too_deep or (bracket == "]") != isinstance(innermost.value, list):
            self._note_gap()
        else:
            self._open.pop()

    def _read_times(self, start: int, indent: int) -> int:
        has_a_place = self._has_a_place(indent)
        end = _END_OF_RAW.search(self._text, start)
        if end is None:
            return len(self._text)
        node = self._open[-1].value
        if end["lost"] or "raw" in node:
            self._note_gap()
        if has_a_place and isinstance(node, dict) and "raw" not in node:
            node["raw"] = [] if end["lost"] else _numbers(self._text[start : end.start()])
        return end.start() + 1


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
