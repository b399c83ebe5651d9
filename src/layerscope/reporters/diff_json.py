"""A comparison as JSON. docs/compare.md describes the fields."""

from typing import Any

from layerscope.analysis.diff import Change, Comparison, Decision, LayerChange, NetworkChange

SCHEMA = 1


def diff_json(comparison: Comparison, decision: Decision | None = None) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "before": list(comparison.before),
        "after": list(comparison.after),
        "gate": decision
        and {
            "outcome": decision.outcome.value,
            "reasons": list(decision.reasons),
            "more_runs": decision.more_runs,
        },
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
        "verdict": network.verdict.value,
        **_change(network.time),
        "median": _change(network.median),
        "outside_layers": _change(network.outside_layers) if network.layers else None,
        "before": network.before and network.before._asdict(),
        "after": network.after and network.after._asdict(),
        "note": network.note,
        "layers": [_layer(layer) for layer in network.layers],
    }


def _layer(layer: LayerChange) -> dict[str, Any]:
    return {
        "name": layer.name,
        "verdict": layer.verdict.value,
        **_change(layer.time),
        "explains": layer.explains,
        "operator": layer.operator,
        "role": layer.role,
        "before_name": layer.before_name,
        "before_backend": layer.before_backend,
        "after_backend": layer.after_backend,
        "before_layer": layer.before_layer,
        "after_layer": layer.after_layer,
        "fell_back": layer.fell_back,
        "note": layer.note,
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        "before_ns": change.before_ns,
        "after_ns": change.after_ns,
        "change_ns": change.change_ns,
        "relative_change": change.relative,
        "interval_ns": change.interval_ns and list(change.interval_ns),
    }
