"""Exact statistics of durations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_BLOCK_CELLS = 1 << 19
_QUANTILES = np.array([0, 0.5, 0.9, 0.99, 1])


class Stats(NamedTuple):
    """Percentiles interpolate between the two nearest values, and round to a nanosecond.

    A single value has no p90 or p99.
    """

    count: int = 0  # type: ignore[assignment]
    total_ns: int = 0
    mean_ns: int | None = None
    min_ns: int | None = None
    median_ns: int | None = None
    p90_ns: int | None = None
    p99_ns: int | None = None
    max_ns: int | None = None

    @property
    def typical_ns(self) -> int | None:
        """The median, or the mean where only a total is known."""
        return self.mean_ns if self.median_ns is None else self.median_ns

    @property
    def percentiles(self) -> dict[str, int | None]:
        return {"median": self.median_ns, "p90": self.p90_ns, "p99": self.p99_ns}

    @property
    def per_second(self) -> float | None:
        return self.count * 1e9 / self.total_ns if self.total_ns else None


def median(values: ArrayLike) -> Floats:
    """Returns the median along the last axis. `np.median` would import `numpy.ma`, which slows start-up."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def quantile(ordered: NDArray[Any], share: Floats | float) -> Floats:
    """Returns a quantile of each sorted row. `share` is from 0 to 1, and may be one for each row."""
    below, rise = _interpolate(ordered, np.reshape(share, (-1, 1)) * (ordered.shape[1] - 1))
    return np.ravel(below + rise)


def _interpolate(ordered: NDArray[Any], places: Floats) -> tuple[NDArray[Any], Floats]:
    """Returns the value before each place in a row, and what to add to it. Apart, integers stay exact."""
    rows = np.arange(len(ordered))[:, None]
    below, above = ordered[rows, places.astype(np.intp)], ordered[rows, np.ceil(places).astype(np.intp)]
    return below, (above - below) * (places % 1)


def stats_of(values: Ints) -> Stats:
    if not len(values):
        return Stats()
    count = np.array([len(values)])
    return next(stats_of_rows(values[None], count, count))


def stats_of_total(total_ns: int, count: int) -> Stats:
    """A total gives a mean, and nothing else."""
    return Stats(count, total_ns, _mean(total_ns, count)) if count else Stats()


def _mean(total: int, count: int) -> int:
    return (2 * total + count) // (2 * count)


def stats_of_rows(rows: Ints, sizes: Ints, counts: Ints) -> Iterator[Stats]:
    """Only the `sizes` largest values of each row are real; the others are zeros that fill it up.

    A value can be the sum of several executions, so `counts` gives each row's `Stats.count`.
    """
    width = rows.shape[1]
    if not width:
        yield from [Stats()] * len(rows)
        return
    step = _BLOCK_CELLS // width + 1
    for first in range(0, len(rows), step):
        part = slice(first, first + step)
        block, real = rows[part], np.maximum(sizes[part, None], 1)
        # Numbers of 32 bits sort twice as fast.
        ordered = block.astype(np.uint32 if block.max() < 1 << 32 else np.int64)
        ordered.sort()
        below, rise = _interpolate(ordered, width - real + (real - 1) * _QUANTILES)
        quantiles = below + np.floor(rise + 0.5).astype(np.int64)
        columns = sizes[part].tolist(), counts[part].tolist(), block.sum(1).tolist(), quantiles.tolist()
        for size, count, total, values in zip(*columns, strict=True):
            if size > 1:
                yield Stats(count, total, _mean(total, size), *values)
            elif size == 1:
                yield Stats(count, total, mean_ns=total, min_ns=total, median_ns=total, max_ns=total)
            else:
                yield Stats()


def stats_by_layer(spans: pl.DataFrame, column: str) -> dict[int, Stats]:
    """For the few layers that are not in the samples. Spans of one inference add up to one value."""
    inference_or_own_number = pl.col("inference").cast(pl.Int64).fill_null(-1 - pl.int_range(pl.len()))
    values = spans.group_by("layer", inference_or_own_number).agg(pl.sum(column), spans=pl.len())
    lists = values.group_by("layer").agg(column, pl.sum("spans"))
    found: dict[int, Stats] = {}
    for (size,), alike in lists.group_by(pl.col(column).list.len().alias("size")):
        rows = alike[column].explode().to_numpy().reshape(-1, size)
        stats = stats_of_rows(rows, np.full(len(rows), size), alike["spans"].to_numpy())
        found.update(zip(alike["layer"], stats, strict=True))
    return found
