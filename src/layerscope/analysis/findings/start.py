"""Findings about the time before a program's first inference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.text import duration, shortened
from layerscope.trace.model import Trace
from layerscope.trace.runtime import Topic

_SLOW_LOAD_NS, _SLOW_LOAD_INFERENCES = 1_000_000_000, 10


def slow_loads(trace: Trace, networks: Sequence[NetworkFacts]) -> Iterator[Finding]:
    """One finding for each process, about its longest step of set-up."""
    slow_steps = defaultdict(list)
    for phase in trace.phases.iter_rows(named=True):
        if not phase["depth"] and (phase["duration_ns"] or 0) >= _SLOW_LOAD_NS:
            slow_steps[phase["process"]].append((phase["duration_ns"], phase["name"] or ""))
    for process, steps in slow_steps.items():
        load_ns, step = max(steps)
        own = [each for each in networks if each.summary.process == process]
        slowest = max(own, key=lambda each: each.summary.latency_ns or 0, default=None)
        latency_ns = (slowest.summary.latency_ns or 0) if slowest else 0
        if load_ns < _SLOW_LOAD_INFERENCES * latency_ns:
            continue
        source = f"{shortened(trace.processes[process].source)}: " if len(trace.processes) > 1 else ""
        compared = f", as long as {load_ns // latency_ns:,} inferences" if latency_ns else ""
        advice = slowest.advice(Topic.SLOW_LOAD) if slowest else ""
        message = f"{source}Set-up is slow: the step '{shortened(step)}' took {duration(load_ns)}{compared}."
        network = own[0].summary.network if len(own) == 1 else None
        yield Finding("slow-load", f"{message} {advice}".strip(), load_ns, network)
