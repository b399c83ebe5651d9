import numpy as np
import pytest

from layerscope.reporters.export import timeline as export_timeline
from layerscope.reporters.viewer.timeline import SliceTrack, build_timeline
from layerscope.reporters.viewer.windows import TimeWindow, find, tile
from layerscope.trace.combine import combine
from layerscope.trace.load import load
from tests.support import CAPTURES, EVENT_LOGS
from tests.viewer.traces import long_run, run_of


def whole(timeline, columns, exact_up_to=0):
    return tile(
        timeline, TimeWindow(0, timeline.length_ns, columns, range(len(timeline.tracks)), exact_up_to)
    )


@pytest.mark.parametrize(
    "path",
    [
        CAPTURES / "23.08-threads.pipe",
        CAPTURES / "unusual/23.08-async.pipe",
        EVENT_LOGS / "20.08-resnet-neon.json",
    ],
)
def test_a_fine_window_holds_every_span_exactly(path):
    trace = load(path)
    timeline = build_timeline(trace)
    shown = [
        (start + timeline.origins[0], duration, layer)
        for track, entries in zip(timeline.tracks, whole(timeline, 1, 10**6)["tracks"], strict=True)
        if isinstance(track, SliceTrack) and track.kind == "layer"
        for start, duration, layer in zip(
            entries["start"], entries["duration"], entries["layer"], strict=True
        )
    ]
    assert sorted(shown) == sorted(trace.spans.select("start_ns", "duration_ns", "layer").rows())


def test_a_coarse_window_is_small_counts_every_span_and_keeps_the_long_one():
    entries = whole(build_timeline(long_run()), 5000)["tracks"][1]
    assert len(entries["count"]) <= 2 * 5000
    assert sum(entries["count"]) == 200_000
    assert (5_000_000, 1, 2) in zip(entries["duration"], entries["count"], entries["layer"], strict=True)


def test_a_coarse_counter_keeps_its_peak():
    values = np.ones(10_000)
    values[4321] = 99
    samples = {"process": [0] * 10_000, "track": [0] * 10_000, "time_ns": np.arange(10_000), "value": values}
    trace = run_of([[10_000]], 0, counters=samples, counter_tracks={"process": [0]})
    entries = whole(build_timeline(trace), 50)["tracks"][-1]
    assert len(entries["high"]) < 60
    assert (max(entries["high"]), min(entries["low"]), sum(entries["count"])) == (99, 1, 10_000)


def test_only_processes_that_ran_together_share_a_clock():
    runs = [run_of([[100]], start_ns) for start_ns in (1000, 1050, 10**18)]
    timeline = build_timeline(combine(runs))
    assert (timeline.origins, timeline.length_ns) == ([1000, 1000, 10**18], 150)


def test_a_span_with_no_thread_stays_in_its_own_process_here_and_in_the_exports():
    spans = {"layer": [0], "start_ns": [10**9], "duration_ns": [7], "cost_ns": [7]}
    trace = combine([run_of([[100]]), run_of([[100]], spans=spans)])
    shown = [track for track in build_timeline(trace).tracks if track.owner.thread is None]
    assert [(track.process, track.kind) for track in shown] == [(1, "layer")]
    exported = export_timeline.build_timeline(trace, 2**62).tracks
    assert [track.process for track in exported if track.name == "unknown thread"] == [1]


def test_search_steps_both_ways_and_ends():
    timeline = build_timeline(run_of([[10, 20], [30, 40]]))
    assert find(timeline, "LAYER 1", (0, -1), False)["start"] == "10"
    assert find(timeline, "layer 1", (10, 1), False)["start"] == "60"
    assert find(timeline, "layer 1", (60, 1), True)["start"] == "10"
    assert find(timeline, "layer 1", (60, 1), False) is None
    assert find(timeline, ".*", (0, -1), False) is None
