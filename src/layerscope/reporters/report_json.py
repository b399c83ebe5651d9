"""The report as JSON. docs/report.md states the format; a change that breaks a reader raises SCHEMA."""

import math
from typing import Any

from layerscope.analysis.group_summary import GroupSummary
from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.statistics import Stats
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.analysis.sweep import rank_runs
from layerscope.reporters.sweep import sweep_json

SCHEMA = 1


def report_json(summary: Summary) -> dict[str, Any]:
    trace = summary.trace
    return {
        "schema": SCHEMA,
        "findings": [finding._asdict() for finding in summary.findings],
        "processes": [
            process._asdict() | {"limits": [rate._asdict() for rate in limits.rates.values()]}
            for process, limits in zip(trace.processes, summary.limits, strict=True)
        ],
        "networks": [_network(network) for network in summary.networks],
        "sweep": sweep_json(rank_runs(summary)),
        "other_spans": [layer_json(layer) for layer in summary.other_spans],
        "phases": trace.phases.to_dicts(),
        "counters": [
            {key: _finite(value) for key, value in each._asdict().items()} for each in summary.counters
        ],
        "problems": [problem._asdict() for problem in trace.problems],
    }


def _network(network: NetworkSummary) -> dict[str, Any]:
    generation = network.generation
    unprofiled = network.unprofiled._asdict() | {"added_ns": network.profiler_added_ns}
    return {
        "network": network.network,
        "process": network.process,
        "guid": _guid(network.guid),
        "name": network.name,
        "latency_ns": None if network.is_sum_of_layers else network.latency_ns,
        "inferences": {
            **network.stats._asdict(),
            "stdev_ns": network.stdev_ns,
            "per_second": network.per_second,
            "first_ns": network.first_ns,
            "warmup": network.samples.warmup,
            "whole": network.stats.count + network.samples.warmup,
            "failed": network.failed,
            "seen": network.inferences,
            "is_cold": network.is_cold,
            "is_sum_of_layers": network.is_sum_of_layers,
        },
        "unprofiled": unprofiled if network.unprofiled.count else None,
        "only_group": network.only_group,
        "groups": [_group(group, network) for group in network.groups],
        "generation": generation._asdict() if generation else None,
        "basis": network.basis,
        "layers": [layer_json(layer) for layer in network.layers],
        **{
            f"{by}s": [each._asdict() for each in network.totals(by)]
            for by in ("backend", "operator", "block")
        },
        "outside_layers": network.outside._asdict(),
        "unattributed_ns": network.unattributed_ns,
        "critical_path": network.critical_path._asdict() if network.critical_path else None,
    }


def _group(summary: GroupSummary, network: NetworkSummary) -> dict[str, Any]:
    group, samples = summary.group, summary.samples
    layers = None
    if len(network.groups) > 1:
        totals = samples.cost_ns[:, samples.warmup :].sum(axis=1).tolist()
        layers = [
            {"layer": layer, "self_ns": total}
            for layer, total in zip(samples.layers.tolist(), totals, strict=True)
            if total
        ]
    return {
        **{key: getattr(group, key) for key in ("name", "kind", "label", "input_shapes", "input_types")},
        **summary.stats._asdict(),
        "warmup": samples.warmup,
        "by_size": [each._asdict() for each in summary.by_size],
        "layers": layers,
    }


def layer_json(layer: LayerSummary) -> dict[str, Any]:
    fields = layer._asdict()
    fields.update(zip(Stats._fields, fields.pop("stats"), strict=True))
    fields["guid"] = _guid(layer.guid)
    fields["macs_per_second"] = layer.macs_per_second
    fields["bytes_per_second"] = layer.bytes_per_second
    fields["kernels"] = [kernel._asdict() for kernel in layer.kernels]
    fields["rating"] = layer.rating._asdict() if layer.rating else None
    return fields


def _guid(guid: int | None) -> str | None:
    """A JSON number loses the last digits of 64 bits."""
    return None if guid is None else str(guid)


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
