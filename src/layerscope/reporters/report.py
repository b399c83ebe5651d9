"""Prints the report of a trace, and holds it to its budgets. It imports only what the chosen form needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from layerscope.analysis.limits import GivenLimits
from layerscope.reporters.selection import Selection

if TYPE_CHECKING:
    from layerscope.analysis.diff import Decision
    from layerscope.trace.model import Trace


class ReportOptions(NamedTuple):
    warmup: int | None
    group: str | None
    limits: GivenLimits
    selection: Selection
    as_json: bool
    budgets: Sequence[str]
    strict: bool


def show_report(trace: "Trace", options: ReportOptions) -> "Decision | None":
    """Returns the gate's decision, if there is a budget."""
    from layerscope.analysis.summary import summarise

    warmup, group = options.warmup, options.group
    summary = summarise(trace, warmup, group=group, limits=options.limits)
    decision = None
    if options.budgets:
        from layerscope.analysis.diff import check_budget

        decision = check_budget(trace, options.budgets, warmup=warmup, group=group, strict=options.strict)
    if options.as_json:
        from layerscope.reporters.json_text import json_text
        from layerscope.reporters.report_json import report_json

        gate = {"gate": decision.to_json()} if decision else {}
        print(json_text(report_json(summary) | gate))
        return decision
    from layerscope.reporters.report_text import print_report

    print_report(summary, options.selection)
    if decision:
        from layerscope.reporters.diff_text import print_decision

        print_decision(decision)
    return decision
