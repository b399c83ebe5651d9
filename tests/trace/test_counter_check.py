import numpy as np
import polars as pl
import pytest

from layerscope.trace.readers.armnn.pipe.loss import CounterCheck
from layerscope.wire.counter_directory import INFERENCES_RUN


@pytest.mark.parametrize(("count", "missing"), [(5.0, 4), (float("inf"), 0), (float("nan"), 0), (1e308, 0)])
def test_only_a_possible_count_shows_missing_inferences(count, missing):
    check = CounterCheck(came_on_late=False)
    check.add(pl.DataFrame({"name": INFERENCES_RUN, "time_ns": [20], "value": [count]}), np.array([10, 30]))
    assert check.missing(ended=True) == missing
