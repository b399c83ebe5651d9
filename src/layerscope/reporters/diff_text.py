"""A comparison for the terminal."""

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from layerscope.analysis.diff import Comparison, Decision, Outcome, Verdict
from layerscope.reporters import diff_wording as wording
from layerscope.reporters.terminal import console
from layerscope.text import printable, shortened

_STYLES: dict[str, str] = {
    Verdict.SLOWER: "red",
    Verdict.FASTER: "green",
    Verdict.UNSURE: "yellow",
    Outcome.PASS: "green",
    Outcome.FAIL: "red",
    Outcome.CANNOT_JUDGE: "red",
}
_NARROWEST_NAME = 16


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
        say(f"{network.name}: {wording.headline(network)}", f"bold {_STYLES.get(network.verdict, '')}")
        for sentence in wording.details(network):
            say(sentence)
        if rows := wording.rows(network, every_layer):
            say()
            for line in _table(rows, out.width):
                out.print(line, soft_wrap=True)
    if decision:
        title, reasons = wording.gate_lines(decision)
        say()
        say(f"{title}.", f"bold {_STYLES[decision.outcome]}")
        for reason in reasons:
            say(reason)


def _table(rows: list[wording.Row], width: int) -> list[Text]:
    """The names give way to the figures, and each note has a line of its own."""
    header = wording.Row(*wording.Row._fields[:-1])
    figures = [column for column in range(1, 5) if any(row[column] for row in rows)]
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(6)]
    room = max(width - sum(widths[column] + 2 for column in (*figures, 5)), _NARROWEST_NAME)
    name_width = min(max(cell_len(printable(row.layer)) for row in (header, *rows)), room)
    lines = []
    for row in (header, *rows):
        name = set_cell_size(shortened(printable(row.layer), name_width), name_width)
        line = Text("  ".join((name, *(row[column].rjust(widths[column]) for column in figures))))
        if row.verdict:
            line.append(f"  {row.verdict}", _STYLES.get(row.verdict, ""))
        line.rstrip()
        lines.append(line)
        if row.note:
            lines.append(Text(f"  {shortened(printable(row.note), max(width, 40) - 2)}", "dim"))
    lines[0].stylize("bold")
    return lines
