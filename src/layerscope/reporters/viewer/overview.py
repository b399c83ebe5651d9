"""The first answer that the page gets: the report's own numbers, with the graph and the charts' points."""

from pathlib import PurePath
from typing import Any, NamedTuple

from layerscope.reporters.report_json import report_json
from layerscope.reporters.viewer.distributions import histogram
from layerscope.reporters.viewer.latency import landmarks, latency_points
from layerscope.reporters.viewer.subject import Side, ViewerSubject

OTHER_SPANS = -1  # in place of a network, for the spans outside any inference
_CHART_COLUMNS, _BINS, _GROUPS = 800, 40, 10


class PageLimits(NamedTuple):
    """For each side; None is no limit."""

    items: int | None = None  # of networks, processes, findings and problems, each
    layers: int | None = None
    columns: int = 200_000  # of all latency charts together


def describe_subject(subject: ViewerSubject, limits: PageLimits) -> dict[str, Any]:
    runs = [_run(side, limits) for side in subject.sides]
    diff = None
    if subject.comparison:
        from layerscope.reporters.viewer.changes import describe_changes

        networks = [{network["id"] for network in run["networks"]} for run in runs]
        layers = [{layer["id"] for each in run["networks"] for layer in each["layers"]} for run in runs]
        diff = describe_changes(subject.comparison, networks, layers)
    return {"title": subject.title, "runs": runs, "diff": diff}


def _run(side: Side, limits: PageLimits) -> dict[str, Any]:
    report = report_json(side.summary)
    notes: list[str] = []

    def first(items: list[Any], most: int | None, noun: str, which: str = "first") -> list[Any]:
        if most is not None and len(items) > most:
            notes.append(f"This file holds the {which} {most:,} of {len(items):,} {noun}.")
        return items[:most]

    lists = ("networks", "processes", "findings", "problems")
    run: dict[str, Any] = {name: first(report[name], limits.items, name) for name in lists}
    for process in report["processes"]:
        process["source"] = PurePath(process["source"]).name  # the folders are no business of a bug report
    if len(report["processes"]) > 1:
        for problem in run["problems"]:
            problem["message"] = f"{report['processes'][problem['process']]['source']}: {problem['message']}"

    columns = max(min(limits.columns // max(len(run["networks"]), 1), _CHART_COLUMNS), 1)
    run["networks"] = [_network(side, network, columns) for network in run["networks"]]
    if report["other_spans"]:
        run["networks"].append(_other_spans(side, report["other_spans"]))
    ranked = [layer for network in run["networks"] for layer in network["layers"]]
    ranked.sort(key=lambda layer: -layer["self_ns"])
    _describe_layers(side, run["networks"], first(ranked, limits.layers, "layers", "costliest"))
    return run | {"notes": notes}


def _network(side: Side, reported: dict[str, Any], columns: int) -> dict[str, Any]:
    samples, inferences = side.networks[reported["network"]]
    return {
        "id": reported["network"],
        **{key: reported[key] for key in ("name", "inferences", "layers")},
        **{key: reported[key][:_GROUPS] for key in ("operators", "backends")},
        "critical": reported["critical_path"]["layers"] if reported["critical_path"] else [],
        "landmarks": landmarks(inferences),
        "latency": latency_points(inferences, columns),
        "histogram": histogram(samples.duration_ns[samples.warmup :], _BINS),
    }


def _other_spans(side: Side, layers: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "id": OTHER_SPANS,
        "name": "Outside inferences",
        "inferences": {"count": 0, "seen": 0},
        "layers": layers,
        **{key: [] for key in ("operators", "backends", "critical")},
        "landmarks": {},
        "latency": latency_points(side.inferences.clear(), 1),
    }


def _describe_layers(side: Side, networks: list[dict[str, Any]], kept: list[dict[str, Any]]) -> None:
    """Leaves each network with its layers that are `kept`, and gives it their shapes and connections."""
    ids = [layer["layer"] for layer in kept]
    tensors = side.trace.layers.select("input_shapes", "output_shapes", "data_type")[ids]
    for layer, described in zip(kept, tensors.iter_rows(named=True), strict=True):
        layer.update(described, id=layer["layer"])
    is_kept = set(ids).__contains__
    for network in networks:
        network["layers"] = [layer for layer in network["layers"] if is_kept(layer["layer"])]
        network["critical"] = list(filter(is_kept, network["critical"]))
        network["connections"] = []
    by_id = {network["id"]: network for network in networks}
    for network_id, *ends in side.trace.connections.iter_rows():
        if network_id in by_id and all(map(is_kept, ends)):
            by_id[network_id]["connections"].append(ends)
