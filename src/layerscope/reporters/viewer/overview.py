"""The first answer that the page gets: the report's own numbers and words, the graph and the charts."""

from typing import Any, NamedTuple

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.reporters import report_wording as wording
from layerscope.reporters.report_json import report_json
from layerscope.reporters.viewer.labels import add_labels
from layerscope.reporters.viewer.latency import landmarks, latency_points, size_points
from layerscope.reporters.viewer.layers import histogram
from layerscope.reporters.viewer.subject import Side, ViewerSubject
from layerscope.reporters.viewer.sweep import describe_sweep
from layerscope.text import layer_labels
from layerscope.trace.load import runtime_of
from layerscope.trace.model import ProblemKind, Trace

OTHER_SPANS = -1  # in place of a network, for the spans outside any inference
_CHART_COLUMNS, _BINS, _TOTALS, _NETWORK_LETTERS = 800, 40, 10, 56
# After these problems, nobody knows how many inferences ran.
_LOSSES = (
    ProblemKind.LOSS,
    ProblemKind.DROPPED,
    ProblemKind.TRUNCATED,
    ProblemKind.DAMAGED,
    ProblemKind.LIMIT,
)


class PageLimits(NamedTuple):
    """For each side; None is no limit."""

    items: int | None = None  # of networks, processes, counters, findings and problems, each
    layers: int | None = None
    columns: int = 200_000  # of all latency charts together
    groups: int | None = None  # that can be chosen


def describe_subject(subject: ViewerSubject, limits: PageLimits, group: str | None = None) -> dict[str, Any]:
    runs = [_run(side, group, limits) for side in subject.sides]
    diff = None
    if subject.comparison:
        from layerscope.reporters.viewer.changes import describe_changes

        layers = [{layer["id"] for each in run["networks"] for layer in each["layers"]} for run in runs]
        diff = describe_changes(subject.comparison, layers, limits.items)
    groups = subject.groups[: limits.groups]
    return {"title": subject.title, "runs": runs, "diff": diff, "groups": groups, "group": group}


def _run(side: Side, group: str | None, limits: PageLimits) -> dict[str, Any]:
    trace, summary = side.trace, side.summary_of(group)
    report = report_json(summary)
    notes: list[str] = []

    def first(items: list[Any], most: int | None, noun: str, which: str = "first") -> list[Any]:
        if most is not None and len(items) > most:
            notes.append(f"This file holds the {which} {most:,} of {len(items):,} {noun}.")
        return items[:most]

    for process, described in zip(trace.processes, report["processes"], strict=True):
        described["line"] = wording.describe_process(process, 200)
    for problem, described in zip(trace.problems, report["problems"], strict=True):
        described["message"] = wording.describe_problem(trace, problem)
    report["counters"] = wording.counters(summary)
    lists = ("networks", "processes", "counters", "findings", "problems")
    run: dict[str, Any] = {name: first(report[name], limits.items, name) for name in lists}

    columns = max(min(limits.columns // max(len(run["networks"]), 1), _CHART_COLUMNS), 1)
    networks = [_network(side, summary, network, columns) for network in run["networks"]]
    if report["other_spans"]:
        networks.append(_other_spans(side, report["other_spans"]))
    _label_networks(trace, networks)
    ranked = sorted((each for network in networks for each in network["layers"]), key=lambda x: -x["self_ns"])
    kept = {layer["id"] for layer in first(ranked, limits.layers, "layers", "costliest")}
    for network in networks:
        network["layers"] = [layer for layer in network["layers"] if layer["id"] in kept]
        network["critical"] = [layer for layer in network["critical"] if layer in kept]
        network["connections"] = [ends for ends in network["connections"] if kept.issuperset(ends)]
    facts = {"set_up": wording.set_up(trace)[: limits.items], "skipped": wording.skipped(trace)}
    run["sweep"] = describe_sweep(summary)
    return run | facts | {"networks": networks, "notes": notes, "inferences": side.inferences.height}


def _network(side: Side, summary: Summary, reported: dict[str, Any], columns: int) -> dict[str, Any]:
    network, every_group = summary.networks[reported["network"]], side.summary.networks[reported["network"]]
    inferences = side.inferences_of(network)
    process, samples = side.trace.processes[network.process], network.samples
    _describe_layers(reported["layers"], network.layers, runtime_of(process).name_suffix)
    path = reported.pop("critical_path")
    return reported | {
        "id": network.network,
        **{key: reported[key][:_TOTALS] for key in ("operators", "backends", "blocks")},
        "connections": network.connections,
        "critical": path["layers"] if path else [],
        "groups": [each.group.name for each in every_group.groups],
        "has_losses": _has_losses(side.trace, network),
        "landmarks": landmarks(inferences),
        "latency": latency_points(inferences, columns),
        "sizes": [size_points(each, columns) for each in network.groups if each.group.sizes is not None],
        "histogram": histogram(samples.duration_ns[samples.warmup :], _BINS),
        "words": {
            "facts": wording.network_facts(network),
            "notes": wording.notes(network, process),
            "groups": wording.group_rows(every_group.groups, every_group.stats.total_ns),
            "time": wording.other_time(network),
            "limits": wording.limits_used(network, summary.limits[network.process], in_full=True),
        },
    }


def _has_losses(trace: Trace, network: NetworkSummary) -> bool:
    return any(
        each.kind in _LOSSES and each.process == network.process and each.network in (None, network.network)
        for each in trace.problems
    )


def _other_spans(side: Side, layers: list[dict[str, Any]]) -> dict[str, Any]:
    _describe_layers(layers, side.summary.other_spans, "")
    lists = ("operators", "backends", "blocks", "connections", "critical", "groups", "sizes")
    return {
        "id": OTHER_SPANS,
        "name": "Outside inferences",
        "process": None,
        "inferences": {"count": 0, "seen": 0},
        "layers": layers,
        **{key: [] for key in lists},
        "landmarks": {},
        "latency": latency_points(side.inferences.clear(), 1),
        "words": {key: [] for key in ("facts", "notes", "groups", "time", "limits")},
    }


def _describe_layers(reported: list[dict[str, Any]], layers: list[LayerSummary], name_suffix: str) -> None:
    add_labels(reported, name_suffix)
    for described, layer in zip(reported, layers, strict=True):
        described.update(id=layer.layer, share_text=wording.share_of(layer), typical_ns=layer.typical_ns)
        described["bound_text"] = wording.share_of_bound(layer)
        del described["kernels"]  # they come with the layer's explanation


def _label_networks(trace: Trace, networks: list[dict[str, Any]]) -> None:
    has_several_sources = len({process.source for process in trace.processes}) > 1
    names = {}
    for network in networks:
        names[network["id"]] = network["name"]
        if has_several_sources and network["process"] is not None:
            names[network["id"]] += f" ({trace.processes[network['process']].source})"
    labels = layer_labels(names, _NETWORK_LETTERS)
    for network in networks:
        network["label"] = labels[network["id"]]
