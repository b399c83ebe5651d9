from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from layerscope.analysis.lanes import assign_lanes, placed_kernels
from layerscope.trace.model import Process, Trace, table


def lanes_of(slices):
    return assign_lanes(*np.array(slices, np.int64).reshape(-1, 3).T)


def test_nested_slices_share_a_lane_and_a_partial_overlap_does_not():
    lanes = lanes_of([(0, 0, 4), (0, 0, 10), (0, 4, 6), (0, 8, 5), (1, 9, 5), (0, 13, 1)])
    assert lanes.lane.tolist() == [0, 0, 0, 1, 0, 0]
    assert lanes.depth.tolist() == [1, 0, 1, 0, 0, 0]
    assert lanes.order.tolist() == [1, 0, 2, 3, 5, 4]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-5, 30), st.integers(0, 20)), max_size=40))
def test_slices_of_a_lane_are_apart_or_nested(slices):
    lane, depth, _ = lanes_of(slices)
    for a, b in combinations(np.argsort(depth), 2):
        (track_a, start_a, length_a), (track_b, start_b, length_b) = slices[a], slices[b]
        if (track_a, lane[a]) == (track_b, lane[b]):
            apart = start_a + length_a <= start_b or start_b + length_b <= start_a
            inside = depth[a] < depth[b] and start_a <= start_b and start_b + length_b <= start_a + length_a
            assert apart or inside


def test_a_wide_staircase_takes_as_many_lanes_as_overlap():
    lanes = lanes_of([(0, start, 100) for start in range(1000)])
    assert lanes.lane.tolist() == [start % 100 for start in range(1000)]


def test_gpu_kernels_wait_for_the_queue_and_cpu_kernels_do_not():
    trace = Trace(
        processes=(Process("log", "event-log"),),
        layers=table("layers", {"timing": ["kernels", "wall"]}),
        spans=table("spans", {"layer": [0, 0, 1, 0], "thread": [0] * 4, "start_ns": [10, 0, 20, 1000]}),
        kernels=table("kernels", {"span": [0, 1, 1, 2, 2, 3], "duration_ns": [50, 100, 30, 3, 4, 5]}),
    )
    kernels = placed_kernels(trace)
    assert kernels["start_ns"].to_list() == [130, 0, 100, 20, 23, 1000]
    assert kernels["on_gpu"].to_list() == [True, True, True, False, False, True]
    assert placed_kernels(Trace(trace.processes)).is_empty()
