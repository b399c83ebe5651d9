import json
import random
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from onnx import helper

from layerscope import InputError, load
from layerscope.cli.main import main
from layerscope.errors import ModelMismatchError
from layerscope.trace.folders import load_runs
from layerscope.trace.load import join
from layerscope.trace.readers.models.kept import encode_kept
from layerscope.trace.readers.models.onnx_graph import without_weights
from tests.answers.made_up import Step, made_up
from tests.readers.builders import onnx_model, small_onnx, small_tflite, tflite_model
from tests.support import CAPTURES, EVENT_LOGS, ROOT, shared_file

PROFILES = ROOT / "tests/data/profiles"
MODELS = json.loads((PROFILES / "expected.json").read_text())["models"]
SIZES = ("macs", "weight_bytes", "activation_bytes", "input_shapes", "output_shapes", "data_type")


def expected_sizes(operator):
    moved = operator["input_bytes"] + operator["output_bytes"]
    shapes = operator["input_shapes"], operator["output_shapes"]
    return operator["macs"], operator["constant_bytes"], moved, *shapes, operator["data_type"].lower()


def by_name(trace, column):
    return dict(trace.layers.select("name", column).rows())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_alone_has_each_operators_sizes(name):
    layers = load(shared_file(f"models/{name}")).layers
    assert layers.select(SIZES).rows() == [expected_sizes(each) for each in MODELS[name]["operators"]]


@pytest.mark.parametrize(
    ("capture", "model"),
    [
        ("20.08-kws-counters", "kws_ref_model"),
        ("23.08-kws-counters", "kws_ref_model"),
        ("20.08-late", "kws_ref_model"),
        ("23.08-late", "pretrainedResnet"),
        ("20.08-resnet", "pretrainedResnet"),
        ("23.08-resnet", "pretrainedResnet"),
        ("20.08-resnet-neon", "pretrainedResnet"),
    ],
)
def test_a_capture_gets_each_operators_macs_once(capture, model):
    trace = load(CAPTURES / f"{capture}.pipe", shared_file(f"models/{model}.tflite"))
    expected = MODELS[f"{model}.tflite"]
    working = trace.layers.filter(pl.col("macs") > 0).sort("model_index")
    assert working.select(SIZES).rows() == [
        expected_sizes(each) for each in expected["operators"] if each["macs"]
    ]
    assert (len(trace.processes), trace.layers["macs"].sum()) == (1, expected["macs"])


def test_of_three_networks_only_the_models_own_gets_its_sizes():
    trace = load(CAPTURES / "23.08-threads.pipe", shared_file("models/kws_ref_model.tflite"))
    assert (
        trace.layers["macs"].sum() == MODELS["kws_ref_model.tflite"]["macs"] * trace.networks["model"].count()
    )
    assert 0 < trace.networks["model"].count() < 3


def test_a_log_with_details_tells_a_float_model_from_its_int8_form():
    run = CAPTURES / "23.08-resnet.pipe", EVENT_LOGS / "23.08-resnet.json"
    assert load(*run, shared_file("models/pretrainedResnet.tflite")).layers["macs"].sum() == 12_501_632
    with pytest.raises(ModelMismatchError, match="in the run, and int8 in the model"):
        load(*run, shared_file("models/pretrainedResnet_quant.tflite"))


def test_two_models_that_both_fit_give_no_sizes():
    models = [shared_file(f"models/{name}.tflite") for name in ("pretrainedResnet", "pretrainedResnet_quant")]
    trace = load(CAPTURES / "23.08-resnet.pipe", *models)
    assert not trace.layers["macs"].count()
    assert "each fit the run" in trace.problems[0].message


def test_the_wrong_model_is_an_error_that_names_the_first_difference(tmp_path, capsys):
    model, capture = str(small_tflite(tmp_path / "m.tflite")), str(CAPTURES / "23.08-resnet.pipe")
    assert main(["report", capture, model]) == 2
    assert "the layer Conv2D:0:1, but operator 1 of the model is DepthwiseConv2D" in capsys.readouterr().err
    with pytest.raises(ModelMismatchError, match="Conv2D:0:1"):
        list(load_runs([capture, model]))


