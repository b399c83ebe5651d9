"""All that is known about one layer: its sizes, times and neighbours, what bounds it, and what to try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.analysis.layer_advice import Suggestion, describe_bound, suggestions
from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.limits import GivenLimits
from layerscope.analysis.rating import RunLimits, rated
from layerscope.analysis.statistics import median
from layerscope.analysis.summary import NetworkSummary, Summary, summarise
from layerscope.errors import InputError
from layerscope.text import byte_size, counted, duration, listed, percent, quantity, shapes_text, shortened
from layerscope.trace.model import Role, Timing, Trace
from layerscope.trace.source import PathLike

_MOST_LISTED, _MOST_KERNELS, _MOST_SHAPES = 3, 5, 6
_KERNEL_SHARE = 0.03  # Smaller kernels share a line.
_BINS, _FEWEST_FOR_SPREAD, _LEVELS = 24, 8, " ▁▂▃▄▅▆▇█"


class Fact(NamedTuple):
    title: str
    text: str


class Explanation(NamedTuple):
    """`before` and `after` are rows of `Trace.layers`: the layers that feed this one, and that it feeds.

    Where the input has no connections, they are the layers that ran just before and just after it.
    """

    layer: LayerSummary
    network: int | None
    before: list[int]
    after: list[int]
    facts: list[Fact]
    suggestions: list[Suggestion]


def explain(
    source: Summary | Trace | PathLike | Sequence[PathLike],
    layer: int | str | None = None,
    *,
    warmup: int | None = None,
    limits: GivenLimits | None = None,
) -> Explanation:
    """Explains the layer with this row number, name or part of a name. The default is the costliest."""
    summary = source if isinstance(source, Summary) else summarise(source, warmup, limits=limits)
    explainer = Explainer(summary)
    return explainer.explain(explainer.find(layer))


class Explainer:
    """Explains any number of the layers of one summary, and shares the work between them.

    `for_viewer` leaves out the facts that the viewer draws itself: the histogram and the neighbours.
    """

    def __init__(self, summary: Summary, for_viewer: bool = False) -> None:
        self._summary = summary
        self._layers = {layer.layer: layer for layer in summary.all_layers}
        self._networks = [_NetworkExplainer(summary, network, for_viewer) for network in summary.networks]

    def find(self, wanted: int | str | None) -> int:
        """Returns the row of the costliest layer that has this label or name, or else that matches it."""
        layers = list(self._layers.values())
        if not layers:
            raise InputError(f"{self._summary.trace.metadata.source} has no layers to explain")
        if wanted is not None:
            text = f"#{wanted}" if isinstance(wanted, int) else wanted
            exact = [layer for layer in layers if text in (layer.label, layer.name, f"#{layer.layer}")]
            if not exact and text.isdecimal():
                exact = [layer for layer in layers if str(layer.layer) == text]
            layers = exact or [layer for layer in layers if layer.matches(text)]
            if not layers:
                raise InputError(f"no layer matches {text!r}. To list them, run layerscope report --all")
        return max(layers, key=lambda layer: (layer.share is not None, layer.self_ns, layer.macs or 0)).layer

    def explain(self, row: int) -> Explanation:
        layer = self._layers[row]
        network: int | None = self._summary.trace.layers["network"][row]
        if network is None:
            return Explanation(layer, None, [], [], list(_times(layer)), [])
        return self._networks[network].explain(layer)


@dataclass(frozen=True)
class _NetworkExplainer:
    summary: Summary
    network: NetworkSummary
    for_viewer: bool

    def explain(self, layer: LayerSummary) -> Explanation:
        before, after = self._neighbours.get(layer.layer, ([], []))
        titles = ("fed by", "feeds") if self.network.connections else ("runs after", "runs before")
        facts = [
            *_identity(layer, self.network.has_varying_shapes),
            *_times(layer),
            *self._share(layer),
            *self._distribution(layer),
            *_kernels(layer),
            self._listed("part of", [] if layer.parent is None else [layer.parent]),
            self._listed("contains", self._children.get(layer.layer, [])),
            *([] if self.for_viewer else map(self._listed, titles, (before, after))),
            Fact("speed", _speed(layer)),
            Fact("bound", describe_bound(self.summary, self.network, layer)),
        ]
        limits = self.summary.limits[self.network.process]
        advice = suggestions(self._facts, self._findings, limits, layer, self._best_of_kind.get(layer.layer))
        return Explanation(layer, self.network.network, before, after, [f for f in facts if f.text], advice)

    @cached_property
    def _facts(self) -> NetworkFacts:
        return NetworkFacts(self.summary.trace, self.network)

    @cached_property
    def _findings(self) -> list[Finding]:
        return [each for each in self.summary.findings if each.network in (self.network.network, None)]

    @cached_property
    def _layers(self) -> dict[int, LayerSummary]:
        return {layer.layer: layer for layer in self.network.layers}

    @cached_property
    def _best_of_kind(self) -> dict[int, LayerSummary]:
        return {
            layer.layer: self._layers[layer.rating.best_layer]
            for layer in rated(self.network.layers, RunLimits({}))
            if layer.rating and layer.rating.best_layer is not None
        }

    @cached_property
    def _ranks(self) -> dict[int, int]:
        ranked = sorted(self.network.ranked, key=lambda layer: -layer.self_ns)
        return {layer.layer: rank for rank, layer in enumerate(ranked, 1)}

    @cached_property
    def _children(self) -> dict[int | None, list[int]]:
        children: dict[int | None, list[int]] = {}
        for layer in self.network.layers:
            children.setdefault(layer.parent, []).append(layer.layer)
        return children

    @cached_property
    def _neighbours(self) -> dict[int, tuple[list[int], list[int]]]:
        neighbours: dict[int, tuple[list[int], list[int]]] = {row: ([], []) for row in self._layers}
        for first, second in dict.fromkeys(self.network.connections or self._successions()):
            if first in neighbours and second in neighbours and self._layers[first].role != Role.CONSTANT:
                neighbours[second][0].append(first)
                neighbours[first][1].append(second)
        return neighbours

    def _successions(self) -> Iterator[tuple[int, int]]:
        """Yields each two layers that ran one after the other, at one level, in the last whole inference."""
        if not len(self.network.samples.inferences):
            return
        spans = self.summary.trace.spans.select("inference", "thread", "layer", "start_ns")
        spans = spans.filter(pl.col("inference") == self.network.samples.inferences[-1]).sort("start_ns")
        previous: dict[tuple[int | None, int | None], int] = {}
        for thread, row in spans.select("thread", "layer").rows():
            if row in self._layers:
                level = thread, self._layers[row].parent
                if level in previous:
                    yield previous[level], row
                previous[level] = row

    def _listed(self, title: str, rows: list[int]) -> Fact:
        layers = [self._layers[row] for row in rows if row in self._layers]
        layers.sort(key=lambda layer: -layer.self_ns)
        parts = []
        for layer in layers:
            time = "" if layer.typical_ns is None else f" ({duration(layer.typical_ns)})"
            parts.append(shortened(layer.label, 50) + time)
        return Fact(title, listed(parts, _MOST_LISTED))

    def _share(self, layer: LayerSummary) -> Iterator[Fact]:
        if layer.layer not in self._ranks:
            return
        rank = f"rank {self._ranks[layer.layer]:,} of {len(self._ranks):,}"
        text = f"{percent(layer.share or 0)} of the time, {rank}"
        if layer.self_ns != layer.stats.total_ns:
            text += f", for its {duration(layer.typical_self_ns or 0)} without the layers inside it"
        yield Fact("share", text)

    def _distribution(self, layer: LayerSummary) -> Iterator[Fact]:
        """The layer's own time in each group of inferences, or its histogram if there is only one group."""
        if self.for_viewer and len(self.network.groups) == 1:
            return
        samples = self.network.samples
        row = int(np.searchsorted(samples.layers, layer.layer))
        if layer.layer not in samples.layers[row : row + 1] or layer.timing == Timing.QUEUE:
            return
        medians = []
        for group in self.network.groups:
            costs = group.samples.cost_ns[row, group.samples.warmup :]
            costs = costs[costs > 0]
            if len(costs):
                medians.append(f"{shortened(group.group.name)}: {duration(float(median(costs)))}")
            if len(self.network.groups) == 1 and len(costs) >= _FEWEST_FOR_SPREAD and np.ptp(costs):
                counts = np.histogram(costs, _BINS)[0]
                bars = "".join(_LEVELS[level] for level in np.ceil(counts / counts.max() * 8).astype(int))
                yield Fact("spread", f"{duration(costs.min())} {bars} {duration(costs.max())}")
        if len(self.network.groups) > 1:
            yield Fact("by group", listed(medians, _MOST_SHAPES))


