"""Finds which executions are of the same layer, for profiles that do not list their layers."""

import polars as pl


def numbered(keys: pl.DataFrame) -> pl.Series:
    """Returns a number for each row, which is the same for rows that are alike.

    The numbers go in the order of the column `network`, and then of first appearance, as layers do.
    """
    different = keys.unique(maintain_order=True).sort("network", nulls_last=True, maintain_order=True)
    different = different.with_row_index("number")
    return keys.join(different, on=keys.columns, nulls_equal=True, maintain_order="left")["number"]
