"""Exact statistics of durations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from layerscope.analysis.groups import Ints

_BLOCK_CELLS = 1 << 19
_QUANTILES = (0, 0.5, 0.9, 0.99, 1)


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
    def per_second(self) -> float | None:
        return self.count * 1e9 / self.total_ns if self.total_ns else None


def median(values: ArrayLike) -> NDArray[np.float64]:
    """Returns the median along the last axis. `np.median` would import `numpy.ma`, which slows start-up."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2)


def stats_of(values: Ints) -> Stats:
    return next(stats_of_rows(values[None, :], np.array([len(values)])))


def stats_of_total(total_ns: int, count: int) -> Stats:
    """A total gives a mean, and nothing else."""
    return Stats(count, total_ns, _mean(total_ns, count)) if count else Stats()


def _mean(total: int, count: int) -> int:
    return (2 * total + count) // (2 * count)


def stats_of_rows(rows: Ints, counts: Ints) -> Iterator[Stats]:
    """Only the `counts` largest values of each row are real; the others are zeros that fill it up."""
    width = rows.shape[1]
    if not width:
        yield from [Stats()] * len(rows)
        return
    step = _BLOCK_CELLS // width + 1
    for first in range(0, len(rows), step):
        block, count = rows[first : first + step], counts[first : first + step, None]
        # Numbers of 32 bits sort twice as fast.
        ordered = block.astype(np.uint32 if block.max() < 1 << 32 else np.int64)
        ordered.sort()
        places = np.minimum(width - count + np.maximum(count - 1, 0) * np.array(_QUANTILES), width - 1)
        below, above = (
            np.take_along_axis(ordered, rounded(places).astype(np.intp), 1).astype(np.int64)
            for rounded in (np.floor, np.ceil)
        )
        quantiles = below + np.floor((above - below) * (places % 1) + 0.5).astype(np.int64)
        for size, total, values in zip(
            count[:, 0].tolist(), block.sum(1).tolist(), quantiles.tolist(), strict=True
        ):
            if size == 1:
                yield Stats(1, total, mean_ns=total, min_ns=total, median_ns=total, max_ns=total)
            else:
                yield Stats(size, total, _mean(total, size), *values) if size else Stats()


def stats_by_layer(spans: pl.DataFrame, column: str) -> dict[int, Stats]:
    """For the few layers that are not in the samples. Spans of one inference add up to one value."""
    values = spans.group_by(
        "layer", pl.col("inference").cast(pl.Int64).fill_null(-1 - pl.int_range(pl.len()))
    )
    lists = (
        values.agg(pl.col(column).sum(), spans=pl.len()).group_by("layer").agg(column, pl.col("spans").sum())
    )
    found: dict[int, Stats] = {}
    for (size,), alike in lists.group_by(pl.col(column).list.len().alias("size")):
        rows = alike[column].explode().to_numpy().reshape(-1, size)
        stats = stats_of_rows(rows, np.full(len(rows), size))
        found |= {
            layer: each._replace(count=count)
            for layer, count, each in zip(alike["layer"], alike["spans"], stats, strict=True)
        }
    return found