def _identity(layer: LayerSummary, shapes_vary: bool) -> Iterator[Fact]:
    parts = [layer.operator or ("unknown" if layer.role == Role.COMPUTE else layer.role)]
    if layer.data_type:
        parts.append(f"in {layer.data_type}")
    if layer.backend:
        parts.append(f"on {layer.backend}")
    origin = "" if layer.model_index is None else f", operator {layer.model_index} of the model"
    yield Fact("operator", " ".join(parts) + origin)
    if layer.input_shapes or layer.output_shapes:
        # A reader gives a layer its bytes only if its shapes are the same in every execution.
        once = " in one of its executions" if shapes_vary and not layer.activation_bytes else ""
        yield Fact("shapes", f"{_shapes(layer.input_shapes)} → {_shapes(layer.output_shapes)}{once}")
    sizes = [quantity(layer.macs, "MAC")] if layer.macs else []
    for count, noun in ((layer.weight_bytes, "weights"), (layer.activation_bytes, "activations")):
        if count:
            sizes.append(f"{byte_size(count)} of {noun}")
    yield Fact("sizes", ", ".join(sizes))


def _shapes(shapes: list[list[int]] | None) -> str:
    if not shapes:
        return "?" if shapes is None else "none"
    more = f" and {len(shapes) - _MOST_SHAPES:,} more" if len(shapes) > _MOST_SHAPES else ""
    return shapes_text(shapes[:_MOST_SHAPES]) + more


