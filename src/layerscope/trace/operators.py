"""One spelling of each operator, and the families by which runtimes are compared."""

import re
from collections.abc import Collection
from functools import lru_cache

from layerscope.trace.aten import plain_name
from layerscope.trace.model import Role

# The operators of a .tflite model whose usual name is not simply that of the schema in CamelCase.
_BUILTIN_SPELLING = {
    "BatchMatmul": "BatchMatMul",
    "BatchToSpaceNd": "BatchToSpaceND",
    "LocalResponseNormalization": "LRN",
    "Padv2": "PadV2",
    "ResizeBilinear": "Resize",
    "ResizeNearestNeighbor": "Resize",
    "SpaceToBatchNd": "SpaceToBatchND",
    "UnidirectionalSequenceLstm": "UnidirectionalSequenceLSTM",
}
_ACTIVATIONS = "BoundedReLu Elu Gelu HardSwish LeakyReLu Linear ReLu Sigmoid SoftReLu TanH"
# Other names, most of them Arm NN's.
_SPELLING = _BUILTIN_SPELLING | {
    "Addition": "Add",
    "Concat": "Concatenation",
    "Convolution2d": "Conv2D",
    "Convolution3d": "Conv3D",
    "DepthwiseConvolution": "DepthwiseConv2D",
    "DepthwiseConvolution2d": "DepthwiseConv2D",
    "Division": "Div",
    "Merger": "Concatenation",
    "Multiplication": "Mul",
    "Normalization": "LRN",
    "Pooling2d": "Pooling2D",
    "Pooling3d": "Pooling3D",
    "Splitter": "Split",
    "SqDiff": "SquaredDifference",
    "Stack": "Pack",
    "Subtraction": "Sub",
    "TransposeConvolution2d": "TransposeConv",
    **dict.fromkeys(_ACTIVATIONS.split(), "Activation"),
}

# Sources differ in how much they tell: one's AveragePool2D is another's Pooling2d, and ONNX's AveragePool.
_FAMILIES = {
    "Activation": "Clip Elu FastGelu Gelu HardSigmoid HardSwish LeakyRelu QLinearLeakyRelu QLinearSigmoid "
    "Clamp Logistic QuickGelu Relu Relu6 Sigmoid Softplus Tanh",
    "ArgMinMax": "ArgMax ArgMin",
    "BatchMatMul": "DynamicQuantizeMatMul FusedMatMul MatMul MatMulInteger MatMulIntegerToFloat MatMulNBits "
    "QLinearMatMul",
    "Comparison": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "Concatenation": "Concat QLinearConcat",
    "Conv2D": "Conv ConvInteger FusedConv NhwcFusedConv QLinearConv",
    "DepthwiseConv2D": "DepthwiseConv",
    "Dequantize": "DequantizeLinear",
    "ElementwiseBinary": "Add Div FloorDiv Maximum Minimum Mul Pow Power QLinearAdd QLinearMul "
    "SquaredDifference Sub",
    "ElementwiseUnary": "Abs Ceil Exp Log LogicalNot Neg Rsqrt Sin Sqrt",
    "FullyConnected": "FusedGemm Gemm QGemm",
    "LogicalBinary": "And LogicalAnd LogicalOr Or",
    "Pad": "MirrorPad PadV2",
    "Pooling2D": "AveragePool AveragePool2D GlobalAveragePool GlobalMaxPool MaxPool MaxPool2D NhwcMaxPool "
    "QLinearAveragePool QLinearGlobalAveragePool",
    "Prelu": "PRelu",
    "Quantize": "DynamicQuantizeLinear QuantizeLinear",
    "Reduce": "Mean ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    "Reshape": "ExpandDims Flatten Squeeze Unsqueeze",
    "Resize": "Upsample",
    "Softmax": "QLinearSoftmax",
    "Split": "SplitV Unpack",
    "Transpose": "Permute",
    "TransposeConv": "ConvTranspose",
}
_FAMILY_OF = {member: family for family, members in _FAMILIES.items() for member in members.split()}

_XNNPACK = {
    "Average Pooling": "AveragePool",
    "Batch Matrix Multiply": "BatchMatMul",
    "Convolution": "Conv2D",
    "Deconvolution": "TransposeConv",
    "DWConv": "DepthwiseConv2D",
    "Fully Connected": "FullyConnected",
    "Max Pooling": "MaxPool",
    "Multiply": "Mul",
    "Static Reshape": "Reshape",
    "Subtract": "Sub",
}
_ATEN = {
    **dict.fromkeys(("conv1d", "conv2d", "convolution"), "Conv2D"),
    **dict.fromkeys(("addmm", "linear"), "FullyConnected"),
    **dict.fromkeys(("bmm", "matmul", "mm"), "BatchMatMul"),
    **dict.fromkeys(("adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"), "Pooling2D"),
    **{
        name.lower(): name
        for name in ("Add", "Div", "Erf", "Gelu", "Mean", "Mul", "Relu", "Softmax", "Sub", "Tanh")
    },
}