NAMES = {
    "the parser": {
        "fused-Conv2D:0:0:RELU-into-Conv2D:0:0": 13_824,
        "DepthwiseConv2D:0:1": 4_608,
        "DepthwiseConv2D:0:1:RELU6": 0,
        "Reshape_for:Add:0:2-1": None,
        "Add:0:2": 0,
        "[ Add:0:2 (0) -> MaxPool2D:0:4 (0) ]": None,
        "folded-Pad:0:3-into-MaxPool2D:0:4": 0,
        "convert_fp16_to_fp32-0-FullyConnected:0:5": None,
        "Reshape_for:FullyConnected:0:5": None,
        "FullyConnected:0:5": 5_120,
    },
    "the delegate": {
        "ConstantFilter:0": None,
        "Convolution2d:0": 13_824,
        "ReLu:0": 0,
        "Convolution3d:1": 4_608,
        "Add:2": 0,
        "Pooling2d:4": 0,
        "FullyConnectedBias:5": None,
        "ReshapeInput:5": None,
        "FullyConnected:5": 5_120,
    },
}


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_fused_folded_and_inserted_layers(tmp_path, names):
    (trace,) = join([made_up([Step(name, 1) for name in names]), load(small_tflite(tmp_path / "m.tflite"))])
    assert by_name(trace, "macs") == names
    assert trace.layers.filter(macs=4_608)["operator"].to_list() == ["DepthwiseConv2D"]


def test_the_delegate_names_some_operators_after_others(tmp_path):
    operators = [("L2_POOL_2D", "x", "a"), ("LOG_SOFTMAX", "a", "y")]
    model = tflite_model(tmp_path / "m.tflite", operators, {name: [1, 2, 2, 3] for name in "xay"})
    (trace,) = join([made_up([Step("Pooling2d:0", 1), Step("Softmax:1", 1)]), load(model)])
    assert trace.layers["operator"].to_list() == ["L2Pool2D", "LogSoftmax"]
    with pytest.raises(InputError, match=r"--shape is for \.onnx"):
        load(model, input_shapes={"x": [4, 2, 2, 3]})


def test_a_longer_model_with_the_same_start_does_not_fit(tmp_path):
    run = made_up([Step("Conv2D:0:0", 1), Step("DepthwiseConv2D:0:1", 1)])
    with pytest.raises(ModelMismatchError, match="operator 5 of the model is FullyConnected"):
        join([run, load(small_tflite(tmp_path / "m.tflite"))])


def test_the_macs_of_other_operators(tmp_path):
    from ai_edge_litert.schema_py_generated import BatchMatMulOptionsT

    tensors = {"x": [1, 4, 4, 3], "w": [5, 2, 2, 3], "up": [1, 8, 8, 5], "ws": [4], "out": [2, 6, 7]}
    operators = [
        ("TRANSPOSE_CONV", "ws w x", "up"),
        ("BATCH_MATMUL", "left right", "out"),
        ("BATCH_MATMUL", "turned right", "out", BatchMatMulOptionsT(adjX=True)),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "left", "out"),
    ]
    tensors |= {"left": [2, 6, 9], "turned": [2, 9, 6], "right": [2, 9, 7]}
    macs = load(tflite_model(tmp_path / "m.tflite", operators, tensors)).layers["macs"]
    assert macs.to_list() == [16 * 60, 2 * 6 * 9 * 7, 2 * 6 * 9 * 7, None]


def test_kept_facts_join_only_their_own_run(tmp_path):
    capture, model = tmp_path / "run.pipe", load(shared_file("models/kws_ref_model.tflite"))
    shutil.copy(CAPTURES / "23.08-kws-counters.pipe", capture)
    kept = tmp_path / "run.pipe.model"
    kept.write_bytes(encode_kept(model, load(capture)))
    for trace in (load(capture), load(capture, kept), *load_runs([tmp_path])):
        assert (len(trace.processes), trace.layers["macs"].sum()) == (1, 2_656_768)
    shutil.copy(CAPTURES / "23.08-kws-again.pipe", capture)
    assert not load(capture).layers["macs"].count()
    kept.write_bytes(kept.read_bytes()[:200])
    assert "facts are damaged" in load(capture).problems[0].message


def test_a_run_with_other_input_shapes_gets_no_false_macs(tmp_path):
    run = made_up([Step(name, 1) for name in NAMES["the delegate"]])
    shapes = pl.Series([[[4, 8, 8, 3]]] * run.inferences.height)
    run = replace(run, inferences=run.inferences.with_columns(input_shapes=shapes))
    (trace,) = join([run, load(small_tflite(tmp_path / "m.tflite"))])
    assert not trace.layers["macs"].count() and "other shapes" in trace.problems[0].message


ONNX_MACS = {"stem": 34_560, "depthwise": 11_520, "side": 6_400, "up": 2_560, "fc": 200}


