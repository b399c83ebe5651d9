"""Whether a trace knows all the layers that ran."""

from layerscope.trace.model import ProblemKind, Trace


def has_all_layers(trace: Trace, network: int) -> bool:
    """A description of a network that is cut short can leave whole inferences that lack layers."""
    process = trace.networks["process"][network]
    for problem in trace.problems:
        if problem.network == network and problem.kind == ProblemKind.TRUNCATED:
            return False
        is_about_it = problem.process == process and problem.network in (None, network)
        if is_about_it and problem.kind == ProblemKind.INCOMPLETE_STRUCTURE:
            return False
    return True
