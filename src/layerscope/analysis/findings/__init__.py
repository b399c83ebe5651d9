"""What is worth acting on in a trace: the evidence, the time at stake and what to try."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from layerscope.analysis.coverage import has_all_layers
from layerscope.analysis.findings import backends, latency, layers
from layerscope.analysis.findings.subject import Finding, Layer, Subject, middle
from layerscope.text import shortened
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
)
# Medians come from evenly spaced inferences once a run has more than twice as many costs as this.
_COSTS, _FEWEST_INFERENCES = 250_000, 100


def find(trace: Trace, networks: Sequence["NetworkSummary"]) -> list[Finding]:
    """Returns the findings of all the networks, with the most time at stake first."""
    subjects = list(_subjects(trace, networks))
    findings = [
        *backends.all_on_reference(subjects),
        *backends.unplaced_fallbacks(trace.fallbacks, subjects),
        *(finding for subject in subjects for rule in _RULES for finding in rule(subject)),
    ]
    # Without GPU times, nothing else in the report means what it seems to.
    return sorted(findings, key=lambda finding: (finding.kind != "gpu-not-timed", -finding.time_ns))


def _subjects(trace: Trace, networks: Sequence["NetworkSummary"]) -> Iterator[Subject]:
    rows = list(zip(*(trace.layers[column].to_list() for column in Layer._fields[:-1]), strict=True))
    for network in networks:
        samples, process = network.samples, network.process
        wanted = max(_COSTS // max(len(samples.layers), 1), _FEWEST_INFERENCES)
        steady = slice(samples.warmup, None, max(len(samples.duration_ns) // wanted, 1))
        costs = samples.cost_ns[:, steady]
        times = middle(costs).round().astype(int).tolist() if costs.size else [0] * len(costs)
        yield Subject(
            samples=samples,
            layers=[
                Layer._make((*rows[layer], time))
                for layer, time in zip(samples.layers.tolist(), times, strict=True)
            ],
            latency_ns=network.stats.median_ns or 0,
            outside_ns=network.outside.median_ns or 0,
            process=process,
            fallbacks=[fallback for fallback in trace.fallbacks if fallback.process == process],
            has_all_layers=has_all_layers(trace, samples.network),
            trace=trace,
            prefix=f"{shortened(network.name)}: " if len(networks) > 1 else "",
        )