def test_an_onnx_model_alone(tmp_path):
    path = small_onnx(tmp_path / "m.onnx", batch="N")
    one, four = load(path), load(path, input_shapes={"x": [4, 3, 8, 8]})
    assert by_name(one, "macs") == ONNX_MACS | {"relu": 0, "Mul_4": 0, "pool": 0, "flatten": 0}
    assert "leaves N open" in one.problems[0].message
    assert (four.layers["macs"].sum(), four.problems) == (4 * sum(ONNX_MACS.values()), ())
    assert by_name(one, "weight_bytes")["stem"] == 20 * 27 * 4
    assert by_name(one, "operator")["depthwise"] == "DepthwiseConv"
    with pytest.raises(InputError, match=r"no input named y\. Its inputs are x"):
        load(path, input_shapes={"y": [1]})


def test_the_nodes_of_an_onnx_model_can_be_in_any_order(tmp_path):
    model = onnx.load(small_onnx(tmp_path / "m.onnx"))
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "reversed.onnx")
    trace = load(tmp_path / "reversed.onnx")
    assert (trace.layers["macs"].sum(), trace.connections.height) == (sum(ONNX_MACS.values()), 9)
    assert by_name(trace, "model_index")["stem"] == 8


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1", "git lfs"), (b"\x14\0\0\0ORTM", ".ort")],
)
def test_a_file_that_is_not_the_model_itself_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=f"it is .*{cause} "):
        load(tmp_path / "m.onnx")


def test_shapes_that_the_model_computes_are_followed(tmp_path):
    nodes = [
        helper.make_node("Shape", ["ids"], ["shape"]),
        helper.make_node("Gather", ["shape", "one"], ["length"]),
        helper.make_node("Slice", ["positions", "zero", "length"], ["used"]),
        helper.make_node("MatMul", ["used", "weights"], ["y"], "product"),
    ]
    constants = {"zero": [0], "one": [1], "positions": np.ones((512, 8)), "weights": np.ones((8, 4))}
    inputs = [helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, [1, "length"])]
    stored = [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "", inputs, [], stored)), tmp_path / "m.onnx")
    trace = load(tmp_path / "m.onnx", input_shapes={"ids": [1, 30]})
    assert (by_name(trace, "macs")["product"], trace.problems) == (30 * 8 * 4, ())


def test_the_weights_of_an_onnx_model_are_not_passed_on(tmp_path):
    data = small_onnx(tmp_path / "m.onnx", wide=100_000).read_bytes()
    assert len(without_weights(data)) < 3000 < 8_000_000 < len(data)
    assert by_name(load(tmp_path / "m.onnx"), "macs")["fc"] == 2_000_000


