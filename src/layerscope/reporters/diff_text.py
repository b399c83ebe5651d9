"""A comparison for the terminal."""

from rich.text import Text

from layerscope.analysis.diff import Comparison, Decision, NetworkChange, Outcome, Verdict
from layerscope.reporters import diff_wording as wording
from layerscope.reporters.terminal import console
from layerscope.text import aligned, fitted, printable, room_for_names, shortened

_FIGURES = ("before", "after", "change", "explains")
_STYLES: dict[str, str] = {
    Verdict.SLOWER: "red",
    Verdict.FASTER: "green",
    Verdict.UNSURE: "yellow",
    Outcome.PASS: "green",
    Outcome.FAIL: "red",
    Outcome.CANNOT_JUDGE: "red",
}


def print_diff(comparison: Comparison, decision: Decision | None = None, every_layer: bool = False) -> None:
    out = console()

    def say(text: str = "", style: str = "") -> None:
        out.print(Text(printable(text), style))

    say(f"before  {wording.sources(comparison.before)}")
    say(f"after   {wording.sources(comparison.after)}")
    for warning in wording.warnings(comparison):
        say(warning, "yellow")
    for network in comparison.networks:
        say()
        say(f"{network.title}: {wording.headline(network)}", f"bold {_STYLES.get(network.verdict, '')}")
        for sentence in wording.details(network):
            say(sentence)
        if lines := _table(network, comparison.by or "layer", every_layer, out.width):
            say()
            out.print(Text("\n").join(lines), soft_wrap=True)
    if overall := wording.overall(comparison):
        say()
        say(overall, "bold")
    if decision:
        print_decision(decision)


def print_decision(decision: Decision) -> None:
    title, reasons = wording.gate_lines(decision)
    console().print(Text(f"\n{title}.", f"bold {_STYLES[decision.outcome]}"))
    console().print(Text("\n".join(map(printable, reasons))))


def _table(network: NetworkChange, title: str, every_layer: bool, width: int) -> list[Text]:
    """The names give way to the figures, and each note has a line of its own."""
    rows = wording.rows(network, every_layer)
    if not rows:
        return []
    header = wording.Row(title, *wording.Row._fields[1:-1])
    columns = [name for name in _FIGURES if any(getattr(row, name) for row in rows)] + ["verdict"]
    cells = [[getattr(row, name) for name in columns] for row in (header, *rows)]
    name_width = room_for_names(cells, width)
    rows = [header, *wording.rows(network, every_layer, name_width)]
    table = [[fitted(printable(row.layer), name_width), *each] for row, each in zip(rows, cells, strict=True)]
    lines = []
    for row, text in zip(rows, aligned(table, right=range(1, len(columns))), strict=True):
        verdict = row.verdict, _STYLES.get(row.verdict, "")
        lines.append(Text.assemble(text.removesuffix(row.verdict), verdict))
        if row.note:
            lines.append(Text(f"  {shortened(printable(row.note), max(width, 40) - 2)}", "dim"))
    lines[0].stylize("bold")
    return lines
