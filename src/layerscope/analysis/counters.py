"""The totals of each counter."""

from typing import NamedTuple

import polars as pl

from layerscope.trace.model import Trace


class CounterSummary(NamedTuple):
    process: int
    uid: int | None
    name: str
    units: str | None
    delta: bool
    samples: int
    total: float
    mean: float
    min: float
    max: float
    raw_total: int


def summarise_counters(trace: Trace) -> list[CounterSummary]:
    if trace.counters.is_empty():
        return []
    listed = trace.counters.lazy().group_by("track")
    totals = listed.agg(
        samples=pl.len().cast(pl.Int64),
        total=pl.sum("value"),
        min=pl.min("value"),
        max=pl.max("value"),
        raw_total=pl.col("raw").cast(pl.Int64).sum(),
    )
    if trace.counter_totals.height:
        both = pl.concat([totals, trace.counter_totals.lazy()]).group_by("track")
        totals = both.agg(pl.sum("samples", "total"), pl.min("min"), pl.max("max"), pl.sum("raw_total"))
    tracks = trace.counter_tracks["process", "uid", "name", "units", "delta"].rows()
    found = []
    for track, samples, total, low, high, raw_total in sorted(totals.collect().rows()):
        figures = samples, total, total / samples, low, high, raw_total
        found.append(CounterSummary._make(tracks[track] + figures))
    return sorted(found, key=lambda each: (each.process, -1 if each.uid is None else each.uid))
