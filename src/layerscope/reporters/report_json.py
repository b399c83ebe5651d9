"""The report as JSON. docs/report.md states the format; a change that breaks a reader raises SCHEMA."""

import math
from typing import Any

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.summary import NetworkSummary, Summary

SCHEMA = 1


def report_json(summary: Summary) -> dict[str, Any]:
    trace = summary.trace
    return {
        "schema": SCHEMA,
        "findings": [finding._asdict() for finding in summary.findings],
        "processes": [process._asdict() for process in trace.processes],
        "networks": [_network(network) for network in summary.networks],
        "other_spans": [_layer(layer) for layer in summary.other_spans],
        "phases": trace.phases.to_dicts(),
        "counters": [
            {key: _finite(value) for key, value in each._asdict().items()} for each in summary.counters
        ],
        "problems": [problem._asdict() for problem in trace.problems],
    }


def _network(network: NetworkSummary) -> dict[str, Any]:
    return {
        "network": network.network,
        "process": network.process,
        "guid": _guid(network.guid),
        "name": network.name,
        "inferences": {
            **network.stats._asdict(),
            "stdev_ns": network.stdev_ns,
            "per_second": network.per_second,
            "first_ns": network.first_ns,
            "warmup": network.samples.warmup,
            "whole": len(network.samples.inferences),
            "seen": network.inferences,
        },
        "layers": [_layer(layer) for layer in network.layers],
        "backends": [total._asdict() for total in network.backends],
        "operators": [total._asdict() for total in network.operators],
        "outside_layers": network.outside._asdict(),
        "unattributed_ns": network.unattributed_ns,
        "critical_path": network.critical_path and network.critical_path._asdict(),
    }


def _layer(layer: LayerSummary) -> dict[str, Any]:
    fields = layer._asdict()
    del fields["stats"]
    return (
        fields | layer.stats._asdict() | {"guid": _guid(layer.guid), "macs_per_second": layer.macs_per_second}
    )


def _guid(guid: int | None) -> str | None:
    """A JSON number loses the last digits of 64 bits."""
    return None if guid is None else str(guid)


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
