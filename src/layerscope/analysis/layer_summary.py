"""Each layer's part in a network's time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.blocks import UNKNOWN_OPERATOR, layer_key
from layerscope.analysis.samples import Basis, NetworkSamples, layers_with
from layerscope.analysis.statistics import Stats, stats_by_layer, stats_of_rows, stats_of_total
from layerscope.text import layer_labels
from layerscope.trace.model import Process, Role, Timing, Trace
from layerscope.trace.operators import operator_family, passes_over_its_data

NEAR_ITS_BOUND = 0.5
_FEWEST_TICKS = 5


class Bound(StrEnum):
    COMPUTE = "compute"
    MEMORY = "memory"
    BEST_LAYER = "best-layer"  # the device's limits are not known, so the best layer of its kind stands in


class Rating(NamedTuple):
    """How near a layer comes to the fastest that it could be."""

    bound: Bound
    share_of_bound: float
    gain_ns: int  # the most that one inference could win, if the layer reached its bound
    limit_per_second: float  # in MACs or in bytes
    source: str  # how that limit was obtained
    best_layer: int | None = None
    reason: str | None = None  # why the layer can be faster than its bound, if it is

    @property
    def is_near(self) -> bool:
        return self.share_of_bound >= NEAR_ITS_BOUND


class KernelTotal(NamedTuple):
    name: str
    calls: int
    total_ns: int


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
    input_shapes: list[list[int]] | None
    output_shapes: list[list[int]] | None
    data_type: str | None
    macs: int | None
    weight_bytes: int | None
    activation_bytes: int | None
    model_index: int | None
    label: str  # the name, with the layer's number if another layer of the network has that name
    stats: Stats
    self_ns: int  # the total without nested spans
    typical_self_ns: int | None  # like `typical_ns`, without nested spans
    is_too_short: bool  # that time is mostly the rounding of a coarse clock, so it gives no rate
    share: float | None  # `self_ns` over the network's time; None for time that must not be ranked
    kernels: Sequence[KernelTotal]  # the costliest first
    rating: Rating | None = None

    @property
    def typical_ns(self) -> int | None:
        """The median time, or the mean where the input has only averages. None if it was not measured."""
        return None if self.timing == Timing.QUEUE else self.stats.typical_ns

    @property
    def macs_per_second(self) -> float | None:
        return self._per_second(self.macs)

    @property
    def bytes_moved(self) -> int | None:
        """The least that the layer must read and write, if its sizes tell that."""
        if not self.activation_bytes or not (self.macs or passes_over_its_data(self.operator)):
            return None
        return self.activation_bytes + (self.weight_bytes or 0)

    @property
    def bytes_per_second(self) -> float | None:
        return self._per_second(self.bytes_moved)

    @property
    def speed(self) -> float:
        """The rate by which layers of one kind are compared: MACs if it has them, or else bytes."""
        return self.macs_per_second or self.bytes_per_second or 0

    @property
    def device_rating(self) -> Rating | None:
        """Its rating, if that is against a limit of the device and not against another layer."""
        return self.rating if self.rating and self.rating.bound is not Bound.BEST_LAYER else None

    @property
    def most_gain_ns(self) -> int:
        """What an inference could win in this layer. Without a rating, that may be all of its time."""
        if self.rating:
            return self.rating.gain_ns
        return 0 if self.share is None else self.typical_self_ns or 0

    @property
    def kind(self) -> tuple[object, ...]:
        """The same for layers whose speeds can be compared."""
        return self.operator, self.backend, self.data_type, bool(self.macs), self._is_grouped_convolution()

    def _is_grouped_convolution(self) -> bool:
        """Some runtimes name all convolutions alike. In a full one, each output uses each channel."""
        if not (self.macs and self.input_shapes and self.output_shapes):
            return False
        image, output = self.input_shapes[0] or [], self.output_shapes[0] or []
        is_known = len(image) > 2 and all(size and size > 0 for size in (*image, *output))
        if operator_family(self.operator) != "Conv2D" or not is_known:
            return False
        # The channels are the second axis or the last.
        return all(self.macs // prod(output) % channels for channels in (image[1], image[-1]))

    def _per_second(self, amount: int | None) -> float | None:
        """A layer's sizes leave out the work of the layers inside it, so their time is left out too."""
        if not amount or not self.typical_self_ns or self.is_too_short:
            return None
        return amount * 1e9 / self.typical_self_ns

    def matches(self, text: str) -> bool:
        """`#62` matches the layer of that number. Other text may be in the name, operator or backend."""
        if re.fullmatch(r"#\d+", text):
            return text == f"#{self.layer}" or self.name.endswith(text)
        fields = self.label, self.operator or "", self.backend or ""
        return any(text.casefold() in field.casefold() for field in fields)


_TRACE_COLUMNS = LayerSummary._fields[: LayerSummary._fields.index("label")]


class Total(NamedTuple):
    """The layers of one backend, operator or block."""

    name: str | None
    layers: int
    total_ns: int
    share: float
    macs: int | None
    weight_bytes: int | None


def shortest_exact_ns(process: Process) -> int:
    """A shorter time is mostly the rounding of the process's clock."""
    return _FEWEST_TICKS * (process.clock_resolution_ns or 0)


