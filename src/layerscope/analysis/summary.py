"""Every number of a report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.analysis.critical_path import CriticalPath, critical_path
from layerscope.analysis.findings import Finding, find
from layerscope.analysis.layer_summary import LayerSummary, Total, summarise_layers, totals_by
from layerscope.analysis.samples import NetworkSamples, network_samples
from layerscope.analysis.statistics import Stats, stats_of
from layerscope.display import ShownInNotebooks
from layerscope.trace.model import Timing, Trace


class NetworkSummary(NamedTuple):
    """Statistics are over the whole inferences after the warm-up."""

    network: int
    process: int
    guid: int | None
    name: str
    inferences: int  # all that were seen, whole or not
    first_ns: int | None  # the first whole inference
    stats: Stats
    stdev_ns: int | None
    outside: Stats  # the time of an inference outside any span
    unattributed_ns: int  # in spans whose layer is not known
    layers: list[LayerSummary]
    backends: list[Total]
    operators: list[Total]
    critical_path: CriticalPath | None  # by each layer's mean time
    samples: NetworkSamples

    @property
    def per_second(self) -> float | None:
        """The throughput when inferences run back to back."""
        return self.stats.count * 1e9 / self.stats.total_ns if self.stats.total_ns else None


class CounterSummary(NamedTuple):
    process: int
    uid: int
    name: str
    units: str | None
    delta: bool
    samples: int
    total: float
    mean: float
    min: float
    max: float
    raw_total: int


@dataclass(frozen=True, eq=False, repr=False)
class Summary(ShownInNotebooks):
    trace: Trace
    networks: list[NetworkSummary]
    other_spans: list[LayerSummary]  # outside any inference
    counters: list[CounterSummary]
    findings: list[Finding]

    def __repr__(self) -> str:
        return f"<Summary networks={len(self.networks)}, findings={len(self.findings)}>"


def summarise(trace: Trace, warmup: int | None = None) -> Summary:
    """`warmup` inferences of each network stand apart from its statistics: by default one, if it has more."""
    samples = network_samples(trace, warmup)
    layers = summarise_layers(trace, samples)
    seen = np.bincount(trace.inferences["network"].to_numpy(), minlength=len(samples)).tolist()
    edges: list[list[tuple[int, int]]] = [[] for _ in samples]
    for network, producer, consumer in trace.connections.rows():
        edges[network].append((producer, consumer))
    networks = [
        _network(samples[index], process, guid, name, seen[index], layers.get(index, []), edges[index])
        for index, process, guid, name in trace.networks.rows()
    ]
    return Summary(trace, networks, layers.get(None, []), _counters(trace.counters), find(trace, networks))


def _network(
    samples: NetworkSamples,
    process: int,
    guid: int | None,
    name: str | None,
    seen: int,
    layers: list[LayerSummary],
    connections: list[tuple[int, int]],
) -> NetworkSummary:
    steady = slice(samples.warmup, None)
    durations = samples.duration_ns[steady]
    # A connected layer stands for the spans inside it too, unless those have connections of their own.
    connected = {layer for connection in connections for layer in connection}
    opened = {layer.parent for layer in layers if layer.layer in connected}
    totals = (layer.self_ns if layer.layer in opened else layer.stats.total_ns for layer in layers)
    times = [total // max(len(durations), 1) for total in totals]
    has_path = len(durations) and any(times) and all(layer.timing != Timing.QUEUE for layer in layers)
    return NetworkSummary(
        network=samples.network,
        process=process,
        guid=guid,
        name=name or f"network {samples.network}",
        inferences=seen,
        first_ns=int(samples.duration_ns[0]) if len(samples.duration_ns) else None,
        stats=stats_of(durations),
        stdev_ns=round(durations.std(ddof=1)) if len(durations) > 1 else None,
        outside=stats_of(np.maximum(durations - samples.covered_ns[steady], 0)),
        unattributed_ns=int(samples.unattributed_ns[steady].sum()),
        layers=layers,
        backends=totals_by(layers, "backend"),
        operators=totals_by(layers, "operator"),
        critical_path=critical_path([layer.layer for layer in layers], times, connections)
        if has_path
        else None,
        samples=samples,
    )


def _counters(samples: pl.DataFrame) -> list[CounterSummary]:
    if samples.is_empty():
        return []
    value = pl.col("value")
    grouped = samples.lazy().group_by("process", "uid")
    summaries = grouped.agg(
        pl.col("name", "units", "delta").first(),
        samples=pl.len(),
        total=value.sum(),
        mean=value.mean(),
        min=value.min(),
        max=value.max(),
        raw_total=pl.col("raw").cast(pl.Int64).sum(),
    )
    return [CounterSummary(*row) for row in sorted(summaries.collect().rows())]
