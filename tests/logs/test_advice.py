"""The advice fits the case, and what can run here does what it says."""

import re
import shutil
import subprocess
from dataclasses import replace

import polars as pl
import pytest

from layerscope import load, summarise
from layerscope.cli.commands.run import EXAMPLE
from layerscope.errors import InputError
from layerscope.trace.load import runtime_of
from layerscope.trace.runtime import Topic
from tests.logs.support import FAULTS, document, event, read
from tests.support import PEERS, ROOT, peer, require

ARMNN = PEERS.parent / "root/usr"
LIBRARIES = ARMNN / "lib/x86_64-linux-gnu"
PROGRAM = """
#include <armnn/ArmNN.hpp>
#include <iostream>
int main(int count, char** arguments) {
    using namespace armnn;
    const TensorInfo image({1, 8, 8, 4}, DataType::Float32);
    const TensorInfo filters({4, 1, 1, 4}, DataType::Float32, 0, 0, true);
    std::vector<float> in(256), out(256), values(16);
    Convolution2dDescriptor descriptor;
    descriptor.m_DataLayout = DataLayout::NHWC;
    auto network = INetwork::Create();
    auto* input = network->AddInputLayer(0);
    auto* weights = network->AddConstantLayer(ConstTensor(filters, values));
    auto* convolution = network->AddConvolution2dLayer(descriptor, "conv");
    input->GetOutputSlot(0).Connect(convolution->GetInputSlot(0));
    weights->GetOutputSlot(0).Connect(convolution->GetInputSlot(1));
    convolution->GetOutputSlot(0).Connect(network->AddOutputLayer(0)->GetInputSlot(0));
    for (auto* layer : {input, convolution}) layer->GetOutputSlot(0).SetTensorInfo(image);
    weights->GetOutputSlot(0).SetTensorInfo(filters);
    const InputTensors inputs{{0, ConstTensor({image.GetShape(), DataType::Float32, 0, 0, true}, in.data())}};
    const OutputTensors outputs{{0, Tensor(image, out.data())}};
    const std::vector<BackendId> backends{"CpuRef"};
    IRuntime::CreationOptions creationOptions;
    creationOptions.m_DynamicBackendsPath = arguments[1];
    if (count == 2) { %s } else { %s }
}
"""


def advice(trace, topic):
    return runtime_of(trace.metadata).advise(topic, trace, 0)


def test_the_cpp_recipes_of_the_manual_give_shapes_and_remove_the_copies(tmp_path):
    require(
        shutil.which("g++") and LIBRARIES.exists(), "Arm NN 23.08 is not set up: run tools/peers/setup.sh"
    )
    recipe, changes = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/armnn.md").read_text(), re.S)
    *options, source = changes.splitlines()
    in_place = re.sub("const auto source.*", source, recipe)
    in_place = in_place.replace("auto optimised", " ".join(options) + "auto optimised")
    (tmp_path / "app.cpp").write_text(PROGRAM % (recipe, in_place))
    linking = f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{LIBRARIES}"
    loader = f"-Wl,--dynamic-linker={LIBRARIES}/ld-linux-x86-64.so.2"
    headers = [f"-I{ARMNN}/include", f"-I{ARMNN}/include/armnn/profiling"]
    command = ["g++", "-std=c++17", *headers, "app.cpp", LIBRARIES / "libarmnn.so.33", linking, loader]
    subprocess.run(command, cwd=tmp_path, check=True)
    program = [tmp_path / "a.out", LIBRARIES / "armnn33"]

    trace = read(subprocess.check_output(program))
    convolution = trace.layers.filter(name="conv").select("macs", "weight_bytes", "activation_bytes")
    assert convolution.rows() == [(64 * 16, 64, 2048)]
    assert (trace.inferences["whole"].sum(), trace.problems) == (20, ())
    assert "optimise" in trace.phases["name"]
    assert trace.metadata.software_version  # so the warnings would be there too
    assert trace.layers["name"].str.starts_with("CopyMem").sum() == 2

    trace = read(subprocess.check_output([*program, "in place"]))
    assert trace.inferences["whole"].sum() == 20
    assert not trace.layers["name"].str.starts_with("CopyMem").any()


@pytest.fixture
def execute_network(tmp_path):
    command = [peer("ExecuteNetwork"), "-b", LIBRARIES / "armnn33", "-m", EXAMPLE, "-c", "CpuRef"]
    return lambda *options: read(subprocess.check_output([*command, *options], cwd=tmp_path))


def test_the_options_of_execute_network_give_times_and_shapes(execute_network):
    trace = execute_network("-I", "2", "-e", "--output-network-details")
    assert (trace.inferences["whole"].to_list(), trace.problems) == ([True, True], ())
    assert trace.layers.filter(operator="Conv2D")["macs"].min() > 0


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ((), "with -e"),
        (("-e", "-n"), "without -n"),
        (("-e", "--output-network-details-only"), "without -only"),
    ],
)
def test_output_without_times_says_which_option_to_change(execute_network, options, hint):
    with pytest.raises(InputError, match=hint) as raised:
        execute_network(*options)
    assert ("with -e" in str(raised.value)) == (not options)


def test_a_program_that_found_no_collector_is_told_to_record():
    with pytest.raises(InputError, match=r"no collector.*layerscope record"):
        load(FAULTS / "nothing-listens.log")


def test_the_delegate_gives_the_reason_for_a_fallback():
    (finding,) = (
        each for each in summarise(FAULTS / "delegate-fallback.log").findings if each.kind == "fallback"
    )
    assert "refused Resize: in validate: unsupported scale {0, 0}" in finding.message


def test_the_delegate_has_its_own_words_for_operators():
    warnings = "".join(
        f"WARNING: {word}: not supported by armnn\n" for word in ("DEPTHWISE_CONV2D", "POOLING_2D", "STACK")
    )
    trace = read(warnings + document(event("RefPadWorkload_Execute", wall=[1.0]), wall=[2.0]))
    assert [each.operator for each in trace.fallbacks] == ["DepthwiseConv2D", "Pooling2D", "Pack"]


@pytest.mark.parametrize(
    ("data_type", "is_suggested"), [("Float32", True), ("QAsymmU8", False), (None, False)]
)
def test_fp16_is_suggested_only_for_float32(data_type, is_suggested):
    trace = read(document(event("ClSoftmaxWorkload_Execute", wall=[1.0]), wall=[2.0]))
    trace = replace(trace, layers=trace.layers.with_columns(data_type=pl.lit(data_type, pl.String)))
    assert ("fp16" in advice(trace, Topic.DEVICE_WAIT)) == is_suggested


@pytest.mark.parametrize(("prefix", "is_suggested"), [("Cl", True), ("Neon", False)])
def test_the_cache_of_kernels_is_suggested_only_for_a_gpu(prefix, is_suggested):
    log = document(event(f"{prefix}SoftmaxWorkload_Execute", wall=[1.0]), wall=[2.0])
    findings = summarise(read("Info: Network loading time: 67854.87 ms\n" + log)).findings
    (message,) = (each.message for each in findings if each.kind == "slow-load")
    assert ("--save-cached-network" in message) == is_suggested
