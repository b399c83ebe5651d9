"""The live figures against those of the same capture read whole."""

import subprocess
import sys
from contextlib import suppress
from statistics import median

import polars as pl
import pytest

from layerscope.live.monitor import Monitor
from layerscope.target.profiler import Profiler
from layerscope.trace.load import load
from layerscope.trace.readers.armnn.pipe.live.tally import RECENT
from layerscope.wire.packets import Header, PacketReader
from tests.support import CAPTURES, EXPECTED, ROOT, wait_for


def bytes_held(monitor):
    windows = [target.window for _, target in monitor._open.values()]
    return sum(len(each._structure) + sum(map(len, each._batches)) + each._unread for each in windows)


def watched(data, window=1 << 22, piece=1 << 30):
    """Returns the views after each piece, and at the end."""
    monitor, views = Monitor(window), []
    for at in range(0, len(data), piece):
        monitor.feed(data[at : at + piece])
        views.append(monitor.views())
    monitor.closed(None)
    return [*views, monitor.views()]


def check_against_the_whole_capture(target, path):
    trace = load(path)
    assert len(target.networks) == trace.networks.height
    for number, network in enumerate(target.networks):
        whole = trace.inferences.filter("whole", network=number)
        recent = whole.tail(min(RECENT, max(1, whole.height - 1)))
        assert (network.whole, network.recent_ns) == (whole.height, recent["duration_ns"].to_list())
        spans = trace.spans.join(recent, on="inference", how="semi").join(trace.layers, on="layer")
        costs = spans.filter(pl.col("role") != "constant").group_by("layer", "name", "backend").agg("cost_ns")
        expected = [(name, backend, median(times)) for _, name, backend, times in costs.rows()]
        shown = [layer[:3] for layer in network.layers if layer.name != "(constants)"]
        assert sorted(shown, key=str) == sorted(((n, b, float(m)) for n, b, m in expected), key=str)


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("20.02-branch", 12_000),
        ("20.05-reactivated", 12_000),
        ("20.08-late", 20_000),
        ("23.08-late", 40_000),
        ("23.08-kws-counters", 40_000),
        ("23.08-threads", 60_000),
        ("unusual/23.08-imported-io", 20_000),
    ],
)
def test_a_small_window_gives_the_figures_of_the_whole_capture(name, window):
    path = CAPTURES / f"{name}.pipe"
    history = watched(path.read_bytes(), window, piece=window * 2 // 3)
    (target,) = history[-1]
    check_against_the_whole_capture(target, path)
    assert [problem for (view,) in history for problem in view.problems] == []
    sums = load(path).counters.group_by("name").agg(pl.col("value").sum())
    assert {counter.name: counter.value for counter in target.counters} == dict(sums.rows())


@pytest.mark.parametrize("name", ["20.08-dropped", "23.08-aborted"])
def test_loss_is_counted_and_kept_out_of_the_figures(name):
    path = CAPTURES / f"{name}.pipe"
    (target,) = watched(path.read_bytes(), 60_000, piece=50_000)[-1]
    check_against_the_whole_capture(target, path)
    trace = load(path)
    assert target.networks[0].incomplete == trace.inferences.filter(~pl.col("whole")).height
    assert bool(target.problems) == bool(trace.problems)


def test_inferences_that_are_lost_whole_show_in_the_counter():
    path = CAPTURES / "23.08-kws-counters.pipe"
    packets = list(PacketReader().feed(path.read_bytes()))
    kept = [p for p in packets if p.kind != Header.TIMELINE_MESSAGES or not 100_000 < p.offset < 300_000]
    (target,) = watched(b"".join(packet.encode() for packet in kept), 40_000, piece=30_000)[-1]
    assert 'did not arrive, as the "Inferences run" counter shows' in target.problems[0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unusual/23.08-late-cut-short", "attribution is unknown"),
        ("unusual/23.08-async", "ran asynchronously"),
        ("23.08-no-timeline", "has no timeline"),
    ],
)
def test_the_readers_problems_outlast_the_window(name, words):
    (target,) = watched((CAPTURES / f"{name}.pipe").read_bytes(), 60_000, piece=50_000)[-1]
    (problem,) = target.problems
    assert words in problem


def test_memory_stays_flat(tmp_path):
    path = tmp_path / "long.pipe"
    stretch = [sys.executable, ROOT / "tools/stretch.py", CAPTURES / "20.08-resnet.pipe", path, "4"]
    subprocess.run(stretch, check=True, capture_output=True)
    data, monitor, held = path.read_bytes(), Monitor(200_000), []
    for at in range(0, len(data), 200_000):
        monitor.feed(data[at : at + 200_000])
        (target,) = monitor.views()
        held.append(bytes_held(monitor))
    assert max(held) < 500_000
    assert max(held[-5:]) < max(held[3:8]) + 5000
    check_against_the_whole_capture(target, path)


def test_our_own_target_with_nested_spans_and_names_outside_ascii(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler:
        for run in range(300):
            with (
                profiler.inference("détecteur"),
                profiler.span("outer"),
                profiler.span(f"inner {run // 200}"),
            ):
                pass
    history = watched((tmp_path / "run.pipe").read_bytes(), 40_000, piece=30_000)
    check_against_the_whole_capture(history[-1][0], tmp_path / "run.pipe")
    assert history[-1][0].networks[0].name == "détecteur"
    assert [problem for (view,) in history for problem in view.problems] == []


def test_the_window_stretches_for_a_long_inference(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler, profiler.inference():
        for _ in range(1000):
            with profiler.span("step"):
                pass
    (target,) = watched((tmp_path / "run.pipe").read_bytes(), 30_000, piece=30_000)[-1]
    assert (target.networks[0].whole, target.problems) == (1, [])


def test_joined_captures_are_separate_targets():
    names = "20.08-resnet.pipe", "20.08-vww.pipe"
    targets = watched(b"".join((CAPTURES / name).read_bytes() for name in names))[-1]
    counts = [len(EXPECTED[name]["networks"][0]["whole_inference_ns"]) for name in reversed(names)]
    assert [target.networks[0].whole for target in targets] == counts


def test_a_program_that_has_not_closed_is_a_problem_only_once_its_stream_has_ended(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler:
        with profiler.inference(), profiler.span("step"):
            pass
        wait_for(lambda: profiler.stats.spans_written and load(profiler.path).inferences["whole"].any())
        as_if_killed = profiler.path.read_bytes()
    (running,), (ended,) = watched(as_if_killed)
    assert (running.networks[0].whole, running.problems) == (1, [])
    (problem,) = ended.problems
    assert "before the program closed its profiler" in problem


def test_inferences_that_raised_are_counted_apart_and_are_no_loss(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler:
        for run in range(100):
            with suppress(ValueError), profiler.inference(), profiler.span("step"):
                if run % 5 == 4:
                    raise ValueError
    (target,) = watched((tmp_path / "run.pipe").read_bytes(), 10_000, piece=7_000)[-1]
    (network,) = target.networks
    assert (network.whole, network.failed, network.incomplete, target.problems) == (80, 20, 0, [])