def summarise_layers(
    trace: Trace, networks: Sequence[NetworkSamples]
) -> dict[int | None, list[LayerSummary]]:
    """Returns each network's layers, and under None the spans outside any inference."""
    own, with_nested = _layer_stats(trace, networks)
    kernels = _kernels(trace, networks)
    network_ns = dict(trace.network_totals["network", "total_ns"].rows())
    for samples in networks:
        if samples.basis is Basis.INFERENCES:
            network_ns[samples.network] = int(samples.steady_ns.sum())

    layers = trace.layers
    rows_of = defaultdict(list)
    for layer, network in enumerate(layers["network"].to_list()):
        rows_of[network].append(layer)
    names = [name or "" for name in layers["name"].to_list()]
    columns = [names if column == "name" else layers[column].to_list() for column in _TRACE_COLUMNS]
    described: list[tuple[Any, ...]] = list(zip(*columns, strict=True))
    is_queued = layers_with(trace, "timing", Timing.QUEUE)
    is_ranked = (~is_queued & ~layers_with(trace, "role", Role.WAIT)).tolist()

    found: dict[int | None, list[LayerSummary]] = defaultdict(list)
    for network, rows in rows_of.items():
        time_ns = network_ns.get(network) or sum(own[row].total_ns for row in rows if is_ranked[row])
        shortest_ns = 0
        if network is not None:
            shortest_ns = shortest_exact_ns(trace.processes[trace.networks["process"][network]])
        for layer, label in layer_labels({row: names[row] for row in rows}).items():
            cost = own[layer]
            stats = with_nested.get(layer, cost)
            typical_ns = None if is_queued[layer] else cost.typical_ns
            is_too_short = (cost.typical_ns or 0) < shortest_ns
            share = cost.total_ns / time_ns if time_ns and is_ranked[layer] else None
            figures = label, stats, cost.total_ns, typical_ns, is_too_short, share, kernels.get(layer, ())
            found[network].append(LayerSummary(*described[layer] + figures))
    return found


def _layer_stats(
    trace: Trace, networks: Sequence[NetworkSamples]
) -> tuple[dict[int, Stats], dict[int, Stats]]:
    """Returns the statistics of each layer's own time, and of the whole time of those that enclose others."""
    own: dict[int, Stats] = defaultdict(Stats)
    for samples in networks:
        if samples.basis is Basis.INFERENCES:
            stats = stats_of_rows(samples.cost_ns[:, samples.warmup :], samples.presence, samples.executions)
            own.update(zip(samples.layers.tolist(), stats, strict=True))

    def of_spans(layers: set[int], column: str) -> dict[int, Stats]:
        if not layers or trace.spans.is_empty():
            return {}
        spans = trace.spans["inference", "layer", column].filter(pl.col("layer").is_in(layers))
        return stats_by_layer(spans.filter(_is_in_statistics(trace, networks)), column)

    own |= of_spans(set(range(trace.layers.height)) - own.keys(), "cost_ns")
    # A wait inside a copy is no part of the copy.
    parents = trace.layers["parent"].filter(trace.layers["role"] != Role.WAIT.value).to_list()
    with_nested = of_spans(set(parents) - {None}, "duration_ns")

    inferences = dict(trace.network_totals["network", "inferences"].rows())
    for layer, executions, duration_ns, cost_ns in trace.layer_totals.rows():
        count = inferences.get(trace.layers["network"][layer], 0)
        own[layer] = stats_of_total(cost_ns, count)._replace(count=executions)
        with_nested[layer] = stats_of_total(duration_ns, count)._replace(count=executions)
    return own, with_nested


def _is_in_statistics(trace: Trace, networks: Sequence[NetworkSamples]) -> pl.Expr:
    """Returns a test for spans."""
    steady = [samples.inferences[samples.warmup :] for samples in networks]
    inferences = pl.Series(np.concatenate([np.empty(0, np.int64), *steady]), dtype=pl.UInt32)
    by_execution = [samples.network for samples in networks if samples.basis is Basis.EXECUTIONS]
    network = trace.layers["network"]
    layers = trace.layers["layer"].filter(network.is_null() | network.is_in(by_execution))
    return pl.col("inference").is_in(inferences.implode()) | pl.col("layer").is_in(layers.implode())


def _kernels(trace: Trace, networks: Sequence[NetworkSamples]) -> dict[int, list[KernelTotal]]:
    if trace.kernels.is_empty():
        return {}
    kernels = trace.spans.select("inference", "layer")[trace.kernels["span"]].hstack(trace.kernels)
    totals = (
        kernels.filter(_is_in_statistics(trace, networks))
        .group_by("layer", pl.col("name").fill_null(""))
        .agg(pl.len(), pl.sum("duration_ns"))
        .sort("duration_ns", "name", descending=[True, False])
    )
    found = defaultdict(list)
    for layer, *total in totals.rows():
        found[layer].append(KernelTotal(*total))
    return found


def totals_by(layers: Iterable[LayerSummary], by: str) -> list[Total]:
    """Sums the layers by `backend`, `operator` or `block`, the costliest first."""
    members: dict[str | None, list[LayerSummary]] = defaultdict(list)
    for layer in layers:
        if by == "backend":
            members[layer.backend].append(layer)
        else:
            name = layer_key(by, layer.name, layer.operator, layer.role)
            members[None if by == "operator" and name == UNKNOWN_OPERATOR else name].append(layer)
    totals = [
        Total(
            name=name,
            layers=len(alike),
            total_ns=sum(layer.self_ns for layer in alike),
            share=sum(layer.share or 0 for layer in alike),
            macs=known_sum(layer.macs for layer in alike),
            weight_bytes=known_sum(layer.weight_bytes for layer in alike),
        )
        for name, alike in members.items()
    ]
    return sorted(totals, key=lambda total: (-total.total_ns, -(total.macs or 0)))


def known_sum(values: Iterable[int | None]) -> int | None:
    """Returns None if none of the values is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None
