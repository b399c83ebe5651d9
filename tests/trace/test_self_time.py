import numpy as np
import pytest

from layerscope.trace.self_time import NO_PARENT, enclosing_spans, self_times


@pytest.mark.parametrize("seed", range(20))
def test_self_times_equal_a_count_of_the_moments_that_no_child_covers(seed):
    rng = np.random.default_rng(seed)
    start, duration = rng.integers(0, 50, (2, 12))
    parents = np.array([rng.integers(NO_PARENT, row) for row in range(12)])
    moments = [set(range(begin, begin + length)) for begin, length in zip(start, duration, strict=True)]
    expected = [
        len(moments[row].difference(*(moments[child] for child in np.flatnonzero(parents == row))))
        for row in range(12)
    ]
    assert self_times(start, duration, parents).tolist() == expected


def test_a_parent_is_the_innermost_span_on_the_same_thread():
    spans = [(1, 12, 3), (1, 10, 10), (1, 0, 100), (2, 11, 1), (1, 10, 10), (1, 30, 5), (1, 100, 5)]
    assert enclosing_spans(*np.array(spans).T).tolist() == [4, 2, NO_PARENT, NO_PARENT, 1, 2, NO_PARENT]


def test_no_spans():
    nothing = np.empty(0, np.int64)
    assert self_times(nothing, nothing, enclosing_spans(nothing, nothing, nothing)).tolist() == []
