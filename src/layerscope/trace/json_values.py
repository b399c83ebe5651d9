"""What the readers of JSON formats share."""

import msgspec
import polars as pl

# What msgspec raises for JSON that is damaged or has the wrong types, is not UTF-8, or is nested too deep.
JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def _nanoseconds(microseconds: str) -> pl.Expr:
    """A float has too few digits for the product, so the whole microseconds are multiplied as integers."""
    whole = pl.col(microseconds).floor()
    return whole.cast(pl.Int64) * 1000 + ((pl.col(microseconds) - whole) * 1000).round().cast(pl.Int64)


# The columns that the `ts` and `dur` of events in Chrome's trace format become.
TIMES_IN_NANOSECONDS = {"start_ns": _nanoseconds("ts"), "duration_ns": _nanoseconds("dur")}
