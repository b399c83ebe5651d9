"""Arm NN's layer names. The pipe carries no operators, so they are inferred from the names."""

import re

from layerscope.trace.operators import SPELLED_OPERATORS, canonical_operator, operator_family
from layerscope.trace.runtime import NameParts

_OTHER_LAYER_TYPES = (
    "BatchNormalization BroadcastTo Cast ChannelShuffle Constant ConvertFp16ToFp32 ConvertFp32ToFp16 "
    "Debug DepthToSpace "
    "DetectionPostProcess Fill Floor Fused Gather GatherNd InstanceNormalization L2Normalization LogSoftmax "
    "Lstm Max Min PreCompiled QLstm QuantizedLstm Rank ReverseV2 ScatterNd Shape Slice SpaceToDepth Square "
    "StridedSlice Tile"
)
KNOWN_OPERATORS = SPELLED_OPERATORS.union(_OTHER_LAYER_TYPES.split())

# The TFLite parser writes Operator[:KIND]:subgraph:index[:ACTIVATION].
_FROM_PARSER = re.compile(r"([A-Za-z]\w*)(?::[A-Z][A-Z0-9]*)?(?::\d+){2,3}(:[A-Z][A-Z0-9_]*)?", re.ASCII)
# The delegate writes Operator:index, and adds a word to the layers that it makes for an operator.
_FROM_DELEGATE = re.compile(
    r"(\w+?)(Alpha|Bias|ExpandDims|Filter|Input|Squeeze|Unpack|Weights)?:\d+", re.ASCII
)
# The optimiser's copies and imports between backends: [ producer (slot) -> consumer (slot) ].
_BETWEEN_BACKENDS = re.compile(r"\[ .* \(\d+\) -> .* \(\d+\) \]", re.DOTALL)
_NUMBERED = re.compile(r"(\w+)(?::[A-Z][A-Z0-9]*)?((?::\d+){1,2})(:\w+)?")
_PLACEHOLDER = re.compile(r"<Unnamed>|\w+_Execute(\W+\d+)?")
_PREFIXES = {
    "Constant:": "Constant",
    "Reshape_for:": "Reshape",
    "convert_fp16_to_fp32-": "ConvertFp16ToFp32",
    "convert_fp32_to_fp16-": "ConvertFp32ToFp16",
    "folded-pad-into-pool2d": "Pooling2D",
}


def parse_name(name: str) -> NameParts | None:
    if _PLACEHOLDER.fullmatch(name):
        return NameParts(name, is_placeholder=True)
    fused: list[str] = []
    if name.startswith(("fused-", "folded-")):
        # The optimiser writes fused-CHILD-into-BASE, and BASE may be fused itself.
        *fused, name = (part.removeprefix("fused-").removeprefix("folded-") for part in name.split("-into-"))
    if match := _NUMBERED.fullmatch(name):
        return NameParts(name, tuple(fused), numbered=(match[1], match[2]))
    return NameParts(name, tuple(fused)) if fused else None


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
