"""The diff of two traces, as the table and the graph show it."""

from typing import Any

from layerscope.analysis.diff import Change, Comparison, NetworkChange
from layerscope.reporters import diff_wording


def describe_changes(
    comparison: Comparison, networks: list[set[int]], layers: list[set[int]]
) -> dict[str, Any]:
    """`networks` and `layers` hold, for each side, the ids that the page has."""
    pairs = [
        _network(network, layers)
        for network in comparison.networks
        if network.before and network.after
        if network.before.network in networks[0] and network.after.network in networks[1]
    ]
    notes = [
        f"New fallback: {each.backend} refuses {each.operator}: {each.reason}"
        for each in comparison.new_fallbacks
    ]
    return {"networks": pairs, "notes": notes[: diff_wording.MOST_ROWS]}


def _network(network: NetworkChange, layers: list[set[int]]) -> dict[str, Any]:
    return {
        "ids": [side and side.network for side in (network.before, network.after)],
        "verdict": network.verdict,
        **_time(network.time),
        "notes": list(diff_wording.details(network)),
        "layers": [
            {"ids": [layer.before_layer, layer.after_layer], "verdict": layer.verdict, **_time(layer.time)}
            for layer in network.layers
            if layer.before_layer in layers[0] or layer.after_layer in layers[1]
        ],
    }


def _time(time: Change) -> dict[str, Any]:
    low_ns, high_ns = time.interval_ns or (None, None)
    return {
        "before_ns": time.before_ns,
        "after_ns": time.after_ns,
        "change_ns": time.change_ns,
        "relative": time.relative,
        "low_ns": low_ns,
        "high_ns": high_ns,
    }
