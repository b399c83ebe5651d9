"""Each layer's part in a network's time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.statistics import Stats, stats_by_layer, stats_of_rows
from layerscope.text import layer_labels
from layerscope.trace.model import ProblemKind, Role, Timing, Trace


class LayerSummary(NamedTuple):
    """`stats.count` is executions, and the rest of `stats` is per inference, with nested spans included."""

    layer: int
    guid: int | None
    name: str
    operator: str | None
    backend: str | None
    role: str
    timing: str
    parent: int | None
    macs: int | None
    label: str  # the name, with the layer's number if another layer of the network has that name
    stats: Stats
    self_ns: int  # the total without nested spans
    share: float | None  # `self_ns` over the network's time; None for time that must not be ranked

    @property
    def macs_per_second(self) -> float | None:
        is_timed = self.macs and self.stats.median_ns and self.timing != Timing.QUEUE
        return (self.macs or 0) * 1e9 / (self.stats.median_ns or 1) if is_timed else None

    def matches(self, text: str) -> bool:
        """`#62` matches the layer of that number. Other text may be in the name, operator or backend."""
        if text == f"#{self.layer}":
            return True
        if re.fullmatch(r"#\d+", text):
            return text in self.name
        fields = self.label, self.operator or "", self.backend or ""
        return any(text.casefold() in field.casefold() for field in fields)


class Total(NamedTuple):
    name: str | None
    layers: int
    total_ns: int
    share: float


def summarise_layers(
    trace: Trace, networks: Sequence[NetworkSamples]
) -> dict[int | None, list[LayerSummary]]:
    """Returns each network's layers, and under None the spans outside any inference."""
    own: dict[int, Stats] = {}
    times: dict[int | None, int] = {}
    for samples in networks:
        stats = stats_of_rows(samples.cost_ns[:, samples.warmup :], samples.presence)
        for layer, count, each in zip(
            samples.layers.tolist(), samples.executions.tolist(), stats, strict=True
        ):
            own[layer] = each._replace(count=count)
        times[samples.network] = int(samples.duration_ns[samples.warmup :].sum())

    layers = trace.layers.select(*LayerSummary._fields[:-4], "network").rows()
    without_latency = {samples.network for samples in networks if ran_asynchronously(trace, samples)}
    irregular = [row[0] for row in layers if row[0] not in own or row[-1] in without_latency]
    # A wait inside a copy is no part of the copy.
    enclosing = trace.layers.filter(pl.col("role") != Role.WAIT.value)["parent"].drop_nulls().to_list()
    whole: dict[int, Stats] = {}
    if irregular or enclosing:
        counted = trace.inferences["network"].is_in(list(without_latency)).to_numpy(writable=True)
        for samples in networks:
            counted[samples.inferences[samples.warmup :]] = True
        is_counted = pl.col("inference").is_in(pl.Series(np.flatnonzero(counted), dtype=pl.UInt32).implode())
        is_free = pl.col("layer").is_in([row[0] for row in layers if row[-1] is None])
        spans = trace.spans.select("inference", "layer", "duration_ns", "cost_ns")
        spans = spans.filter(pl.col("layer").is_in([*irregular, *set(enclosing)])).filter(
            is_counted | is_free
        )
        own |= stats_by_layer(spans.filter(pl.col("layer").is_in(irregular)), "cost_ns")
        whole = stats_by_layer(spans.filter(pl.col("layer").is_in(list(set(enclosing)))), "duration_ns")

    rows_of = defaultdict(list)
    for *row, network in layers:
        rows_of[network].append(row)
    found: dict[int | None, list[LayerSummary]] = {}
    for network, rows in rows_of.items():
        costs = [own.get(row[0], Stats()) for row in rows]
        time_ns = times.get(network) or sum(cost.total_ns for cost in costs)
        labels = layer_labels({row[0]: row[2] or "" for row in rows})
        found[network] = [
            LayerSummary._make(
                (*row, labels[row[0]], whole.get(row[0], cost), cost.total_ns, _share(row, cost, time_ns))
            )
            for row, cost in zip(rows, costs, strict=True)
        ]
    return found


def ran_asynchronously(trace: Trace, samples: NetworkSamples) -> bool:
    """Such a network has no whole inference, and its layers are given as they were seen."""
    if len(samples.inferences):
        return False
    process = trace.networks["process"][samples.network]
    return any(
        problem.kind == ProblemKind.ASYNCHRONOUS and problem.process == process for problem in trace.problems
    )


def _share(row: Sequence[object], cost: Stats, time_ns: int) -> float | None:
    role, timing = row[5:7]
    return cost.total_ns / time_ns if time_ns and role != Role.WAIT and timing != Timing.QUEUE else None


def totals_by(layers: Iterable[LayerSummary], field: str) -> list[Total]:
    """Sums the ranked layers by `backend` or `operator`, the costliest first."""
    groups = defaultdict(list)
    for layer in layers:
        if layer.share is not None and layer.stats.count:
            is_end = field == "operator" and not layer.operator and layer.role in (Role.INPUT, Role.OUTPUT)
            groups[layer.role.title() if is_end else getattr(layer, field)].append(layer)
    totals = (
        Total(name, len(group), sum(each.self_ns for each in group), sum(each.share or 0 for each in group))
        for name, group in groups.items()
    )
    return sorted(totals, key=lambda total: -total.total_ns)