def profile(model, level, batch=1):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(model)
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(model, options)
    for _ in range(3):
        session.run(None, {"x": np.ones((batch, 3, 8, 8), np.float32)})
    return session.end_profiling()


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_an_onnx_model_gives_a_profile_its_graph_and_true_macs(tmp_path, level, capsys):
    model = small_onnx(tmp_path / "m.onnx", batch="N")
    path = profile(model, level, batch=2)
    trace = load(path, model)
    assert sorted(trace.layers.filter(pl.col("macs") > 0)["macs"]) == sorted(
        2 * n for n in ONNX_MACS.values()
    )
    index_of = trace.layers["model_index"]
    edges = {(index_of[a], index_of[b]) for a, b in trace.connections["producer", "consumer"].rows()}
    assert {(2, 4), (3, 4), (4, 5), (7, 8)} <= edges and (2, 3) not in edges
    ends = trace.layers.filter(~pl.col("layer").is_in(trace.connections["producer"].to_list()))
    assert sorted(ends["name"]) == ["fc", "up"]
    assert main(["report", path, str(model), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["networks"][0]["critical_path"]["layers"]) >= 4


def test_another_onnx_model_does_not_fit(tmp_path):
    with pytest.raises(ModelMismatchError, match="the node fc"):
        load(ROOT / "tests/logs/data/onnxruntime.json", small_onnx(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "make", [small_tflite, small_onnx, lambda path: shutil.copy(PROFILES / "executorch-a.pte", path)]
)
def test_a_damaged_model_is_read_or_refused_in_words(tmp_path, make):
    path, dice = tmp_path / "model", random.Random(1)
    make(path)
    data = path.read_bytes()
    path.write_bytes(data[:500])
    with pytest.raises(InputError, match=r"damaged or cut short.*byte \d"):
        load(path)
    refused = 0
    for _ in range(60):
        at = dice.randrange(8, min(len(data), 4000))
        path.write_bytes(data[:at] + dice.randbytes(2) + data[at + 2 :])
        try:
            load(path)
        except InputError:
            refused += 1
    assert 0 < refused < 60


def chain(path, widths, before=()):
    """Unnamed 1x1 convolutions, in a model that has the input of `small_onnx`."""
    tensors = ["x", *(f"t{index}" for index in range(len(widths)))]
    nodes = [
        helper.make_node("Conv", [source, f"w{index}"], [result])
        for index, (source, result) in enumerate(pairwise(tensors))
    ]
    shapes = {f"w{index}": (out, into, 1, 1) for index, (into, out) in enumerate(pairwise([3, *widths]))}
    return onnx_model(path, [*before, *nodes], shapes)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_an_onnx_model_with_the_same_names_must_have_the_same_sizes_and_depth(tmp_path, level):
    unused = helper.make_node("Constant", [], ["unused"], value_float=1.0)
    model = chain(tmp_path / "m.onnx", [32, 48], [unused])
    path = profile(model, level)
    layers = load(path, model).layers.drop_nulls("model_index")
    assert layers["model_index", "macs"].rows() == [(1, 64 * 3 * 32), (2, 64 * 32 * 48)]
    with pytest.raises(ModelMismatchError, match=r"do not fit its weights .* \[16, 3, 1, 1\]"):
        load(path, chain(tmp_path / "narrow.onnx", [16, 48]))
    with pytest.raises(ModelMismatchError, match="the model has the node Conv_2, and the run does not"):
        load(path, chain(tmp_path / "deep.onnx", [32, 48, 48, 48]))


def quantised(model, form):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        samples = iter([{"x": np.ones((1, 3, 8, 8), np.float32)}])

        def get_next(self):
            return next(self.samples, None)

    path = model.with_name(f"{form}.onnx")
    options = {
        "quant_format": quantization.QuantFormat[form],
        "activation_type": quantization.QuantType.QUInt8,
    }
    quantization.quantize_static(model, path, Samples(), **options)
    return path


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_onnx_model_has_the_same_macs_and_counts_its_weights_once(tmp_path, form):
    model = small_onnx(tmp_path / "m.onnx", wide=1000)
    small = quantised(model, form)
    trace = load(small)
    assert (trace.layers["macs"].sum(), trace.problems) == (load(model).layers["macs"].sum(), ())
    assert 20_860 < trace.layers["weight_bytes"].sum() < 21_400  # a byte for each weight, and the scales
    assert load(profile(small, "ORT_ENABLE_ALL"), small).layers["macs"].sum() == trace.layers["macs"].sum()
    for ran, given in ((model, small), (small, model)):
        with pytest.raises(ModelMismatchError):
            load(profile(ran, "ORT_DISABLE_ALL"), given)


def test_the_branches_of_an_onnx_model_can_use_the_same_names(tmp_path):
    def branch(weights):
        node = helper.make_node("Conv", ["x", weights], [f"after {weights}"], "conv")
        return helper.make_graph([node], weights, [], [helper.make_empty_tensor_value_info(node.output[0])])

    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"], keepdims=0),
        helper.make_node("Cast", ["most"], ["flag"], to=onnx.TensorProto.BOOL),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch("w1"), else_branch=branch("w2")),
    ]
    model = onnx_model(tmp_path / "m.onnx", nodes, {"w1": (5, 3, 1, 1), "w2": (7, 3, 1, 1)})
    assert by_name(load(profile(model, "ORT_DISABLE_ALL"), model), "macs")["conv"] == 64 * 3 * 5
    assert "the MACs of If," in load(model).problems[-1].message


def test_xnnpacks_products_and_transposed_convolutions_find_their_operators(tmp_path):
    tensors = {"x": [1, 4, 4, 3], "w": [5, 2, 2, 3], "up": [1, 8, 8, 5], "ws": [4], "y": [1, 8, 8, 7]}
    tensors |= {"matrix": [5, 7], "w2": [5, 7]}
    operators = [
        ("TRANSPOSE_CONV", "ws w x", "up"),
        ("DEQUANTIZE", "w2", "matrix"),
        ("BATCH_MATMUL", "up matrix", "y"),
    ]
    model = tflite_model(tmp_path / "m.tflite", operators, tensors)
    assert load(model).layers["weight_bytes"].to_list() == [4 * 64, 0, 4 * 35]
    for product in ("Batch Matrix Multiply (NC, F32) GEMM", "Fully Connected (NC, F32) GEMM"):
        steps = [["Deconvolution (NHWC, F32) IGEMM", 8, 0, 3, 0, 0], [product, 8, 0, 4, 1, 0]]
        events = {"litert": "2.5.1", "events": [["Invoke", 1, 1, 10, 0, 0], *steps]}
        (tmp_path / "events.json").write_text(json.dumps(events))
        assert load(tmp_path / "events.json", model).layers["macs"].to_list() == [16 * 60, 64 * 35]
