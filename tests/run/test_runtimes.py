"""`layerscope run` on the real runtimes."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from layerscope import load, run_model, summarise
from layerscope.run import runner
from layerscope.run.device.drivers import litert
from layerscope.run.device.supervisor import Supervisor
from layerscope.run.device.task import Task
from tests.run.conftest import needs
from tests.support import LAYERSCOPE, ROOT, peer, python_38, require, shared_file, wait_for, works

QUICK = ("--duration", "1ms")
# The MACs of the small classifier's five plain and four depthwise convolutions, and of its dense layer.
SMALL_MACS = (
    8 * 8 * 16 * 27 + 8 * 8 * 32 * 16 + 4 * 4 * 64 * 32 + 4 * 4 * 64 * 64 + 2 * 2 * 96 * 64
    + 9 * (8 * 8 * 16 + 4 * 4 * 32 + 4 * 4 * 64 + 2 * 2 * 64)
    + 96 * 10
)  # fmt: skip
RUN_ON_BOTH = """import sys, layerscope
for path in sys.argv[1:]:
    for runtime in ("litert", "armnn"):
        trace = layerscope.run_model(path, runtime=runtime, duration=0.001)
        print(trace.layers["macs"].sum(), int(trace.inferences["whole"].all()), len(trace.problems))
