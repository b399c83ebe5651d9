"""The diff of two traces, in the terminal's own words."""

from typing import Any

from layerscope.analysis.diff import Comparison, LayerChange, NetworkChange
from layerscope.reporters import diff_wording as wording
from layerscope.reporters.diff_json import change_json

_NAME_LETTERS = 300


def describe_changes(comparison: Comparison, layers: list[set[int]], most: int | None) -> dict[str, Any]:
    """`layers` holds the ids that the page has of each side. `most` limits the networks and the warnings."""
    return {
        "overall": wording.overall(comparison),
        "warnings": list(wording.warnings(comparison))[:most],
        "networks": [_network(network, layers) for network in comparison.networks[:most]],
    }


def _network(network: NetworkChange, layers: list[set[int]]) -> dict[str, Any]:
    return {
        "ids": [side and side.network for side in (network.before, network.after)],
        "title": network.title,
        "group": network.group,
        "verdict": network.verdict,
        "headline": wording.headline(network),
        "details": list(wording.details(network)),
        "rows": [row._asdict() for row in wording.rows(network, name_width=_NAME_LETTERS)],
        "layers": [
            _layer(layer)
            for layer in network.layers
            if layer.before_layer in layers[0] or layer.after_layer in layers[1]
        ],
    }


def _layer(layer: LayerChange) -> dict[str, Any]:
    described = change_json(layer.time) | {
        "ids": [layer.before_layer, layer.after_layer],
        "verdict": wording.verdict_word(layer),
        "note": wording.layer_notes(layer),
        "explains": layer.explains,
    }
    if layer.time.before_ns is None and layer.time.after_ns is None:
        described["change_ns"] = None
    return described
