"""Sweeps: which runs a set of options stands for, and the ranked table."""

from dataclasses import replace

import pytest

from layerscope import summarise
from layerscope.analysis.samples import network_samples
from layerscope.analysis.sweep import LayerDifference, rank_runs
from layerscope.analysis.system import waiting_share
from layerscope.reporters.sweep import layer_cells, sweep_lines
from layerscope.run.model_file import ModelFile
from layerscope.run.variants import variants_of
from layerscope.system_counters import CPU_TIME, CPU_WAIT_FOR_OTHERS
from layerscope.trace.combine import combine
from layerscope.trace.model import table
from tests.support import chain


def timed(name, medians, second_layer_ns=10):
    """A run of two layers, whose rounds have these medians."""
    rounds = [(number, median + offset) for number, median in enumerate(medians) for offset in (-1, 0, 900)]
    latencies = {
        "network": [0] * len(rounds),
        "round": [n for n, _ in rounds],
        "duration_ns": [ns for _, ns in rounds],
    }
    trace = chain(["first", "second"])
    costs = trace.spans["cost_ns"].scatter(1, second_layer_ns)
    return replace(
        trace,
        processes=(trace.metadata._replace(name=name),),
        spans=trace.spans.with_columns(cost_ns=costs, duration_ns=costs),
        unprofiled=table("unprofiled", latencies),
    )


def test_only_a_run_that_is_clearly_slower_gets_an_explanation():
    runs = [
        timed("slow", [200, 210, 190], 110),
        timed("near", [104, 101, 130], 14),
        timed("fast", [100, 102, 99]),
    ]
    fast, near, slow = ranked = rank_runs(summarise(combine(runs)))
    assert [run.model for run in ranked] == ["fast", "near", "slow"]
    assert (fast.low_ns, fast.high_ns, fast.relative) == (99, 102, 1)
    assert (near.is_clearly_slower, near.layers) == (False, [])
    assert slow.is_clearly_slower
    assert [layer[1:] for layer in slow.layers] == [("second", 110, 10, 1.0)]
    assert slow.operators == {"compute": 1.0}
    assert "#2 is not clearly slower than #1: their intervals overlap." in sweep_lines(ranked)


def test_one_round_gives_no_interval_and_one_run_no_ranking():
    ranked = rank_runs(summarise(combine([timed("a", [100]), timed("b", [300])])))
    assert [(run.low_ns, run.is_clearly_slower, run.layers) for run in ranked] == [(None, False, [])] * 2
    assert rank_runs(summarise(timed("a", [100, 101]))) == []


@pytest.mark.parametrize(
    ("runtimes", "backends", "threads", "labels"),
    [
        ([], [], [], ["a.tflite, litert", "b.onnx, onnxruntime"]),
        ([], [], [2], ["a.tflite, litert", "b.onnx, onnxruntime"]),
        (
            ["litert", "armnn", "onnxruntime"],
            ["builtin", "GpuAcc+CpuAcc", "CUDA"],
            [],
            ["a.tflite, litert, builtin", "a.tflite, armnn, GpuAcc+CpuAcc", "b.onnx, onnxruntime, CUDA"],
        ),
    ],
)
def test_each_model_and_backend_goes_to_its_own_runtime(runtimes, backends, threads, labels):
    models = [ModelFile(name, name, name[2:], None) for name in ("a.tflite", "b.onnx")]
    assert [each.label for each in variants_of(models, runtimes, backends, threads)] == labels


def test_a_real_sweep_keeps_the_runs_that_worked_and_its_capture_gives_the_same_table(command, small_tflite):
    words = (
        "run",
        small_tflite,
        "--backend",
        "reference,gpu,xnnpack",
        "--duration",
        "1ms",
        "-o",
        "sweep.pipe",
    )
    report = command(*words, "--json", status=2)
    assert ["reference"] in [run["backends"] for run in report["sweep"]]
    assert [(run["rank"], run["rounds"]) for run in report["sweep"]] == [(1, 5), (2, 5)]
    assert [problem["kind"] for problem in report["problems"]] == ["not-run"]
    assert command("report", "sweep.pipe", "--json") == report
    assert "interval" in command("report", "sweep.pipe")


def test_a_busy_machine_during_the_latency_pass_alone_is_found():
    """The profiled inference is over before the waits begin."""
    millisecond, times = 1_000_000, range(0, 500_000_000, 50_000_000)
    latencies = {
        "network": [0] * 8,
        "round": [0] * 8,
        "start_ns": times[1:-1],
        "duration_ns": [50 * millisecond] * 8,
    }
    names = [CPU_TIME, CPU_WAIT_FOR_OTHERS]
    values = [50 * millisecond] * 2 + [25 * millisecond] * 8 + [0] * 2 + [25 * millisecond] * 8
    samples = {"track": [0] * 10 + [1] * 10, "time_ns": [*times] * 2, "value": values, "process": [0] * 20}
    profiled_only = replace(
        chain(["first", "second"]),
        counter_tracks=table("counter_tracks", {"process": [0, 0], "name": names}),
        counters=table("counters", samples),
    )
    trace = replace(profiled_only, unprofiled=table("unprofiled", latencies))
    assert waiting_share(profiled_only, network_samples(profiled_only)[0]) == 0
    assert waiting_share(trace, network_samples(trace)[0]) == pytest.approx(0.5)


def test_a_layer_below_the_clock_s_resolution_is_not_said_to_take_no_time():
    assert layer_cells(LayerDifference(0, "dense", 400_000, 0, 0.5))[2] == "too short to time in #1"
