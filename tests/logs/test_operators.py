import pytest

from layerscope.trace.operators import operator_family
from layerscope.trace.readers.armnn.names import infer_operator


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("Conv2D:0:3", "Conv2D"),
        ("Conv2D:0:3:RELU6", "Activation"),
        ("Activation:HARDSWISH:0:3", "Activation"),
        ("Resize:BILINEAR:0:3", "Resize"),
        ("StandIn:0:3:32", "StandIn"),
        ("Reshape_for:FullyConnected:0:9", "Reshape"),
        ("Constant:model/conv2d/Conv2D", "Constant"),
        ("Convolution2d:3", "Conv2D"),
        ("BoundedReLu:3", "Activation"),
        ("ConstantFilter:3", "Constant"),
        ("FullyConnectedBias:3", "Constant"),
        ("ReshapeSqueeze:3", "Reshape"),
        ("fused-Conv2D:0:3:RELU-into-Conv2D:0:3", "Conv2D"),
        ("fused-ReLu:3-into-folded-Pad:2-into-DepthwiseConvolution2d:3", "DepthwiseConv2D"),
        ("merged-Reshape:0:1-with-Squeeze:0:2", "Reshape"),
        ("convert_fp32_to_fp16-0-Conv2D:0:3", "ConvertFp32ToFp16"),
        ("[ Conv2D:0:3 (0) -> Resize:BILINEAR:0:4 (0) ]", "MemCopy"),
        ("input_1:0", None),
        ("StatefulPartitionedCall:0", None),
        ("<Unnamed>", None),
    ],
)
def test_the_operator_in_a_name(name, operator):
    assert infer_operator(name) == operator


def test_families_join_the_spellings_of_all_sources():
    groups = [
        ("Conv2D", "Convolution2d", "Conv", "QLinearConv"),
        ("DepthwiseConv2D", "DepthwiseConvolution", "DepthwiseConv"),
        ("AveragePool2D", "Pooling2d", "GlobalAveragePool"),
        ("Add", "Addition", "ElementwiseBinary"),
        ("Activation", "ReLu", "Relu"),
        ("FullyConnected", "Gemm"),
    ]
    families = [{operator_family(operator) for operator in group} for group in groups]
    assert all(len(family) == 1 for family in families)
    assert len(set.union(*families)) == len(groups)
