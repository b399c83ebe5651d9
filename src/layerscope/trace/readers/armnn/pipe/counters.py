"""Counter samples, with the names and meaning that the directories give them."""

from typing import Any

import numpy as np
import polars as pl

from layerscope.trace.model import ID, table
from layerscope.trace.readers.armnn.pipe.gather import COUNT, HIGHEST, LOWEST, SUM, GatheredStream
from layerscope.wire.counter_directory import ARMNN_CATEGORY, CounterClass, CounterDirectory

_MEANING = {
    "name": pl.Categorical,
    "units": pl.Categorical,
    "delta": pl.Boolean,
    "multiplier": pl.Float64,
    "is_total": pl.Boolean,
}
Meaning = tuple[str, str | None, bool, float, bool]


def counter_tables(gathered: GatheredStream) -> dict[str, Any]:
    """Returns the Trace's three tables of counters."""
    times, uids, raw = gathered.samples.take()
    if not len(times):
        return {"counters": table("counters")}
    frame = pl.DataFrame({"uid": uids, "time_ns": times, "raw": raw})
    if gathered.sample_jobs.length:
        rows, jobs = gathered.sample_jobs.take()
        no_jobs = pl.Series("job", dtype=pl.UInt64).clear(len(raw))
        frame = frame.with_columns(no_jobs.scatter(rows, jobs.view(np.uint64)))

    sampled, totals = frame["uid"].unique().sort(), gathered.sample_totals
    if totals is not None:
        sampled = sampled.append(pl.Series(np.flatnonzero(totals[:, COUNT]), dtype=pl.UInt16)).unique().sort()
    meanings = _meanings(sampled.to_numpy(), gathered.stream.counter_directories)
    known = pl.DataFrame(list(meanings.values()), schema=_MEANING, orient="row")
    place_of = np.zeros(1 << 16, np.uint32)
    place_of[sampled.to_numpy()] = np.arange(len(sampled))
    places = pl.Series(place_of).gather(frame["uid"])
    # What all counters agree on stays a constant, which takes no memory.
    frame = frame.with_columns(
        pl.lit(column[0], column.dtype).alias(column.name)
        if column.n_unique() == 1
        else column.gather(places)
        for column in known
    ).with_columns(track=places)

    amount = pl.col("raw")
    if known["is_total"].any():
        frame = frame.sort("time_ns", maintain_order=True)
        change = (amount.cast(pl.Int64) - amount.shift(fill_value=0).over("uid")) % (1 << 32)
        amount = pl.when("is_total").then(change).otherwise(amount)
    process = pl.lit(0, ID)
    return {
        "counter_totals": table("counter_totals")
        if totals is None
        else _totals(totals[sampled.to_numpy()], known),
        "counter_tracks": table("counter_tracks", known.with_columns(sampled, process=process)),
        "counters": table(
            "counters", frame.with_columns(process=process, value=amount * pl.col("multiplier"))
        ),
    }


def _totals(of_tracks: np.ndarray, known: pl.DataFrame) -> pl.DataFrame:
    def scaled(column: int) -> pl.Series:
        return pl.Series(of_tracks[:, column]) * known["multiplier"]

    totals = pl.select(
        track=pl.int_range(known.height),
        samples=pl.Series(of_tracks[:, COUNT]),
        total=scaled(SUM),
        min=pl.min_horizontal(scaled(LOWEST), scaled(HIGHEST)),  # a multiplier can be negative
        max=pl.max_horizontal(scaled(LOWEST), scaled(HIGHEST)),
        raw_total=pl.Series(of_tracks[:, SUM]),
    )
    return table("counter_totals", totals.filter(pl.col("samples") > 0))


def _meanings(uids: np.ndarray, directories: list[CounterDirectory]) -> dict[int, Meaning]:
    """A counter that no directory lists keeps its raw values."""
    meanings: dict[int, Meaning] = {uid: (f"counter {uid}", None, False, 1.0, False) for uid in uids.tolist()}
    unnamed = np.ones(len(uids), np.bool_)
    for directory in reversed(directories):
        for category in directory.categories:
            is_total = directory.running_totals and category.name == ARMNN_CATEGORY
            for counter in category.counters:
                first, end = np.searchsorted(uids, [counter.uid, counter.last_uid + 1])
                delta = counter.counter_class is CounterClass.DELTA
                for uid in uids[first:end][unnamed[first:end]].tolist():
                    core = f" (core {uid - counter.uid})" if len(counter.uids) > 1 else ""
                    meanings[uid] = (
                        counter.name + core,
                        counter.units,
                        delta,
                        counter.multiplier,
                        is_total and delta,
                    )
                unnamed[first:end] = False
    return meanings