# Some runtimes tell less about an operator. A network with one of these is compared by broader families.
_BROADER_FAMILIES = {
    # ONNX has no depthwise convolution, and often writes a fully connected layer as a product of matrices.
    re.compile(r"\w*(Conv|MatMul|Gemm)(Integer\w*)?(?<!BatchMatMul)(?<!TransposeConv)"): {
        "DepthwiseConv2D": "Conv2D",
        "FullyConnected": "BatchMatMul",
    },
    # XNNPACK runs a 1x1 convolution as a fully connected step.
    re.compile(r"Fully Connected \(.*"): {"FullyConnected": "Conv2D"},
}

# Their work is little more than reading each input once and writing each output once.
_ONE_PASS = (
    "Activation Add BatchNorm2d BatchNormalization BiasGelu Cast Clamp Comparison Concatenation Dequantize "
    "DynamicQuantizeLinear ElementwiseBinary ElementwiseUnary Erf Gelu LayerNorm LayerNormalization "
    "LogicalBinary LogSoftmax Pad Pooling2D Prelu Quantize Reduce Relu ReorderInput ReorderOutput Resize "
    "Sigmoid SkipLayerNormalization Softmax Sum Tanh Transpose Where"
)
_ONE_PASS_FAMILIES = frozenset(_ONE_PASS.casefold().split())
CONVOLUTIONS = ("Conv2D", "DepthwiseConv2D", "TransposeConv")
# The families whose work is counted in MACs.
PRODUCTS = (*CONVOLUTIONS, "BatchMatMul", "FullyConnected")
# The operator of a layer that stands for many, which were compiled together and cannot be seen.
WHOLE_SUBGRAPH = "PreCompiled"

SPELLED_OPERATORS = frozenset((*_SPELLING, *_SPELLING.values(), *_FAMILIES, *_FAMILY_OF))
_ROLES = {"Constant": Role.CONSTANT} | dict.fromkeys(
    ("MemCopy", "MemImport", "MemcpyFromHost", "MemcpyToHost"), Role.COPY
)


def canonical_operator(layer_type: str) -> str:
    """Returns the usual name: `Convolution2d` is `Conv2D`."""
    return _SPELLING.get(layer_type, layer_type)


def builtin_operator(name: str) -> str:
    """Returns the usual name of an operator of a .tflite model: `CONV_2D` is `Conv2D`."""
    words = (word if word[:1].isdigit() else word.capitalize() for word in name.split("_"))
    spelled = "".join(words)
    return _BUILTIN_SPELLING.get(spelled, spelled)


@lru_cache(maxsize=4096)
def operator_family(operator: str | None) -> str | None:
    """Returns what to compare across sources: the same for `Add`, `QLinearAdd` and `ElementwiseBinary`."""
    if operator is None:
        return None
    if "::" in operator or operator.endswith(".out"):
        operator = _ATEN.get(plain_name(operator), operator)
    elif " (" in operator:  # a step of XNNPACK, such as "Convolution (NHWC, F32) DWConv"
        kind = "DWConv" if operator.endswith("DWConv") else operator.partition(" (")[0]
        operator = _XNNPACK.get(kind, kind)
    elif operator.isupper() and operator not in ("LRN", "GRU", "LSTM", "RNN"):
        operator = builtin_operator(operator)
    operator = canonical_operator(operator)
    return _FAMILY_OF.get(operator, operator)


def passes_over_its_data(operator: str | None) -> bool:
    """Whether its bytes measure its work. A Reshape or a Gather touches few of the bytes that it has."""
    return (operator_family(operator) or "").casefold() in _ONE_PASS_FAMILIES


def broader_families(operators: Collection[str]) -> dict[str, str]:
    """Returns the families that cannot be told from another one, given the operators of both networks."""
    broader: dict[str, str] = {}
    for pattern, families in _BROADER_FAMILIES.items():
        if any(map(pattern.fullmatch, operators)):
            broader |= families
    return broader


def role_of(operator: str | None) -> Role:
    return _ROLES.get(operator or "", Role.COMPUTE)
