"""What is worth acting on in a trace: the evidence, the time at stake and what to try."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from layerscope.analysis.findings import backends, latency, layers, start, system
from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.trace.model import Trace

if TYPE_CHECKING:
    from layerscope.analysis.summary import NetworkSummary

__all__ = ["Finding", "find"]

_RULES = (
    backends.fallbacks,
    backends.copies,
    backends.gpu,
    layers.dominant,
    layers.inefficient,
    layers.outside_layers,
    latency.slow_first_run,
    latency.drift_and_outliers,
    system.throttled,
)


def find(trace: Trace, networks: Sequence["NetworkSummary"]) -> list[Finding]:
    """Returns the findings of all the networks, with the most time at stake first."""
    facts = [NetworkFacts(trace, network) for network in networks if not network.has_only_sizes]
    findings = [
        *backends.all_on_reference(facts),
        *backends.unplaced_fallbacks(trace.fallbacks, facts),
        *start.slow_loads(trace, facts),
        *system.of_each_program(facts),
        *(finding for network in facts for rule in _RULES for finding in rule(network)),
    ]
    # Without GPU times, or on a busy machine, nothing else in the report means what it seems to.
    return sorted(
        findings, key=lambda finding: (finding.kind not in ("gpu-not-timed", "disturbed"), -finding.time_ns)
    )
