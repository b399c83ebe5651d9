"""One spelling of each operator, and the families by which runtimes are compared."""

import re

from layerscope.trace.model import Role

# Operators that have several names.
_SPELLING = {
    "Addition": "Add",
    "BatchToSpaceNd": "BatchToSpaceND",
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
    "ResizeBilinear": "Resize",
    "SpaceToBatchNd": "SpaceToBatchND",
    "Splitter": "Split",
    "SqDiff": "SquaredDifference",
    "Stack": "Pack",
    "Subtraction": "Sub",
    "TransposeConvolution2d": "TransposeConv",
    "UnidirectionalSequenceLstm": "UnidirectionalSequenceLSTM",
    **dict.fromkeys(
        (
            "BoundedReLu",
            "Elu",
            "Gelu",
            "HardSwish",
            "LeakyReLu",
            "Linear",
            "ReLu",
            "Sigmoid",
            "SoftReLu",
            "TanH",
        ),
        "Activation",
    ),
}

# Sources differ in how much they tell: one's AveragePool2D is another's Pooling2d, and ONNX's AveragePool.
_FAMILIES = {
    "Activation": "Clip Elu FastGelu Gelu HardSigmoid HardSwish LeakyRelu QLinearLeakyRelu QLinearSigmoid "
    "QuickGelu Relu Sigmoid Softplus Tanh",
    "ArgMinMax": "ArgMax ArgMin",
    "BatchMatMul": "FusedMatMul MatMul MatMulInteger MatMulIntegerToFloat QLinearMatMul",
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
    "Quantize": "QuantizeLinear",
    "Reduce": "Mean ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    "Reshape": "ExpandDims Flatten Squeeze Unsqueeze",
    "Resize": "Upsample",
    "Softmax": "QLinearSoftmax",
    "Split": "SplitV Unpack",
    "Transpose": "Permute",
    "TransposeConv": "ConvTranspose",
}
_FAMILY_OF = {member: family for family, members in _FAMILIES.items() for member in members.split()}

# ONNX has no depthwise convolution, and often writes a fully connected layer as a product of matrices.
BROADER_FAMILY = {"DepthwiseConv2D": "Conv2D", "FullyConnected": "BatchMatMul"}
BROAD_OPERATOR = re.compile(r"\w*(Conv|MatMul|Gemm)(Integer\w*)?(?<!BatchMatMul)(?<!TransposeConv)")

# Their work is little more than reading each input once and writing each output once.
_ONE_PASS = (
    "Activation Add BatchNorm2d BatchNormalization BiasGelu Cast Clamp Comparison Concatenation Dequantize "
    "DynamicQuantizeLinear ElementwiseBinary ElementwiseUnary Erf Gelu LayerNorm LayerNormalization "
    "LogicalBinary LogSoftmax Pad Pooling2D Prelu Quantize Reduce Relu ReorderInput ReorderOutput Resize "
    "Sigmoid SkipLayerNormalization Softmax Sum Tanh Transpose Where"
)
_ONE_PASS_FAMILIES = frozenset(_ONE_PASS.casefold().split())
# The operator of a layer that stands for many, which were compiled together and cannot be seen.
WHOLE_SUBGRAPH = "PreCompiled"

SPELLED_OPERATORS = frozenset((*_SPELLING, *_SPELLING.values(), *_FAMILIES, *_FAMILY_OF))
_ROLES = {"Constant": Role.CONSTANT} | dict.fromkeys(
    ("MemCopy", "MemImport", "MemcpyFromHost", "MemcpyToHost"), Role.COPY
)


def canonical_operator(layer_type: str) -> str:
    """Returns the usual name: `Convolution2d` is `Conv2D`."""
    return _SPELLING.get(layer_type, layer_type)


def operator_family(operator: str | None) -> str | None:
    """Returns what to compare across sources: the same for `Add`, `QLinearAdd` and `ElementwiseBinary`."""
    if operator is None:
        return None
    operator = canonical_operator(operator)
    return _FAMILY_OF.get(operator, operator)


def passes_over_its_data(operator: str | None) -> bool:
    """Whether its bytes measure its work. A Reshape or a Gather touches few of the bytes that it has."""
    return (operator_family(operator) or "").casefold() in _ONE_PASS_FAMILIES


def role_of(operator: str | None) -> Role:
    return _ROLES.get(operator or "", Role.COMPUTE)
