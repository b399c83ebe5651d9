"""What the event profiler's output means."""

import subprocess

import polars as pl
import pytest

from layerscope.errors import InputError
from tests.logs.support import document, event, network, read, sample, totals_us
from tests.support import peer, shared_file

COPY = "CopyMemGeneric_Execute"


def test_a_real_gpu_log_charges_kernels_and_not_the_queue():
    trace = read(shared_file("event-logs/21.05-gpu.log").read_bytes())
    costs = trace.spans.join(trace.layers, on="layer").group_by("timing", "role").agg(pl.col("cost_ns").sum())
    milliseconds = {(timing, role): round(ns / 1e6, 1) for timing, role, ns in costs.rows()}
    assert trace.inferences["duration_ns"].to_list() == [557_918_542]
    assert milliseconds == {
        ("kernels", "compute"): 546.7,
        ("wall", "wait"): 544.4,
        ("wall", "input"): 0.1,
        ("wall", "output"): 0.1,
    }
    assert round(trace.kernels["duration_ns"].sum() / 1e6, 1) == 546.7
    assert trace.phases.filter(name="load")["duration_ns"].to_list() == [67_854_870_000]
    assert trace.metadata.software_version == "ArmNN v25.0.0"


def test_the_2018_form_keeps_its_repeated_keys():
    trace = read(sample("made-up-2018-form.json"))
    assert trace.inferences["duration_ns"].to_list() == [9_150_000, 9_050_000]
    assert trace.layers["operator"].to_list() == [
        "Input",
        "Conv2D",
        "Activation",
        "Conv2D",
        "Activation",
        "Output",
    ]
    assert totals_us(trace) == [200, 6100, 800, 10000, 900, 100]
    assert set(trace.kernels["name"]) == {"NEIm2ColKernel", "\ufffd\x07Q"}
    second = trace.spans.filter(inference=1).sort("layer")
    assert second["start_ns"].to_list() == [
        9_150_000,
        9_250_000,
        12_250_000,
        12_650_000,
        17_650_000,
        18_100_000,
    ]


def test_a_fallback_keeps_its_reason():
    trace = read(sample("made-up-fallback.log"))
    assert [each[:3] for each in trace.fallbacks] == [
        ("Resize", "CpuAcc", "in validate: unsupported scale {0, 0}")
    ]
    assert trace.layers.select("role", "backend").rows() == [
        ("input", None),
        ("compute", "CpuAcc"),
        ("copy", None),
        ("compute", "CpuRef"),
        ("output", None),
    ]
    assert trace.inferences.select("start_ns", "duration_ns").rows() == [(-5_000_000, 42_420_000)]
    assert totals_us(trace)[3] == 40_000
    assert trace.problems == ()


def test_a_reason_of_several_lines_with_brackets():
    warning = (
        "Warning: WARNING: Layer of type Convolution2d is not supported on requested backend GpuAcc for data "
        "type Float16 (reason: in f() a.cpp:1: no (really)\nsecond line), falling back to the next backend.\n"
    )
    trace = read(warning.encode() * 2 + sample("20.05-branch.json"))
    assert [each[:3] for each in trace.fallbacks] == [
        ("Conv2D", "GpuAcc", "in f() a.cpp:1: no (really) second line")
    ] * 2


def test_without_gpu_timing_layers_are_queue_time_and_the_sync_is_waiting():
    trace = read(sample("made-up-gpu-timing-off.json"))
    assert trace.layers.select("role", "timing", "parent").rows() == [
        ("input", "wall", None),
        ("compute", "queue", None),
        ("compute", "queue", None),
        ("output", "wall", None),
        ("wait", "wall", 3),
    ]
    assert totals_us(trace) == [100, 150, 90, 100, 30_000]
    assert trace.kernels.is_empty()


def test_the_sync_of_an_exported_gpu_output_is_waiting():
    assert network("ClSoftmaxWorkload_Execute", "SyncMemGeneric_Execute")["role"][1] == "wait"
    assert network("NeonSoftmaxWorkload_Execute", "SyncMemGeneric_Execute")["role"][1] == "output"


def test_cpu_kernels_are_kept_and_the_cost_is_the_wall_clock():
    trace = read(sample("20.08-resnet-neon.json"))
    kernels = trace.kernels.join(trace.spans.with_row_index("span"), on="span", suffix="_span")
    assert kernels.filter(layer=1, inference=0)["name"].to_list() == [
        "NEIm2ColKernel",
        "NEGEMMAssemblyWrapperKernel/hybrid_fp32_mla_16x4",
    ]
    assert kernels.height == 39 * 5
    assert (kernels["duration_ns"] < kernels["duration_ns_span"]).all()
    assert trace.spans["cost_ns"].equals(trace.spans["duration_ns"])


