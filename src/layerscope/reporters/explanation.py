"""The explanation of one layer, for a terminal and as JSON."""

from typing import Any

from rich.text import Text

from layerscope.analysis.explanation import Explanation
from layerscope.analysis.summary import Summary
from layerscope.reporters.report_json import SCHEMA, layer_json
from layerscope.reporters.report_wording import describe_problem
from layerscope.reporters.terminal import print_lines, screen_size, wrapped
from layerscope.text import shortened

_MOST_PROBLEMS = 2


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        **explanation._asdict(),
        "layer": layer_json(explanation.layer),
        "facts": [fact._asdict() for fact in explanation.facts],
        "suggestions": [suggestion._asdict() for suggestion in explanation.suggestions],
    }


def print_explanation(summary: Summary, explanation: Explanation) -> None:
    width, _ = screen_size()
    layer, network = explanation.layer, explanation.network
    place = "outside inferences" if network is None else f"of {shortened(summary.networks[network].name)}"
    lines = wrapped("", f"{shortened(layer.name, 200)}: layer #{layer.layer} {place}", "", width)
    for line in lines:
        line.stylize("bold")
    for fact in explanation.facts:
        lines += wrapped(f"  {fact.title:<11}  ", fact.text, "dim", width)
    if explanation.suggestions:
        lines += [Text(), Text("What to try", "bold")]
    for suggestion in explanation.suggestions:
        lines += wrapped("» ", f"{suggestion.evidence} {suggestion.action}", "bold yellow", width)
    for problem in summary.trace.problems[:_MOST_PROBLEMS]:
        lines += wrapped("Problem: ", describe_problem(summary.trace, problem), "bold red", width)
    if len(summary.trace.problems) > _MOST_PROBLEMS:
        lines.append(Text("  layerscope report lists the other problems.", "dim"))
    print_lines(lines)
