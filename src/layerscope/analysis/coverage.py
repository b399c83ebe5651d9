"""Whether a trace knows all the layers that ran."""

from layerscope.trace.model import Trace


def has_all_layers(trace: Trace, process: int) -> bool:
    """A log that was cut short, or a late activation that was, has whole inferences but lacks layers."""
    kind = "truncated" if trace.processes[process].format == "event-log" else "incomplete-structure"
    return not any(problem.process == process and problem.kind == kind for problem in trace.problems)