"""


def macs(network):
    return sum(layer["macs"] or 0 for layer in network["layers"])


def run_inside(network, *words, **options):
    process = network.start(*LAYERSCOPE, "run", *words, "--json", **options)
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 0, stderr
    return json.loads(stdout)


@pytest.fixture
def pyarmnn():
    require(works("/usr/bin/python3", "-c", "import pyarmnn"), "needs Debian's python3-pyarmnn")


@pytest.fixture
def tokens_onnx():
    """Looks tokens up in a table of 10, masks them and multiplies. The batch and the length are open."""
    needs("onnxruntime")
    from onnx import TensorProto, helper, numpy_helper, save

    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"], "embed"),
        helper.make_node("MatMul", ["embedded", "weights"], ["projected"], "project"),
        helper.make_node("Div", ["input_ids", "attention_mask"], ["masked"], "mask"),
    ]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
        for name in ("input_ids", "attention_mask")
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("projected", "masked")]
    shapes = {"table": (10, 64), "weights": (64, 32)}
    weights = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()]
    graph = helper.make_graph(nodes, "tokens", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    save(model, "tokens.onnx", save_as_external_data=True, location="tokens.weights")
    return "tokens.onnx"


def test_the_example_shows_its_layers(command):
    needs("ai_edge_litert")
    printed = command("run", "--example", *QUICK, "--all")
    assert "XNNPACK" in printed
    assert "1 DepthwiseConv2D as Convolution" in printed


def test_one_inference_is_not_held_against_the_profiler_and_names_keep_their_start(command, small_tflite):
    printed = command("run", small_tflite, "--runs", 1, "--filter", "Depthwise", "-o", "run.pipe")
    assert "The layers' times are from the first inference" in printed
    assert "profiler added" not in printed
    assert "\n  1 DepthwiseConv2D" in printed
    assert "Counters: Peak resident memory" in printed
    assert command("report", "run.pipe", "--json")["networks"][0]["unprofiled"]["added_ns"] is None


def test_the_mlperf_tiny_models_run_on_litert_and_arm_nn(network, pyarmnn):
    needs("ai_edge_litert")
    paths = sorted(shared_file("models").glob("*.tflite"))
    assert len(paths) == 5
    process = network.start(sys.executable, "-c", RUN_ON_BOTH, *map(str, paths))
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    sizes = [load(path).layers["macs"].sum() for path in paths]
    assert stdout.splitlines() == [f"{size} 1 0" for size in sizes for _ in ("litert", "armnn")]


def test_operators_that_no_output_needs_have_macs_only_where_they_run(network, pyarmnn, models):
    builder = models.TfliteBuilder([1, 8, 8, 4])
    builder.convolution("first", 4, 3)
    fork = builder.shape, builder.last
    builder.depthwise("unused", 1)
    builder.convolution("unused too", 2, 1)
    builder.shape, builder.last = fork
    builder.convolution("last", 8, 1)
    Path("fork.tflite").write_bytes(builder.finish())
    used, unused = 64 * 4 * 36 + 64 * 8 * 4, 64 * 36 + 64 * 2 * 4
    process = network.start(sys.executable, "-c", RUN_ON_BOTH, "fork.tflite")
    assert process.communicate(timeout=120)[0].splitlines() == [f"{used} 1 0"] * 2
    assert run_model("fork.tflite", backend="builtin", duration=0.001).layers["macs"].sum() == used + unused


def test_litert_gives_each_step_and_the_capture_needs_no_other_file(command, small_tflite):
    report = command("run", small_tflite, "--runs", 7, "--threads", 2, "-o", "run.pipe", "--json")
    (network,), (process,) = report["networks"], report["processes"]
    assert (network["inferences"]["seen"], network["inferences"]["count"]) == (7, 6)
    assert network["latency_ns"] == network["unprofiled"]["median_ns"]
    assert macs(network) == SMALL_MACS
    assert (process["runtime"], process["threads"], process["clock_resolution_ns"]) == ("litert", 2, 1000)
    assert [phase["name"] for phase in report["phases"]] == ["load"]
    counters = {counter["name"]: counter for counter in report["counters"]}
    assert "memory" in report["counters"][0]["name"]
    assert counters["CPU time"]["total"] > 0
    # The profiler's buffer alone takes 70 MB.
    assert 5e6 < counters["Peak resident memory"]["max"] < 60e6
    assert not report["problems"]
    os.remove(small_tflite)
    assert command("report", "run.pipe", "--json") == report


@pytest.mark.parametrize("backend", ["builtin", "reference"])
def test_litert_s_own_kernels_give_a_layer_for_each_operator_with_the_plain_sum(small_tflite, backend):
    task = Task("litert", small_tflite, backend, profile=True, runs=9)
    Path("events.json").write_bytes(Supervisor().run(task, lambda done: None).profile)
    events = json.loads(Path("events.json").read_text())["events"]
    invocations = [us for tag, kind, _, us, _, _ in events if (tag, kind) == ("Invoke", 1)]
    totals = [sum(us for _, kind, _, us, index, _ in events if (kind, index) == (2, n)) for n in range(13)]
    (network,) = summarise("events.json", warmup=0).networks
    assert (network.stats.count, network.stats.total_ns) == (9, 1000 * sum(invocations))
    assert [layer.self_ns for layer in network.layers] == [1000 * total for total in totals]
    assert [(layer.model_index, layer.backend) for layer in network.layers] == [
        (n, backend) for n in range(13)
    ]


def test_the_oldest_and_the_newest_litert_work(small_tflite, monkeypatch):
    newest = tuple(map(int, importlib.metadata.version("ai-edge-litert").split(".")))
    assert (newest[0], newest[1] + 1) == litert.FIRST_UNKNOWN, "the other tests must run the newest LiteRT"
    assert litert.REQUIREMENT in (ROOT / "pyproject.toml").read_text()
    monkeypatch.setenv("PYTHONPATH", str(peer("litert-oldest")))
    trace = run_model(small_tflite, duration=0.001)
    assert trace.metadata.software_version == "LiteRT " + ".".join(map(str, litert.OLDEST))
    assert trace.layers["macs"].sum() == SMALL_MACS


def test_an_open_batch_takes_its_size_and_no_stale_macs(models):
    Path("open.tflite").write_bytes(models.dense_tflite(np.int8, rows=-1))
    one = run_model("open.tflite", duration=0.001)
    assert one.layers["macs"].sum() == models.DEPTH * models.COLUMNS
    assert not one.problems
    many = run_model("open.tflite", duration=0.001, inputs=[np.ones((64, models.DEPTH), np.int8)])
    assert many.inferences["input_shapes"][0].to_list() == [[64, models.DEPTH]]
    assert many.layers["macs"].null_count() == many.layers.height
    assert "only for its own input shapes" in many.problems[0].message


def test_an_open_image_size_is_said(models):
    model = models.TfliteBuilder([1, -1, -1, 3])
    model.convolution("only", 8, 3)
    Path("open.tflite").write_bytes(model.finish())
    (problem,) = run_model("open.tflite", duration=0.001).problems
    assert "ran with input=1x1x1x3" in problem.message


def test_onnx_runtime_gets_valid_tokens_and_one_shape_sets_the_others(command, tokens_onnx):
    (network,) = command("run", tokens_onnx, "--shape", "input_ids=2x16", *QUICK, "--json")["networks"]
    assert macs(network) == 2 * 16 * 64 * 32
    assert network["groups"][0]["input_shapes"] == [[2, 16], [2, 16]]


def test_a_guessed_length_is_said(command, tokens_onnx):
    assert "input_ids=1x1" in " ".join(command("run", tokens_onnx, *QUICK).split())


def test_the_users_values_reach_the_runtime(command, tokens_onnx):
    np.save("ids.npy", np.full((1, 4), 10))
    message = command("run", tokens_onnx, "--input", "input_ids=ids.npy", status=2)
    assert "failed while running the model" in message
    assert "out of data bounds" in message
    assert "If the made-up inputs do not suit it" in message
    words = "--input", "ids.npy", "--input", "ids.npy"
    assert "made-up" not in command("run", tokens_onnx, *words, status=2)


def test_executorch(command):
    needs("executorch")
    model = ROOT / "tests/data/profiles/executorch-a.pte"
    report = command("run", model, "--runs", 3, "--threads", 1, "--json")
    (network,) = report["networks"]
    assert (network["inferences"]["whole"], report["processes"][0]["threads"]) == (3, 1)
    names = " ".join(layer["name"] for layer in network["layers"])
    assert "erf" in names
    assert "Convolution" in names


def test_pyarmnn_is_found_and_diff_pairs_its_convolutions_with_litert_s(
    network, pyarmnn, command, small_tflite
):
    report = run_inside(network, small_tflite, "--runtime", "armnn", "--runs", 5, "-o", "armnn.pipe")
    assert report["processes"][0]["software_version"] == "Arm NN 22.0.0"
    assert report["networks"][0]["inferences"]["whole"] == 5
    assert macs(report["networks"][0]) == SMALL_MACS
    assert not report["problems"]
    command("run", small_tflite, "--runs", 5, "-o", "litert.pipe")
    before, after = (load(name).layers for name in ("armnn.pipe", "litert.pipe"))
    (compared,) = command("diff", "armnn.pipe", "litert.pipe", "--json")["networks"]
    pairs = {(layer["before_layer"], layer["after_layer"]) for layer in compared["layers"]}
    indices = [side.filter(side["macs"] > 0).sort("model_index")["layer"] for side in (before, after)]
    assert len(indices[0]) == 10
    assert set(zip(*indices, strict=True)) <= pairs


@pytest.mark.parametrize("pipe_is_free", [True, False])
def test_execute_network_sends_the_pipe_or_prints_its_log(network, small_tflite, pipe_is_free):
    path = f"{peer('ExecuteNetwork').parent}:{os.environ['PATH']}"
    if not pipe_is_free:
        assert "listening" in network.start_record().stderr.readline()
    np.save("image.npy", np.full((1, 16, 16, 3), 0.5, np.float32))
    words = (small_tflite, "--runtime", "armnn", "--input", "image.npy", "--threads", 2, *QUICK)
    report = run_inside(network, *words, env=os.environ | {"PATH": path})
    assert report["processes"][0]["software_version"] == "Arm NN 33.0.0"
    assert macs(report["networks"][0]) == SMALL_MACS
    assert "CpuRef always uses one thread" in report["problems"][-1]["message"]


def test_ssh_sends_the_model_and_its_weights_and_leaves_nothing(network, ssh, tokens_onnx):
    np.save("ids.npy", np.zeros((1, 8), np.int64))
    report = run_inside(network, tokens_onnx, "--input", "ids.npy", *QUICK, *ssh)
    assert macs(report["networks"][0]) == 8 * 64 * 32
    assert not list(network.board.iterdir())


def one_node_model(path, node, inputs=(), constants=()):
    from onnx import TensorProto, helper, save

    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [name + "_size"]) for name in inputs]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "one", inputs, [output], constants)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize("types", [("BFLOAT16", "FLOAT"), ("FLOAT", "BFLOAT16")])
def test_an_onnx_model_can_take_and_give_bfloat16(types):
    needs("onnxruntime")
    from onnx import TensorProto, helper, save

    given, made = (getattr(TensorProto, name) for name in types)
    x, y = helper.make_tensor_value_info("x", given, [2, 8]), helper.make_tensor_value_info("y", made, None)
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=made)], "cast", [x], [y])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), "cast.onnx")
    trace = run_model("cast.onnx", duration=0.001)
    assert trace.layers.select("operator", "input_shapes").rows() == [("Cast", [[2, 8]])]
    assert ("bfloat16" in trace.inferences["input_types"][0]) == (given == TensorProto.BFLOAT16)


def test_an_empty_input_reaches_the_board(network, ssh):
    needs("onnxruntime")
    from onnx.helper import make_node

    model = one_node_model("cache.onnx", make_node("Concat", ["x", "past"], ["y"], axis=0), ["x", "past"])
    np.save("past.npy", np.zeros(0, np.float32))
    report = run_inside(network, model, "--input", "past=past.npy", *QUICK, *ssh)
    assert report["networks"][0]["layers"][0]["input_shapes"] == [[1], [0]]


def test_a_profile_that_cannot_be_used_does_not_stop_a_sweep(tokens_onnx, monkeypatch):
    from onnx import helper, numpy_helper

    monkeypatch.setattr(runner, "_ROUNDS", 1)
    constant = numpy_helper.from_array(np.ones(4, np.float32), "w")
    folded = one_node_model("folded.onnx", helper.make_node("Identity", ["w"], ["y"]), constants=[constant])
    trace = run_model(folded, tokens_onnx, duration=0.001)
    assert trace.networks["name"].to_list() == [Path(tokens_onnx).name]
    assert "folded.onnx on ONNX Runtime: the model ran, but" in trace.problems[-1].message


def test_a_full_profile_of_onnx_runtime_keeps_its_place_on_the_clock(tokens_onnx, monkeypatch):
    passes, run = [], Supervisor.run

    def with_a_small_profiler(supervisor, task, progress):
        passes.append(result := run(supervisor, task._replace(seconds=0.001), progress))
        if not task.profile:
            return result
        events = json.loads(result.profile)
        run_ends = [at for at, event in enumerate(events) if event["name"] == "model_run"]
        kept = ",\n".join(map(json.dumps, events[: run_ends[2] + 1]))
        # The inferences that were not kept took a minute.
        outcome = result.outcome._replace(end_ns=result.outcome.end_ns + 60 * 10**9)
        return result._replace(outcome=outcome, profile=f"[\n{kept}\n]\n".encode())

    monkeypatch.setattr(Supervisor, "run", with_a_small_profiler)
    trace = run_model(tokens_onnx, runs=10)
    first, outcome = trace.inferences.row(0, named=True), passes[-1].outcome
    assert first["start_ns"] + first["duration_ns"] == outcome.starts_ns[0] + outcome.durations_ns[0]
    assert any("only the first 3 of 10 inferences" in problem.message for problem in trace.problems)


def test_a_run_that_is_killed_leaves_nothing_on_the_board(network, ssh, small_tflite):
    process = network.start(*LAYERSCOPE, "run", small_tflite, "--duration", "5min", *ssh)
    wait_for(lambda: any("done" in path.read_text() for path in network.board.glob("*/status")))
    process.kill()
    wait_for(lambda: not list(network.board.iterdir()))


def test_python_38_drives_litert_without_layerscope_or_numpy(small_tflite, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(peer("litert-oldest")))
    assert subprocess.run([python_38(), "-c", "import layerscope"], capture_output=True).returncode
    assert run_model(small_tflite, python=python_38(), duration=0.001).layers["macs"].sum() == SMALL_MACS


def test_a_board_with_python_38_calibrates_and_its_later_run_is_rated(network, ssh, pyarmnn, small_tflite):
    board = [*ssh, "--remote-python", python_38()]
    calibration = network.start(*LAYERSCOPE, "calibrate", "--json", *board)
    assert json.loads(calibration.communicate(timeout=120)[0])["rates"][0]["kind"] == "memory"
    report = run_inside(
        network, small_tflite, "--runtime", "armnn", *QUICK, *ssh, "--python", "/usr/bin/python3"
    )
    assert macs(report["networks"][0]) == SMALL_MACS
    assert [rate["kind"] for rate in report["processes"][0]["limits"]] == ["memory"]
    assert not list(network.board.iterdir())
