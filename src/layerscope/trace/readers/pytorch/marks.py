"""Finds the inferences in a trace of torch.profiler, which has no event for them."""

import numpy as np
import polars as pl

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.pytorch.events import MODULE, PYTHON

STEP = "ProfilerStep#"
_PRODUCTS = r"conv(\dd|olution|_transpose)|linear|matmul|::(addmm|bmm|mm)$|attention|transformer|lstm|gru"
_HOW_TO_MARK = 'Put each in `with record_function("inference"):` for exact latencies.'


def find_inferences(scopes: pl.DataFrame, operators: pl.DataFrame) -> tuple[pl.DataFrame, list[Problem]]:
    """Returns the name, thread, start_ns and duration_ns of each. Those of one name are of one network.

    `scopes` has the steps, annotations and modules, and says which are the outermost of their kind.
    """
    name = pl.col("name")
    scopes = scopes.filter("is_outermost").select("cat", "name", "thread", "start_ns", "duration_ns")
    steps = scopes.filter(name.str.starts_with(STEP)).with_columns(name=pl.lit(None, pl.String))
    annotations = scopes.filter(~name.str.starts_with(STEP), pl.col("cat") != PYTHON)
    modules = scopes.filter(cat=PYTHON).with_columns(name.str.strip_prefix(MODULE))
    repeated = [marks.filter(name.is_duplicated()) for marks in (annotations, modules)]
    products = operators.filter(name.str.contains(_PRODUCTS))
    for marks in (steps, *repeated, annotations, modules):
        if not marks.is_empty() and (marks is steps or _enclose_inferences(marks, products)):
            return marks.drop("cat"), []

    period = _period(operators.select(pl.struct("name", "shapes", "thread").hash()).to_series().to_numpy())
    if period is None:
        message = f"The trace does not mark its inferences, so it gives no latency. {_HOW_TO_MARK}"
        return steps.drop("cat"), [Problem(ProblemKind.ASSUMED, message)]
    firsts, lasts = operators[::period], operators[period - 1 :: period]
    duration_ns = lasts["start_ns"] + lasts["duration_ns"] - firsts["start_ns"]
    message = (
        f"The trace does not mark its inferences. The same operators run {firsts.height:,} times, and each "
        f"time counts as one. {_HOW_TO_MARK}"
    )
    marks = firsts.select(name=pl.lit(None, pl.String), thread="thread", start_ns="start_ns")
    return marks.with_columns(duration_ns=duration_ns), [Problem(ProblemKind.ASSUMED, message)]


def with_marks(operators: pl.DataFrame, marks: pl.DataFrame) -> pl.DataFrame:
    """Adds `mark`: the row of the mark in which each operator starts, if any. Both are in order of time."""
    ends = marks.with_row_index("mark").select(
        "mark", "thread", "start_ns", end_ns=pl.col("start_ns") + pl.col("duration_ns")
    )
    # A model can hand work to other threads. That is certain only if one thread runs all the inferences.
    by = None if marks["thread"].n_unique() == 1 else "thread"
    operators = operators.join_asof(ends, on="start_ns", by=by, check_sortedness=False, suffix="_of_mark")
    return operators.with_columns(mark=pl.when(pl.col("start_ns") <= pl.col("end_ns")).then("mark"))


def _enclose_inferences(marks: pl.DataFrame, products: pl.DataFrame) -> bool:
    """A mark can also be around a part of an inference, or around a step such as preprocessing.

    Most of the convolutions and matrix products then run between the marks. A warm-up before them is fine.
    """
    is_inside = with_marks(products, marks.sort("start_ns"))["mark"].is_not_null()
    if not is_inside.any():
        return products.is_empty()
    rows: list[int] = is_inside.arg_true().to_list()
    return 2 * len(rows) > rows[-1] - rows[0] + 1


def _period(keys: np.ndarray) -> int | None:
    """The length of the shortest part that, repeated, makes up the whole."""
    lengths = np.arange(1, len(keys) // 2 + 1)
    for length in lengths[len(keys) % lengths == 0].tolist():
        if np.array_equal(keys[length:], keys[:-length]):
            return int(length)
    return None
