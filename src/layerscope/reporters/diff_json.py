"""A comparison as JSON. docs/compare.md describes the fields."""

from typing import Any

from layerscope.analysis.diff import Change, Comparison, Decision, LayerChange, NetworkChange
from layerscope.analysis.diff.statistics import MEAN, MEDIAN, P90, P99

SCHEMA = 2


def diff_json(comparison: Comparison, decision: Decision | None = None) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "before": list(comparison.before),
        "after": list(comparison.after),
        "by": comparison.by,
        "gate": decision and decision.to_json(),
        "networks": [_network(network) for network in comparison.networks],
        "new_fallbacks": [
            {"operator": each.operator, "backend": each.backend, "reason": each.reason}
            for each in comparison.new_fallbacks
        ],
        "problems": [
            {"source": source, "kind": problem.kind, "message": problem.message, "offset": problem.offset}
            for source, problem in comparison.problems
        ],
    }


def _network(network: NetworkChange) -> dict[str, Any]:
    return {
        "name": network.name,
        "group": network.group,
        "verdict": network.verdict.value,
        "statistic": network.statistic,
        **change_json(network.time),
        **dict.fromkeys((MEDIAN, MEAN, P90, P99)),
        **{statistic: change_json(change) for statistic, change in network.latency.items()},
        "unprofiled": network.is_unprofiled,
        "layer_statistic": network.layer_statistic,
        "outside_layers": network.outside_layers and change_json(network.outside_layers),
        "before": network.before and network.before._asdict(),
        "after": network.after and network.after._asdict(),
        "note": " ".join(network.notes) or None,
        "layers": [_layer(layer) for layer in network.layers],
        "layer_sets": [_layer_set(each) for each in network.layer_sets],
    }


def _layer_set(layer: LayerChange) -> dict[str, Any]:
    return {
        "name": layer.name,
        "verdict": layer.verdict.value,
        **change_json(layer.time),
        "explains": layer.explains,
        "negligible": layer.is_negligible,
        "note": layer.note,
    }


def _layer(layer: LayerChange) -> dict[str, Any]:
    return _layer_set(layer) | {
        "operator": layer.operator,
        "role": layer.role,
        "before_name": layer.before_name,
        "before_backend": layer.before_backend,
        "after_backend": layer.after_backend,
        "before_layer": layer.before_layer,
        "after_layer": layer.after_layer,
        "fell_back": layer.fell_back,
    }


def change_json(change: Change) -> dict[str, Any]:
    return {
        "before_ns": change.before_ns,
        "after_ns": change.after_ns,
        "change_ns": change.change_ns,
        "relative_change": change.relative,
        "interval_ns": change.interval_ns and list(change.interval_ns),
    }
