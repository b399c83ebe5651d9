"""Profiles in the shape of public reports, each of which needs a reading of its own."""

import json
import sys

import polars as pl
import pytest

from layerscope import load
from layerscope.errors import InputError
from tests.logs.support import FAULTS, read
from tests.support import works


def fault(name):
    return load(FAULTS / f"{name}.json")


def events_of(name):
    return json.loads((FAULTS / f"{name}.json").read_text())


def costs_us(trace):
    """Each layer's name with its median cost, in the order of the layers."""
    medians = trace.spans.group_by("layer").agg(pl.col("cost_ns").median()).sort("layer")["cost_ns"]
    return list(zip(trace.layers["name"], medians / 1000, strict=True))


def kinds(trace):
    return [problem.kind for problem in trace.problems]


def test_what_an_earlier_session_left_after_the_end_is_left_out():
    trace = fault("shared-file")
    assert trace.inferences.select("duration_ns", "whole").rows() == [(56_000, True)] * 6
    assert costs_us(trace) == [("tiny", 50)]
    assert "from line 24" in trace.problems[0].message


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("webgpu-times", [("front", 2000), ("middle", 7000), ("back", 500)]),
        ("kernel-no-parent", [("left", 3000), ("right", 150)]),
        ("cuda-reshape", [("conv", 700), ("reshape", 0), ("fc", 200)]),
    ],
)
def test_gpu_kernels_give_the_cost_of_their_nodes(name, expected):
    trace = fault(name)
    assert costs_us(trace) == expected
    assert (set(trace.layers["timing"]), trace.problems) == ({"kernels"}, ())


def test_a_webgpu_node_can_run_several_programs():
    events = []
    for event in events_of("webgpu-times"):
        events.append(event)
        if event["name"].startswith("middle&"):
            events.append(event | {"name": "middle&Conv&Transpose", "dur": 100})
    trace = read(json.dumps(events))
    assert costs_us(trace)[1] == ("middle", 7100)
    assert trace.kernels["name"][:3].to_list() == ["Conv2dMM", "Conv2dMM", "Transpose"]


def test_a_node_whose_gpu_programs_do_not_match_its_runs_is_not_timed():
    trace = read(json.dumps(events_of("webgpu-times")[:-1]))
    assert trace.layers["timing"].to_list() == ["kernels", "kernels", "queue"]
    assert "3 GPU kernels" in trace.problems[0].message


def test_the_replays_of_a_graph_give_the_latency():
    trace = fault("graph-replay")
    assert trace.inferences.filter("whole")["duration_ns"].to_list() == [500_000] * 10
    assert trace.inferences.filter(~pl.col("whole"))["label"].to_list() == ["graph capture"] * 2
    assert kinds(trace) == ["unattributed"]


def test_a_run_whose_node_has_no_output_failed():
    trace = fault("failed-runs")
    assert trace.inferences.select("whole", "failed").rows() == [(True, False), (False, True)] * 5
    assert trace.layers["activation_bytes"][1] == 2 * 256 * 256 * 4 + 16
    assert trace.problems == ()


def test_overlapping_runs_in_parallel_mode_keep_their_latency_and_claim_no_nodes():
    trace = fault("parallel-and-concurrent")
    assert trace.inferences["whole"].to_list() == [True] * 30
    assert trace.spans["layer"].value_counts()["count"].to_list() == [30] * 5
    assert (trace.spans["inference"].count(), kinds(trace)) == (0, ["unattributed"])


def test_a_session_that_never_ran_does_not_cost_the_report_of_another(tmp_path):
    (tmp_path / "open.json").touch()
    trace = load(FAULTS / "unused-session.json", FAULTS / "used-session.json", tmp_path / "open.json")
    assert trace.inferences["whole"].to_list() == [True] * 3
    assert kinds(trace) == ["empty", "empty"]
    assert all("end_profiling()" in problem.message for problem in trace.problems)
    with pytest.raises(InputError, match="end_profiling"):
        fault("unused-session")
    with pytest.raises(InputError, match="end_profiling"):
        read("[\n]\n")


def test_nodes_without_names_or_indices_are_told_apart_by_position():
    assert costs_us(fault("nameless")) == [("Conv", 1000), ("Relu", 1200), ("Conv", 900), ("Conv", 800)]


def test_an_excerpt_has_layers_and_no_latency():
    trace = fault("excerpt-ort")
    assert (costs_us(trace), trace.inferences.height) == ([("sum", 60), ("bend", 140)], 0)
    assert "unattributed" in kinds(trace)


def test_a_prefill_has_its_own_input_shape():
    assert fault("prefill").inferences["input_shapes"].to_list() == [[[1, 40, 64]]] + [[[1, 1, 64]]] * 5


def test_a_part_of_the_graph_that_a_provider_compiled_is_marked():
    text = (FAULTS / "used-session.json").read_text().replace('"Conv"', '"QNN_41_0"')
    text = text.replace("CPUExecution", "QNNExecution").replace('"only', '"QNNExecutionProvider_QNN_41_0_0')
    assert read(text).layers["operator"].to_list() == ["PreCompiled"]


def test_a_profile_that_lost_its_start_says_so():
    lines = (FAULTS / "two-shares.json").read_text().splitlines(keepends=True)
    trace = read("".join(lines[20:]))
    assert trace.inferences.height == 1
    assert any("the start of the profile is missing" in problem.message for problem in trace.problems)


def test_a_profile_without_loops_or_branches_does_not_wait_for_numpy():
    code = "import sys, layerscope; layerscope.load(sys.argv[1]); sys.exit('numpy' in sys.modules)"
    assert works(sys.executable, "-c", code, str(FAULTS / "prefill.json"))
