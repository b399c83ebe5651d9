"""The terminal that reports are printed on."""

import re
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from layerscope.text import printable

_NARROWEST, _WIDEST, _SCREEN_LINES = 60, 120, 24
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=[nµm]?s\b|[kMGT]?(B|MAC)\b)")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means that a gate failed."""
        self.quiet = True
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    """Names from a capture stay text: it reads no markup, and highlights nothing."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def screen_size() -> tuple[int, int]:
    """Returns the columns and lines that one screen of output may take. The last line is the prompt's."""
    out = console()
    height = max(out.height, _SCREEN_LINES) if out.is_terminal else _SCREEN_LINES
    return min(max(out.width, _NARROWEST), _WIDEST), height - 1


def wrapped(lead: str, text: str, lead_style: str, width: int) -> list[Text]:
    """Returns the lines of a paragraph that stands to the right of `lead`."""
    joined = _BEFORE_A_UNIT.sub("\xa0", printable(text))
    lines = textwrap.wrap(joined, max(width - len(lead), 20), break_on_hyphens=False)
    lines = [line.replace("\xa0", " ") for line in lines]
    leads = [lead] + [" " * len(lead)] * len(lines)
    return [Text.assemble((each, lead_style), line) for each, line in zip(leads, lines, strict=False)]


def print_lines(lines: Iterable[Text]) -> None:
    console().print(Text("\n").join(lines), soft_wrap=True)