def _times(layer: LayerSummary) -> Iterator[Fact]:
    stats = layer.stats
    if not stats.count or layer.typical_ns is None:
        return
    if stats.median_ns is None:
        figures = f"mean {duration(layer.typical_ns)}"
    elif stats.p90_ns is None:
        figures = duration(layer.typical_ns)
    else:
        figures = ", ".join(f"{name} {duration(ns or 0)}" for name, ns in stats.percentiles.items())
    yield Fact("time", f"{figures} ({counted(stats.count, 'execution')})")


def _kernels(layer: LayerSummary) -> Iterator[Fact]:
    """Each kernel's mean time, in the same unit as the layer's: an inference in which it ran."""
    stats = layer.stats
    runs = round(stats.total_ns / stats.mean_ns) if stats.mean_ns else max(stats.count, 1)
    least_ns = _KERNEL_SHARE * sum(kernel.total_ns for kernel in layer.kernels)
    shown = [kernel for kernel in layer.kernels[:_MOST_KERNELS] if kernel.total_ns >= least_ns]
    if len(shown) == len(layer.kernels) - 1:
        shown = list(layer.kernels)
    for index, kernel in enumerate(shown):
        calls = f" in {kernel.calls / runs:,.0f} calls" if kernel.calls >= 1.5 * runs else ""
        text = f"{shortened(kernel.name, 200)}: {duration(kernel.total_ns / runs)}{calls}"
        yield Fact("" if index else "kernels", text)
    if rest := layer.kernels[len(shown) :]:
        time = duration(sum(each.total_ns for each in rest) / runs)
        yield Fact("" if shown else "kernels", f"{len(rest):,} small ones: {time}")


def _speed(layer: LayerSummary) -> str:
    rates = ((layer.macs_per_second, "MAC/s"), (layer.bytes_per_second, "B/s"))
    return ", ".join(quantity(rate, unit) for rate, unit in rates if rate)