def test_details_give_shapes_types_and_macs():
    trace = read(sample("23.08-resnet.json"))
    first = trace.layers.row(by_predicate=pl.col("name") == "Conv2D:0:0", named=True)
    assert first["input_shapes"] == [[1, 32, 32, 3], [16, 3, 3, 3], [16]]
    assert first["output_shapes"] == [[1, 32, 32, 16]]
    assert (first["data_type"], first["workload_guid"], first["macs"]) == ("Float32", 244, 32 * 32 * 16 * 27)
    assert trace.layers["macs"].sum() == 12_500_992
    assert trace.layers.filter(role="constant").height == 20
    assert trace.phases.filter(depth=0).select("name", "duration_ns").rows() == [
        ("optimise", 468_619),
        ("load", 413_056),
    ]


@pytest.mark.parametrize(
    ("workload", "layout", "tensors", "macs"),
    [
        ("Convolution2d", "NCHW", ([2, 3, 8, 8], [5, 3, 2, 2], [2, 5, 7, 7]), 2 * 5 * 7 * 7 * 12),
        ("DepthwiseConvolution", "NHWC", ([1, 8, 8, 4], [1, 3, 3, 8], [1, 6, 6, 8]), 6 * 6 * 8 * 9),
        ("Convolution3d", "NDHWC", ([1, 4, 4, 4, 2], [3, 3, 3, 2, 5], [1, 2, 2, 2, 5]), 8 * 5 * 54),
        ("TransposeConvolution2d", "NHWC", ([1, 4, 4, 2], [5, 3, 3, 2], [1, 9, 9, 5]), 16 * 2 * 45),
        ("FullyConnected", "", ([2, 1, 1, 64], [10, 64], [2, 10]), 2 * 64 * 10),
        ("BatchMatMul", "", ([3, 4, 5], [3, 5, 6], [3, 4, 6]), 3 * 4 * 5 * 6),
        ("BatchMatMul", "", ([3, 5, 4], [3, 5, 6], [3, 4, 6]), 3 * 4 * 5 * 6),
        ("Pooling2d", "NHWC", ([1, 8, 8, 4], [], [1, 4, 4, 4]), None),
    ],
)
def test_macs_from_details_with_trailing_commas(workload, layout, tensors, macs):
    members = "".join(
        f'\t\t"{kind} 0": {{\n\t\t\t"Shape": "{shape}",\n\t\t\t"DataType": "QAsymmU8",\n\t\t}},\n'
        for kind, shape in zip(("Input", "Weights", "Output"), tensors, strict=True)
    )
    graph = f'\t"Graph":[\n\t{{\n\t\t"GUID": "0",\n{members}\t\t"DataLayout" : "{layout}",\n\t}},\n\t],\n'
    log = document(event(f"Neon{workload}Workload_Execute", wall=[1.0]), wall=[2.0], graph=graph)
    trace = read(log.replace('_Execute_#3": {\n', '_Execute_#3": {\n\t\t\t\t\t"GUID": "0",\n'))
    assert trace.layers.select("macs", "data_type").rows() == [(macs, "QAsymmU8")]
    assert trace.problems == ()


def test_several_inputs_and_outputs_are_not_copies_between_backends():
    layers = network(COPY, COPY, "NeonAdditionWorkload_Execute", COPY, "RefPadWorkload_Execute", COPY, COPY)
    assert layers["role"].to_list() == ["input", "input", "compute", "copy", "compute", "output", "output"]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("my_conv_1_ClConvolution2dWorkload_Execute", ("my_conv_1", "Conv2D", "GpuAcc")),
        ("_RefSoftmaxWorkload_Execute", ("RefSoftmaxWorkload_Execute", "Softmax", "CpuRef")),
        ("Mul:0:3_RefElementwiseBinaryWorkload_Execute", ("Mul:0:3", "Mul", "CpuRef")),
        ("MaxPool2D:0:1_NeonPooling2dWorkload_Execute", ("MaxPool2D:0:1", "MaxPool2D", "CpuAcc")),
        ("Conv2D:0:1_NeonReshapeWorkload_Execute", ("Conv2D:0:1", "Reshape", "CpuAcc")),
        ("f_RefFloatWorkload_Execute", ("f", "Floor", "CpuRef")),
        ("a_ClNormalizationFloatWorkload_Execute", ("a", "LRN", "GpuAcc")),
        ("a_RefConvolution2dUint8Workload_Execute", ("a", "Conv2D", "CpuRef")),
        ("a_EthosNPreCompiledWorkload_Execute", ("a", "PreCompiled", "EthosNAcc")),
        ("a_VsiNpuTransposeConvolution2dWorkload_Execute", ("a", "TransposeConv", "VsiNpu")),
        ("a_ClampSoftmaxWorkload_Execute", ("a", "Softmax", "Clamp")),
        ("a_NpuWorkload_Execute", ("a", None, "Npu")),
        ("DebugLayerAfter_x_Execute", ("DebugLayerAfter_x", None, None)),
    ],
)
def test_a_label_gives_the_name_the_operator_and_the_backend(label, expected):
    assert network(label).select("name", "operator", "backend").row(0) == expected


