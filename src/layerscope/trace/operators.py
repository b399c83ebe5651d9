"""Operators: inferred from layer names, since the pipe does not carry them, and spelled one way."""

import re

from layerscope.trace.model import Role

# Arm NN's layer types and workloads, where the TFLite parser has another word for the same thing.
_PARSER_SPELLING = {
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

_OTHER_LAYER_TYPES = (
    "BatchNormalization BroadcastTo Cast ChannelShuffle Constant ConvertFp16ToFp32 ConvertFp32ToFp16 "
    "Debug DepthToSpace "
    "DetectionPostProcess Fill Floor Fused Gather GatherNd InstanceNormalization L2Normalization LogSoftmax "
    "Lstm Max Min PreCompiled QLstm QuantizedLstm Rank ReverseV2 ScatterNd Shape Slice SpaceToDepth Square "
    "StridedSlice Tile"
)
KNOWN_OPERATORS = frozenset(
    (*_PARSER_SPELLING, *_PARSER_SPELLING.values(), *_FAMILIES, *_FAMILY_OF, *_OTHER_LAYER_TYPES.split())
)

# The TFLite parser writes Operator[:KIND]:subgraph:index[:ACTIVATION].
_FROM_PARSER = re.compile(r"([A-Za-z]\w*)(?::[A-Z][A-Z0-9]*)?(?::\d+){2,3}(:[A-Z][A-Z0-9_]*)?", re.ASCII)
# The delegate writes Operator:index, and adds a word to the layers that it makes for an operator.
_FROM_DELEGATE = re.compile(
    r"(\w+?)(Alpha|Bias|ExpandDims|Filter|Input|Squeeze|Unpack|Weights)?:\d+", re.ASCII
)
# The optimiser's copies and imports between backends: [ producer (slot) -> consumer (slot) ].
_BETWEEN_BACKENDS = re.compile(r"\[ .* \(\d+\) -> .* \(\d+\) \]", re.DOTALL)
_PREFIXES = {
    "Constant:": "Constant",
    "Reshape_for:": "Reshape",
    "convert_fp16_to_fp32-": "ConvertFp16ToFp32",
    "convert_fp32_to_fp16-": "ConvertFp32ToFp16",
    "folded-pad-into-pool2d": "Pooling2D",
}
_ROLES = {"Constant": Role.CONSTANT} | dict.fromkeys(
    ("MemCopy", "MemImport", "MemcpyFromHost", "MemcpyToHost"), Role.COPY
)


def canonical_operator(layer_type: str) -> str:
    """Spells one of Arm NN's layer types as the TFLite parser does: `Convolution2d` is `Conv2D`."""
    return _PARSER_SPELLING.get(layer_type, layer_type)


def operator_family(operator: str | None) -> str | None:
    """Returns what to compare across sources: the same for `Add`, `QLinearAdd` and `ElementwiseBinary`."""
    if operator is None:
        return None
    operator = canonical_operator(operator)
    return _FAMILY_OF.get(operator, operator)


def infer_operator(name: str) -> str | None:
    for prefix, operator in _PREFIXES.items():
        if name.startswith(prefix):
            return operator
    if name.startswith(("fused-", "folded-")):
        name = name.rpartition("-into-")[2]
    elif name.startswith("merged-"):
        # Reshapes merge into a Reshape, and a Permute with a BatchToSpaceND into a DepthToSpace.
        last = operator_family(infer_operator(name.rpartition("-with-")[2].removeprefix("merged-")[:256]))
        return {"Reshape": "Reshape", "BatchToSpaceND": "DepthToSpace"}.get(last or "")
    elif name.endswith(") ]") and _BETWEEN_BACKENDS.fullmatch(name):
        return "MemCopy"
    if match := _FROM_PARSER.fullmatch(name):
        return "Activation" if match[2] else canonical_operator(match[1])
    # Tensors are named like the delegate's layers (input_1:0), so only a known operator counts.
    if (match := _FROM_DELEGATE.fullmatch(name)) and match[1] in KNOWN_OPERATORS:
        return "Constant" if match[2] == "Bias" else canonical_operator(match[1])
    return None


def role_of(operator: str | None) -> Role:
    return _ROLES.get(operator or "", Role.COMPUTE)
