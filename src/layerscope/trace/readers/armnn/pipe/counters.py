"""Counter samples, with the names and meaning that the directories give them."""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import table
from layerscope.trace.readers.armnn.pipe.arrays import Ints
from layerscope.trace.readers.armnn.pipe.gather import COUNT, HIGHEST, LOWEST, SUM, GatheredStream
from layerscope.wire.counter_directory import ARMNN_CATEGORY, CounterClass, CounterDirectory


class _CounterMeaning(NamedTuple):
    uid: int
    name: str
    units: str | None = None
    delta: bool = False
    is_total: bool = False
    multiplier: float = 1.0


def counter_tables(gathered: GatheredStream) -> dict[str, Any]:
    """Returns those of the Trace's three tables of counters that have rows."""
    times, uids, raw = gathered.samples.take()
    if not len(times):
        return {}
    totals = gathered.sample_totals
    is_sampled = np.zeros(1 << 16, np.bool_) if totals is None else totals[:, COUNT] > 0
    is_sampled[uids] = True
    sampled = np.flatnonzero(is_sampled)
    meanings = _meanings(sampled.tolist(), gathered.stream.counter_directories)
    tracks = dict(zip(_CounterMeaning._fields, zip(*meanings, strict=True), strict=True))
    multipliers = tracks.pop("multiplier")

    track_of = np.zeros(sampled[-1] + 1, np.uint32)
    track_of[sampled] = np.arange(len(sampled))
    samples = pl.DataFrame({"uid": uids, "time_ns": times, "raw": raw, "track": track_of[uids]})
    if gathered.sample_jobs.length:
        rows, jobs = gathered.sample_jobs.take()
        no_jobs = pl.Series("job", dtype=pl.UInt64).clear(len(raw))
        samples = samples.with_columns(no_jobs.scatter(rows, jobs.view(np.uint64)))
    amount = pl.col("raw")
    if any(tracks["is_total"]):
        samples = samples.sort("time_ns", maintain_order=True)
        change = (amount.cast(pl.Int64) - amount.shift(fill_value=0).over("uid")) % (1 << 32)
        amount = pl.when(_by_track(tracks["is_total"], pl.Boolean)).then(change).otherwise(amount)
    samples = samples.with_columns(
        name=_by_track(tracks["name"], pl.Categorical),
        units=_by_track(tracks["units"], pl.Categorical),
        delta=_by_track(tracks["delta"], pl.Boolean),
    )
    # Last, so that the largest column can reuse the memory that those needed on the way.
    samples = samples.with_columns(value=amount * _by_track(multipliers, pl.Float64))
    tables = {
        "counter_tracks": table("counter_tracks", tracks, process=0),
        "counters": table("counters", samples, process=0),
    }
    if totals is not None:
        tables["counter_totals"] = _totals(totals[sampled], pl.Series(multipliers))
    return tables


def _by_track(values: tuple[Any, ...], dtype: type[pl.DataType]) -> pl.Expr:
    """Gives each sample its track's value. What all tracks agree on is a constant, which takes no memory."""
    if len(set(values)) == 1:
        return pl.lit(values[0], dtype)
    return pl.lit(pl.Series(values, dtype=dtype)).gather(pl.col("track"))


def _totals(of_tracks: Ints, multipliers: pl.Series) -> pl.DataFrame:
    def scaled(column: int) -> pl.Series:
        return pl.Series(of_tracks[:, column]) * multipliers

    totals = pl.select(
        track=pl.int_range(len(multipliers)),
        samples=pl.Series(of_tracks[:, COUNT]),
        total=scaled(SUM),
        min=pl.min_horizontal(scaled(LOWEST), scaled(HIGHEST)),  # a multiplier can be negative
        max=pl.max_horizontal(scaled(LOWEST), scaled(HIGHEST)),
        raw_total=pl.Series(of_tracks[:, SUM]),
    )
    return table("counter_totals", totals.filter(pl.col("samples") > 0))


def _meanings(uids: list[int], directories: list[CounterDirectory]) -> list[_CounterMeaning]:
    """Takes sorted uids. The latest directory counts, and a counter that none lists keeps its raw values."""
    meanings = {uid: _CounterMeaning(uid, f"counter {uid}") for uid in uids}
    unnamed = list(uids)
    for directory in reversed(directories):
        for category in directory.categories:
            for counter in category.counters:
                delta = counter.counter_class is CounterClass.DELTA
                is_total = delta and directory.running_totals and category.name == ARMNN_CATEGORY
                own = slice(bisect_left(unnamed, counter.uid), bisect_right(unnamed, counter.last_uid))
                for uid in unnamed[own]:
                    core = f" (core {uid - counter.uid})" if len(counter.uids) > 1 else ""
                    name = counter.name + core
                    meanings[uid] = _CounterMeaning(
                        uid, name, counter.units, delta, is_total, counter.multiplier
                    )
                del unnamed[own]
    return list(meanings.values())
