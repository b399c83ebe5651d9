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
# These are left out, in this order, until the rest fits the screen.
_OPTIONAL_FACTS = ("spread", "part of", "contains")


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        **explanation._asdict(),
        "layer": layer_json(explanation.layer),
        "facts": [fact._asdict() for fact in explanation.facts],
        "suggestions": [suggestion._asdict() for suggestion in explanation.suggestions],
    }


def print_explanation(summary: Summary, explanation: Explanation) -> None:
    width, height = screen_size()
    layer, network = explanation.layer, explanation.network
    place = "outside inferences" if network is None else f"of {shortened(summary.networks[network].name)}"
    head = wrapped("", f"{shortened(layer.name, 200)}: layer #{layer.layer} {place}", "", width)
    for line in head:
        line.stylize("bold")

    foot = [Text(), Text("What to try", "bold")] if explanation.suggestions else []
    for suggestion in explanation.suggestions:
        foot += wrapped("» ", f"{suggestion.evidence} {suggestion.action}", "bold yellow", width)
    for problem in summary.trace.problems[:_MOST_PROBLEMS]:
        foot += wrapped("Problem: ", describe_problem(summary.trace, problem), "bold red", width)
    if len(summary.trace.problems) > _MOST_PROBLEMS:
        foot.append(Text("  layerscope report lists the other problems.", "dim"))

    for left_out in range(len(_OPTIONAL_FACTS) + 1):
        facts = [fact for fact in explanation.facts if fact.title not in _OPTIONAL_FACTS[:left_out]]
        body = [line for title, text in facts for line in wrapped(f"  {title:<11}  ", text, "dim", width)]
        if len(head + body + foot) <= height:
            break
    print_lines(head + body + foot)
