"""Every number of a report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import polars as pl

from layerscope.analysis.counters import CounterSummary, summarise_counters
from layerscope.analysis.critical_path import CriticalPath, critical_path
from layerscope.analysis.findings import Finding, find
from layerscope.analysis.group_summary import Generation, GroupSummary, generation_of, summarise_group
from layerscope.analysis.layer_summary import LayerSummary, Total, summarise_layers, totals_by
from layerscope.analysis.limits import GivenLimits
from layerscope.analysis.rating import RunLimits, limits_of, rated
from layerscope.analysis.samples import Basis, NetworkSamples, network_samples
from layerscope.analysis.statistics import Stats, stats_of, stats_of_total
from layerscope.display import ShownInNotebooks
from layerscope.errors import InputError
from layerscope.text import shortened
from layerscope.trace.load import load
from layerscope.trace.model import Timing, Trace
from layerscope.trace.source import PathLike

# Inferences ran at once if their times add up to this many times the length of the run.
_AT_ONCE = 1.2


@dataclass(frozen=True, eq=False)
class NetworkSummary:
    """Statistics are over the whole inferences after the warm-up."""

    network: int
    process: int
    guid: int | None
    name: str
    inferences: int  # all that were seen, whole or not
    failed: int
    first_ns: int | None  # the first whole inference
    stats: Stats
    stdev_ns: int | None
    is_sum_of_layers: bool  # the input has no latency, so `stats` is the time of all layers
    unprofiled: Stats  # inferences that were timed with the profiler off
    outside: Stats  # the time of an inference that no layer accounts for
    unattributed_ns: int  # in spans whose layer is not known
    basis: Basis
    layers: list[LayerSummary]
    connections: list[tuple[int, int]]  # of a producer and a consumer
    groups: list[GroupSummary]
    samples: NetworkSamples

    @property
    def only_group(self) -> str | None:
        return self.samples.only_group

    @property
    def is_cold(self) -> bool:
        """Whether its only inference is the first, which includes one-off work."""
        return self.inferences == self.stats.count == 1 and self.basis is not Basis.AVERAGES

    @cached_property
    def has_only_sizes(self) -> bool:
        """Whether it never ran, and is known only by its sizes, as from a model file."""
        has_run = self.inferences or any(layer.stats.count for layer in self.layers)
        return not has_run and any(layer.output_shapes or layer.weight_bytes for layer in self.layers)

    @property
    def has_varying_work(self) -> bool:
        """Whether its inferences differ in their label or their input shapes."""
        return len(self.groups) > 1 or any(each.group.sizes is not None for each in self.groups)

    @property
    def has_varying_shapes(self) -> bool:
        """Whether a layer's shapes can differ within the run, also in groups that are left out."""
        return self.has_varying_work or self.only_group is not None

    @property
    def latency_ns(self) -> int | None:
        """The best figure that the input has: the median without the profiler, with it, or the mean."""
        return (self.unprofiled if self.unprofiled.count else self.stats).typical_ns

    @property
    def profiler_added_ns(self) -> int | None:
        """None also for a first inference alone, whose one-off work is not the profiler's."""
        if self.unprofiled.median_ns is None or self.stats.median_ns is None or self.is_cold:
            return None
        return self.stats.median_ns - self.unprofiled.median_ns

    @property
    def profiler_explains_outside(self) -> bool:
        """Whether what the profiler adds can explain most of the time outside layers."""
        return 2 * (self.profiler_added_ns or 0) > (self.outside.mean_ns or 0)

    @property
    def per_second(self) -> float | None:
        """The throughput when inferences run back to back, which inferences that ran at once do not tell."""
        starts, durations = self.samples.start_ns, self.samples.duration_ns
        ran_at_once = len(starts) and durations.sum() > _AT_ONCE * ((starts + durations).max() - starts[0])
        return None if self.is_cold or self.is_sum_of_layers or ran_at_once else self.stats.per_second

    @cached_property
    def critical_path(self) -> CriticalPath | None:
        """By each layer's mean time."""
        if not self.connections or not self.stats.count or self.basis is Basis.EXECUTIONS:
            return None
        # A connected layer stands for the spans inside it too, unless those have connections of their own.
        layers, connected = self.layers, set(chain.from_iterable(self.connections))
        opened = {layer.parent for layer in layers if layer.layer in connected}
        totals = [layer.self_ns if layer.layer in opened else layer.stats.total_ns for layer in layers]
        times = [total // self.stats.count for total in totals]
        if not any(times) or Timing.QUEUE in self.timings:
            return None
        return critical_path([layer.layer for layer in layers], times, self.connections)

    @cached_property
    def timings(self) -> set[str]:
        return {layer.timing for layer in self.layers}

    @cached_property
    def ranked(self) -> list[LayerSummary]:
        """The layers that have a share of the time."""
        return [layer for layer in self.layers if layer.share is not None and layer.stats.count]

    @cached_property
    def generation(self) -> Generation | None:
        return generation_of(self.groups)

    @property
    def backends(self) -> list[Total]:
        return self.totals("backend")

    @property
    def operators(self) -> list[Total]:
        return self.totals("operator")

    def totals(self, by: str) -> list[Total]:
        """Sums the layers by `backend`, `operator` or `block`."""
        return totals_by(self.layers if self.has_only_sizes else self.ranked, by)


@dataclass(frozen=True, eq=False, repr=False)
class Summary(ShownInNotebooks):
    trace: Trace
    networks: list[NetworkSummary]
    other_spans: list[LayerSummary]  # outside any inference
    findings: list[Finding]
    limits: list[RunLimits]  # of each process

    @cached_property
    def counters(self) -> list[CounterSummary]:
        return summarise_counters(self.trace)

    @property
    def all_layers(self) -> list[LayerSummary]:
        """One for each row of `Trace.layers`."""
        layers = [*(layer for each in self.networks for layer in each.layers), *self.other_spans]
        return sorted(layers, key=lambda layer: layer.layer)

    def layer_table(self) -> pl.DataFrame:
        """Returns the report's table of layers, with every figure, as a data frame."""
        rows = [_figures(layer) for layer in self.all_layers]
        return self.trace.layers.drop("workload_guid").hstack(pl.DataFrame(rows, _FIGURES, orient="row"))

    def __repr__(self) -> str:
        return f"<Summary networks={len(self.networks)}, findings={len(self.findings)}>"


_FIGURES = {
    "label": pl.String,
    **dict.fromkeys((*Stats._fields, "self_ns"), pl.Int64),
    **dict.fromkeys(("share", "macs_per_second", "bytes_per_second"), pl.Float64),
    "bound": pl.String,
    "share_of_bound": pl.Float64,
    "gain_ns": pl.Int64,
}


def _figures(layer: LayerSummary) -> tuple[object, ...]:
    rating = layer.rating
    bound = (rating.bound.value, rating.share_of_bound, rating.gain_ns) if rating else (None, None, None)
    rates = layer.macs_per_second, layer.bytes_per_second
    return layer.label, *layer.stats, layer.self_ns, layer.share, *rates, *bound


def summarise(
    trace: Trace | PathLike | Sequence[PathLike],
    warmup: int | None = None,
    *,
    group: str | None = None,
    limits: GivenLimits | None = None,
) -> Summary:
    """Works out the report of a Trace, or of the files at these paths.

    `warmup` inferences of each network stay out of its statistics: by default the first, if a later one has
    the same inputs. `group` keeps only the inferences of the group with that name.
    """
    if not isinstance(trace, Trace):
        trace = load(trace) if isinstance(trace, str | os.PathLike) else load(*trace)
    run_limits = [limits_of(process, limits or GivenLimits()) for process in trace.processes]
    samples = network_samples(trace, warmup)
    if group is not None:
        samples = _only_group(samples, group)
    layers = summarise_layers(trace, samples)
    networks = _networks(trace, samples, layers, run_limits)
    return Summary(trace, networks, layers[None], find(trace, networks), run_limits)


def _only_group(networks: list[NetworkSamples], name: str) -> list[NetworkSamples]:
    """A network that has no such group keeps all its inferences."""
    names = dict.fromkeys(group.name for samples in networks for group in samples.groups)
    if name not in names:
        known = shortened(", ".join(names), 200) or "none"
        raise InputError(f"there is no group of inferences named {name!r}. The groups are: {known}")
    return [
        next((samples.of_group(group) for group in samples.groups if group.name == name), samples)
        for samples in networks
    ]


def _networks(
    trace: Trace,
    all_samples: list[NetworkSamples],
    layers_of: dict[int | None, list[LayerSummary]],
    limits: list[RunLimits],
) -> list[NetworkSummary]:
    connections: list[list[tuple[int, int]]] = [[] for _ in all_samples]
    for network, producer, consumer in trace.connections.rows():
        connections[network].append((producer, consumer))
    averages = {row["network"]: row for row in trace.network_totals.to_dicts()}

    networks = []
    for network, process, guid, name in trace.networks["network", "process", "guid", "name"].rows():
        samples, layers = all_samples[network], rated(layers_of[network], limits[process])
        durations, groups = samples.steady_ns, [summarise_group(samples, group) for group in samples.groups]
        stats = groups[0].stats if len(groups) == 1 else stats_of(durations)
        stdev_ns = round(durations.std(ddof=1)) if len(durations) > 1 else None
        outside = Stats()
        if samples.basis is Basis.INFERENCES:
            outside = stats_of(samples.outside_ns[samples.warmup :])
        if row := averages.get(network):
            stats, stdev_ns = stats_of_total(row["total_ns"], row["inferences"]), row["stdev_ns"]
            stats = stats._replace(min_ns=row["min_ns"], max_ns=row["max_ns"])
            if not row["is_sum_of_layers"]:
                outside_ns = stats.total_ns - sum(layer.self_ns for layer in layers)
                outside = stats_of_total(max(outside_ns, 0), stats.count)
        summary = NetworkSummary(
            network=network,
            process=process,
            guid=guid,
            name=name or f"network {network}",
            inferences=stats.count if row else samples.started,
            failed=samples.failed,
            first_ns=int(samples.duration_ns[0]) if len(samples.duration_ns) else None,
            stats=stats,
            stdev_ns=stdev_ns,
            is_sum_of_layers=bool(row and row["is_sum_of_layers"]),
            unprofiled=Stats() if samples.unprofiled_ns is None else stats_of(samples.unprofiled_ns),
            outside=outside,
            unattributed_ns=int(samples.unattributed_ns[samples.warmup :].sum()),
            basis=samples.basis,
            layers=layers,
            connections=connections[network],
            groups=groups,
            samples=samples,
        )
        networks.append(summary)
    return networks