def test_values_that_shift_when_only_the_first_inference_prepares_weights():
    # Later inferences have one measurement fewer, and Arm NN files theirs from the top.
    shifted = event(
        "ClConvolution2dWorkload_Execute",
        kernels={"OpenClKernelTimer/0: reshape": [900, 40, 41], "OpenClKernelTimer/1: gemm": [50, 7, 8]},
        wall=[1000, 2e6, 3e6],
        start=[1e6, 2e6 + 7, 3e6 + 8],
        stop=[1e6 + 1000],
    )
    trace = read(document(shifted, wall=[1100, 60, 60]))
    assert trace.spans.select("start_ns", "duration_ns", "cost_ns").rows() == [
        (10**9, 1_000_000, 950_000),
        (2 * 10**9, 7_000, 40_000),
        (3 * 10**9, 8_000, 41_000),
    ]
    assert trace.kernels.filter(name="reshape")["span"].to_list() == [0]


@pytest.mark.parametrize("times", [[5.0, 5.0], [5.0, 5.0, float("nan")], [5.0, 5.0, -1.0], [5.0, 5.0, 1e300]])
def test_an_inference_without_a_valid_time_for_a_layer_is_not_whole(times):
    trace = read(document(event("RefPadWorkload_Execute", wall=times), wall=[9.0] * 3))
    assert trace.inferences["whole"].to_list() == [True, True, False]
    assert "1 of 3 inferences" in trace.problems[0].message


def test_documents_that_repeat_earlier_inferences_count_them_once():
    def after(runs, *first):
        wall = [*first, 11.0, 12.0][:runs]
        return document(event("RefPadWorkload_Execute", wall=wall), wall=wall)

    # The TFLite delegate prints each subgraph's profile after every inference.
    log = "".join(after(runs, 10.0) + after(runs, 20.0) for runs in (1, 2, 3))
    trace = read(log)
    assert trace.inferences["network"].to_list() == [0, 0, 0, 1, 1, 1]
    assert totals_us(trace) == [33, 43]
    cut = read(log[:-150])
    assert totals_us(cut) == [33, 31]
    assert "cut short" in cut.problems[0].message


def test_a_log_without_inferences_says_why():
    with pytest.raises(InputError, match="no inferences"):
        read('{\n\t"ArmNN": {\n\t\t"inference_measurements_#1": {\n\t\t\t"type": "Event"\n\t\t}\n\t}\n}\n')
    with pytest.raises(InputError, match="details but no times"):
        read('{\n\t"ArmNN": {\n\t"Graph":[\n\t]\n\t}\n}\n')


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_a_fresh_log_of_two_networks_on_two_threads(release, tmp_path):
    models = [shared_file(f"models/{name}.tflite") for name in ("kws_ref_model", "ad01_int8")]
    options = ["--off", "--runs", "3", "--threads", "--details", "--json", tmp_path / "log"]
    output = subprocess.check_output([peer(f"armnn-{release}"), *options, *models], text=True)
    trace = read((tmp_path / "log").read_bytes())
    measured = sorted((tuple(map(int, line.split())) for line in output.splitlines()), key=lambda row: row[0])
    assert trace.inferences["network"].to_list() == [model for model, _ in measured]
    for logged_ns, (_, around_ns) in zip(trace.inferences["duration_ns"], measured, strict=True):
        assert 0 < logged_ns <= around_ns * 1.001
    assert trace.layers.filter(operator="FullyConnected")["network"].to_list() == [0] + [1] * 10
    if release == "23.08":
        assert set(trace.layers.filter(operator="DepthwiseConv2D")["macs"]) == {25 * 5 * 64 * 9}
