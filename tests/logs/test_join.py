"""A capture and an event log of the same run."""

import json
import re
import subprocess
from dataclasses import replace

import polars as pl
import pytest

from layerscope.trace.load import join, load
from tests.logs.support import read, sample
from tests.support import CAPTURES, EVENT_LOGS, peer, shared_file

RUNS = ["20.08-resnet", "20.08-resnet-neon", "23.08-resnet"]


def both(run):
    return load(CAPTURES / f"{run}.pipe"), read(sample(f"{run}.json"))


def in_order(trace):
    return trace.spans.join(trace.layers, on="layer").sort("start_ns")


@pytest.mark.parametrize(("run", "overhead_ns"), list(zip(RUNS, (50_000, 500_000, 50_000), strict=True)))
def test_a_log_agrees_with_its_capture_layer_by_layer(run, overhead_ns):
    captured, logged = (in_order(trace).filter(pl.col("inference") > 0) for trace in both(run))
    assert captured["inference"].equals(logged["inference"])
    assert captured["role"].equals(logged["role"])
    assert (captured["cost_ns"] - logged["cost_ns"]).is_between(0, overhead_ns).all()


@pytest.mark.parametrize("run", RUNS)
def test_the_joined_trace_is_the_capture_with_the_details_of_the_log(run):
    capture, log = both(run)
    joined = load(EVENT_LOGS / f"{run}.json", CAPTURES / f"{run}.pipe")
    assert (len(joined.processes), joined.problems) == (1, ())
    for name in ("networks", "connections", "inferences", "spans"):
        assert joined.tables[name].equals(capture.tables[name]), name
    assert joined.layers["name"].equals(capture.layers["name"])
    assert in_order(joined)["macs"].equals(in_order(log)["macs"])
    assert joined.layers["operator"].null_count() == 0
    assert joined.phases.height == log.phases.height

    def kernels(trace):
        spans = trace.spans.with_columns(order=pl.col("start_ns").rank("ordinal"))
        return trace.kernels.with_columns(span=spans["order"].gather(trace.kernels["span"])).sort(pl.all())

    assert kernels(joined).equals(kernels(log))


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("drift", [0, 100e-6])
def test_clocks_that_are_apart_and_drift(run, drift):
    capture, log = both(run)
    origin = log.inferences["start_ns"][0]
    moved = [
        (pl.col("start_ns") - 3e9 + (pl.col("start_ns") - origin) * drift).cast(pl.Int64),
        (pl.col("duration_ns") * (1 + drift)).cast(pl.Int64),
    ]
    log = replace(log, spans=log.spans.with_columns(moved), inferences=log.inferences.with_columns(moved))
    [joined] = join([capture, log])
    assert (joined.kernels.height, joined.problems) == (log.kernels.height, ())


def test_logs_of_other_runs_pass_through():
    traces = [both("20.08-resnet")[0], both("20.08-resnet-neon")[1], both("23.08-resnet")[1]]
    assert join(traces) == traces


def test_other_guids_are_another_run():
    capture, log = both("23.08-resnet")
    log = replace(log, layers=log.layers.with_columns(pl.col("workload_guid") + 1))
    assert join([capture, log]) == [capture, log]


def test_a_workload_without_an_event_does_not_shift_the_rest():
    log = json.loads(sample("20.08-resnet-neon.json"))
    del log["ArmNN"]["inference_measurements_#1"]["Execute_#4"]["NeonActivationWorkload_Execute_#9"]
    [joined] = join([both("20.08-resnet-neon")[0], read(json.dumps(log))])
    layers = joined.layers["operator"].gather(joined.spans["layer"].gather(joined.kernels["span"]))
    assert set(layers.filter(joined.kernels["name"] == "NEActivationLayerKernel")) == {"Activation"}
    assert set(layers.filter(joined.kernels["name"] == "NEPoolingLayerKernel")) == {"AveragePool2D"}


def test_gpu_layers_take_their_cost_from_the_log():
    capture, _ = both("20.08-resnet-neon")
    warning = (
        b"Layer of type Pad is not supported on requested backend X, falling back to the next backend.\n"
    )
    log = read(warning + re.sub(rb'"Neon(?!Kernel)', b'"Cl', sample("20.08-resnet-neon.json")))
    [joined] = join([capture, log])
    spans = joined.spans.join(joined.layers, on="layer")
    assert spans.filter(timing="kernels")["cost_ns"].sum() == log.kernels["duration_ns"].sum()
    waits = joined.layers.filter(role="wait")
    assert joined.layers["role"].gather(waits["parent"]).to_list() == ["input", "output"]
    assert spans.filter(role="wait").height == 2 * 5
    assert [fallback.operator for fallback in joined.fallbacks] == ["Pad"]


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_of_two_identical_runs_each_log_finds_its_own_capture(release, tmp_path):
    model = shared_file("models/kws_ref_model.tflite")
    traces = []
    for run in "ab":
        files = tmp_path / f"{run}.pipe", tmp_path / f"{run}.json"
        command = [peer(f"armnn-{release}"), "--runs", "2", "--file", files[0], "--json", files[1], model]
        subprocess.run(command, check=True, capture_output=True)
        traces.append([load(file) for file in files])
    (capture_a, log_a), (capture_b, log_b) = traces
    assert len(join([capture_a, log_b])) == len(join([capture_b, log_a])) == 2
    assert len(join([capture_a, log_b, capture_b, log_a])) == 2
