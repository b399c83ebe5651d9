"""A comparison as Markdown, for a comment on a pull request."""

import re

from layerscope.analysis.diff import Comparison, Decision
from layerscope.reporters import diff_wording as wording
from layerscope.text import printable, shortened

_LONGEST_NAME = 120
# Markup, and what a code host would turn into a link, a mention or an emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&$@#]|:\S|www\.")


def _code(text: str) -> str:
    text = shortened(printable(text), _LONGEST_NAME)
    # No escape keeps a bar inside a cell in every renderer, so a look-alike stands in for it.
    text = text.replace("|", "¦")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def _prose(text: str) -> str:
    """A sentence that may hold names: each word that could act becomes code."""
    return " ".join(_code(word) if _ACTIVE.search(word) else word for word in printable(text).split())


def diff_markdown(comparison: Comparison, decision: Decision | None = None, every_layer: bool = False) -> str:
    before, after = (_code(wording.sources(side)) for side in (comparison.before, comparison.after))
    blocks = ["## layerscope diff", f"Before: {before}. After: {after}."]
    if decision:
        title, reasons = wording.gate_lines(decision)
        blocks += (f"**{title}.**", "\n".join(f"- {_prose(reason)}" for reason in reasons))
    blocks += (f"> **Warning:** {_prose(warning)}" for warning in wording.warnings(comparison))
    blocks.append(wording.overall(comparison) or "")
    for network in comparison.networks:
        blocks.append(f"### {_code(network.title)}: {wording.headline(network)}")
        blocks.append(_prose(" ".join(wording.details(network))))
        if rows := wording.rows(network, every_layer):
            lines = [
                f"| {comparison.by or 'layer'} | before | after | change | explains | verdict | note |",
                "|---|--:|--:|--:|--:|---|---|",
                *(f"| {' | '.join((_code(row.layer), *row[1:-1], _prose(row.note)))} |" for row in rows),
            ]
            blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks)) + "\n"
