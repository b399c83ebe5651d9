"""Profiles from real runs of the onnxruntime package."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from onnx import TensorProto, helper, numpy_helper

from layerscope.errors import InputError
from tests.logs.support import assert_same, read, totals_us

SAVED = (Path(__file__).parent / "data/onnxruntime.json").read_text()
IMAGE = np.ones((1, 3, 32, 32), np.float32)


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), [output], **{"name": output} | attributes)


def tensor(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def ones(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


def session(folder, nodes, constants, parallel=False, optimise=False, inputs=None, output=None):
    initial = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(
        nodes, "test", inputs or [tensor("x")], [output or tensor(nodes[-1].output[0])], initial
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    if parallel:
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def profile(running, *inputs):
    for x in inputs:
        running.run(None, {"x": x})
    return Path(running.end_profiling()).read_text()


def classifier(folder, **options):
    nodes = [
        node("Conv", "x w1", "conv", pads=[1] * 4),
        node("Relu", "conv", "relu"),
        node("Conv", "relu w2", "depthwise", group=8),
        node("GlobalAveragePool", "depthwise", "pool"),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat w3", "dense", transB=1),
        node("MatMul", "dense w4", "product"),
    ]
    return session(folder, nodes, ones(w1=(8, 3, 3, 3), w2=(8, 1, 3, 3), w3=(10, 8), w4=(10, 4)), **options)


def test_nodes_operators_providers_shapes_and_times(tmp_path):
    text = profile(classifier(tmp_path), *[IMAGE] * 4)
    trace, events = read(text), json.loads(text)
    assert trace.layers.select("name", "operator", "macs").rows() == [
        ("conv", "Conv", 32 * 32 * 8 * 27),
        ("relu", "Relu", None),
        ("depthwise", "DepthwiseConv", 30 * 30 * 8 * 9),
        ("pool", "GlobalAveragePool", None),
        ("flat", "Flatten", None),
        ("dense", "Gemm", 80),
        ("product", "MatMul", 40),
    ]
    assert trace.layers.select("backend", "data_type", "input_shapes", "output_shapes").row(1) == (
        "CPUExecutionProvider",
        "float",
        [[1, 8, 32, 32]],
        [[1, 8, 32, 32]],
    )
    runs = [(event["dur"] * 1000, True) for event in events if event["name"] == "model_run"]
    assert trace.inferences.select("duration_ns", "whole").rows() == runs
    assert totals_us(trace) == [
        sum(event["dur"] for event in events if event["name"] == f"{name}_kernel_time")
        for name in trace.layers["name"]
    ]
    assert trace.phases["name"].to_list() == ["load", "initialise"]
    assert (trace.metadata.format, trace.problems) == ("onnxruntime", ())


@pytest.mark.parametrize(("callers", "parallel"), [(3, False), (1, True)])
def test_nodes_find_their_run_across_threads(tmp_path, callers, parallel):
    running = classifier(tmp_path, parallel=parallel)
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(lambda x: running.run(None, {"x": x}), [IMAGE] * 30))
    trace = read(profile(running))
    spans = trace.spans.join(trace.inferences, on="inference", suffix="_run")
    assert trace.inferences["start_ns"].is_sorted()
    assert spans.group_by("inference").len()["len"].to_list() == [7] * 30
    assert (spans["start_ns"] - spans["start_ns_run"]).is_between(0, spans["duration_ns_run"]).all()


def looping(folder):
    body = helper.make_graph(
        [node("MatMul", "state w", "next", name="step"), node("Identity", "more", "again")],
        "body",
        [tensor("i", TensorProto.INT64, []), tensor("more", TensorProto.BOOL, []), tensor("state")],
        [tensor("again", TensorProto.BOOL, []), tensor("next")],
    )
    nodes = [node("MatMul", "x w", "first", name="step"), node("Loop", "n go first", "loop", body=body)]
    return session(folder, nodes, ones(w=(4, 4)) | {"n": np.array(5), "go": np.array(True)})


def test_a_loop_is_not_charged_for_its_body_and_the_body_counts_each_pass(tmp_path):
    trace = read(profile(looping(tmp_path), *[np.ones((1, 4), np.float32)] * 2))
    assert trace.layers.filter(name="step").select("parent", "macs").rows() == [(None, 16), (1, 5 * 16)]
    outermost = trace.spans.filter(pl.col("layer") < 2)
    assert trace.spans["cost_ns"].sum() == outermost["duration_ns"].sum()


def test_shapes_that_change_between_runs_give_no_macs(tmp_path):
    trace = read(profile(classifier(tmp_path), IMAGE, np.ones((1, 3, 16, 16), np.float32)))
    assert trace.layers["macs"].drop_nulls().to_list() == [80, 40]


def test_a_name_with_quotes(tmp_path):
    running = session(tmp_path, [node("Relu", "x", "y", name='a "b" \\c')], {})
    trace = read(profile(running, IMAGE))
    assert (trace.layers["name"].to_list(), trace.problems) == (['a "b" \\c'], ())


def test_a_session_that_never_ran(tmp_path):
    with pytest.raises(InputError, match="no nodes"):
        read(profile(classifier(tmp_path)))


@pytest.mark.parametrize(
    "form",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"[W:onnxruntime] {{}}\n{text}\nresult: [[0.1]]\n",
        lambda text: json.dumps({"traceEvents": json.loads(text)}, indent=1, sort_keys=True),
        lambda text: text.replace('}],"', '},],"'),
    ],
)
def test_saved_forms(form):
    assert_same(read(form(SAVED)), read(SAVED))


def test_joined_files_are_two_networks():
    trace = read(SAVED + SAVED)
    assert trace.inferences["network"].to_list() == [0] * 3 + [1] * 3
    assert totals_us(trace) == totals_us(read(SAVED)) * 2


def test_a_cut_profile_keeps_the_finished_runs():
    trace = read(SAVED[:-1000])
    assert trace.inferences.equals(read(SAVED).inferences[:2])
    assert [problem.kind for problem in trace.problems] == ["truncated", "incomplete-inferences"]


def test_a_run_that_lost_a_line_is_not_whole():
    trace = read(SAVED.replace('"relu_kernel_time"', "", 1))
    assert trace.inferences["whole"].to_list() == [False, True, True]
    assert "line 5" in trace.problems[0].message


def test_a_gpu_provider_is_ranked_only_by_kernels():
    events = json.loads(SAVED.replace("CPUExecution", "CUDAExecution"))
    assert set(read(json.dumps(events)).layers["timing"]) == {"queue"}
    kernel = {
        "cat": "Kernel",
        "name": "im2col",
        "ts": 1,
        "dur": 700,
        "args": {"parent_name": "conv1_kernel_time"},
    }
    timed = [each for event in events for each in [event] + [kernel] * (event["name"] == "conv1_kernel_time")]
    trace = read(json.dumps(timed))
    assert (trace.layers["timing"][0], totals_us(trace)[0]) == ("kernels", 2100)


def test_events_sorted_by_their_start_read_the_same():
    events = sorted(json.loads(SAVED), key=lambda event: event["ts"])
    assert_same(read(json.dumps(events)), read(SAVED))


def test_deleted_lines_never_change_a_whole_run_in_silence():
    lines = SAVED.splitlines(keepends=True)
    clean = read(SAVED)
    chooser = random.Random(0)
    for count in (1, 5, 20):
        for first in [10, *chooser.sample(range(3, len(lines) - count), 12)]:
            trace = read("".join(lines[:first] + lines[first + count :]))
            lost = clean.spans.height - trace.spans.height
            assert trace.problems or not lost, (first, count)


def test_a_run_that_lacks_the_line_of_a_node_is_named_by_its_line():
    lines = SAVED.splitlines(keepends=True)
    trace = read("".join(lines[:4] + lines[5:]))
    assert trace.inferences.select("whole", "failed").rows() == [(False, False), (True, False), (True, False)]
    assert "model_run at line 14" in trace.problems[0].message
    assert trace.layers.height == read(SAVED).layers.height


def test_a_profile_of_many_blocks_reads_like_one_of_a_single_block(monkeypatch):
    damaged = SAVED.replace('"dw_kernel_time"', "", 2) + "left over\n" + SAVED[-3000:]
    expected = read(damaged)
    monkeypatch.setattr("layerscope.trace.text._BLOCK", 1500)
    assert_same(read(SAVED.replace("\n", "\r\n")), read(json.dumps(json.loads(SAVED))))
    assert read(damaged).problems == expected.problems
    assert read(damaged).spans.equals(expected.spans)


def test_a_loop_that_lost_a_line_is_not_whole(tmp_path):
    lines = profile(looping(tmp_path), *[np.ones((1, 4), np.float32)] * 2).splitlines(keepends=True)
    del lines[next(number for number, line in enumerate(lines) if "again_kernel_time" in line)]
    trace = read("".join(lines))
    assert trace.inferences.select("whole", "failed").rows() == [(False, False), (True, False)]


def test_a_node_that_fails_after_it_made_its_output_fails_the_run(tmp_path):
    nodes = [
        node("Cast", "x", "index", to=7),
        node("Gather", "table index", "rows"),
        node("Relu", "rows", "y"),
    ]
    running = session(tmp_path, nodes, ones(table=(4, 4)))
    for index in (9, 1, 9, 9, 2):
        with suppress(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument):
            running.run(None, {"x": np.full(2, index, np.float32)})
    trace = read(profile(running))
    assert trace.inferences["failed"].to_list() == [True, False, True, True, False]
    assert trace.inferences["whole"].equals(~trace.inferences["failed"])


def test_an_output_that_is_no_tensor_is_no_failure(tmp_path):
    output = helper.make_tensor_sequence_value_info("parts", TensorProto.FLOAT, None)
    running = session(tmp_path, [node("SplitToSequence", "x", "parts")], {}, output=output)
    assert read(profile(running, IMAGE)).inferences.select("whole", "failed").rows() == [(True, False)]


def test_the_inputs_of_a_decoder_with_a_cache(tmp_path):
    nodes = [
        node("Gather", "table x", "tokens"),
        node("Concat", "past tokens", "present", axis=0),
        node("MatMul", "present w", "y"),
    ]
    inputs = [tensor("x", TensorProto.INT64), tensor("past")]
    running = session(tmp_path, nodes, ones(table=(3, 4), w=(4, 4)), inputs=inputs)
    # In the second run the cache has the shape of the first node's output.
    steps = [(5, 0), (1, 1), (1, 5), (1, 6)]
    for tokens, held in steps:
        running.run(None, {"x": np.zeros(tokens, np.int64)} | ones(past=(held, 4)))
    inferences = read(profile(running)).inferences
    assert inferences["input_shapes"].to_list() == [[[tokens], [held, 4]] for tokens, held in steps]
    assert inferences["input_types"].to_list() == [["int64", "float"]] * 4


@pytest.mark.parametrize(
    ("operator", "x", "weights", "macs"),
    [
        ("MatMul", (7, 5, 7), (7,), 245),
        ("MatMul", (7,), (3, 7, 4), 84),
        ("MatMul", (2, 5, 7), (7, 5), 350),
        ("Conv", (4, 4, 5, 5), (4, 4, 3, 3), 4 * 9 * 144),
        ("Conv", (1, 3, 8, 8), (20, 3, 3, 3), 36 * 20 * 27),
        ("Conv", (1, 20, 8, 8), (10, 20, 1, 1), 64 * 200),
    ],
)
@pytest.mark.parametrize("optimise", [False, True])
def test_macs_of_unusual_shapes(tmp_path, operator, x, weights, macs, optimise):
    inputs = [tensor("x", shape=x)]
    running = session(
        tmp_path, [node(operator, "x w", "y")], ones(w=weights), optimise=optimise, inputs=inputs
    )
    assert read(profile(running, np.ones(x, np.float32))).layers["macs"].drop_nulls().to_list() == [macs]


def test_padded_channels_are_never_counted(tmp_path):
    nodes = [node("Conv", "x w1", "a"), node("Conv", "a w2", "b"), node("Conv", "b w3", "c")]
    weights = ones(w1=(20, 3, 1, 1), w2=(28, 20, 1, 1), w3=(10, 28, 1, 1))
    running = session(tmp_path, nodes, weights, optimise=True, inputs=[tensor("x", shape=IMAGE.shape)])
    found = read(profile(running, IMAGE)).layers.filter(operator="Conv")["macs"]
    for macs, true in zip(found, (1024 * 60, 1024 * 560, 1024 * 280), strict=True):
        assert macs in (None, true)


def test_a_quantised_convolution_hides_its_weights_so_only_its_name_says_depthwise(tmp_path):
    nodes = [node("QLinearConv", "x s z w s z s z", "y", name="block1/depthwise", group=8)]
    constants = {
        "s": np.array(0.1, np.float32),
        "z": np.array(0, np.uint8),
        "w": np.ones((8, 1, 3, 3), np.uint8),
    }
    ends = {"inputs": [tensor("x", TensorProto.UINT8)], "output": tensor("y", TensorProto.UINT8)}
    trace = read(profile(session(tmp_path, nodes, constants, **ends), np.ones((1, 8, 9, 9), np.uint8)))
    assert trace.layers.select("operator", "macs", "weight_bytes").rows() == [("DepthwiseConv", None, None)]


def test_bytes_count_the_weights_that_the_provider_repacked(tmp_path):
    layers = read(profile(classifier(tmp_path), IMAGE)).layers
    sizes = {name: rest for name, *rest in layers.select("name", "weight_bytes", "activation_bytes").rows()}
    assert sizes["conv"] == [4 * 8 * 27, 4 * (3 + 8) * 32 * 32]
    assert sizes["dense"] == [4 * 80, 4 * (8 + 10)]
    assert sizes["product"] == [4 * 40, 4 * (10 + 4)]


def test_the_memory_figures_are_counters():
    trace = read(SAVED)
    nodes = [event for event in json.loads(SAVED) if "mem_bytes_in_use" in event["args"]]
    assert trace.counter_tracks["name"].to_list() == [
        "memory in use",
        "peak memory in use",
        "memory reserved",
    ]
    assert trace.counters.filter(track=0).select("time_ns", "value").rows() == [
        (1000 * (event["ts"] + event["dur"]), int(event["args"]["mem_bytes_in_use"])) for event in nodes
    ]
    assert trace.counters.filter(track=2)["value"].max() == int(nodes[-1]["args"]["mem_arena_held"])
