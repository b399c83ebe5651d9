"""Arm NN's layer names. The pipe carries no operators, so they are inferred from the names."""

import re
from typing import NamedTuple

from layerscope.trace.operators import SPELLED_OPERATORS, canonical_operator, operator_family
from layerscope.trace.runtime import NameParts

_OTHER_LAYER_TYPES = """
BatchNormalization BroadcastTo Cast ChannelShuffle Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Debug
DepthToSpace DetectionPostProcess Fill Floor Fused Gather GatherNd InstanceNormalization L2Normalization
LogSoftmax Lstm Max Min PreCompiled QLstm QuantizedLstm Rank ReverseV2 ScatterNd Shape Slice SpaceToDepth
Square StridedSlice Tile
"""
KNOWN_OPERATORS = SPELLED_OPERATORS.union(_OTHER_LAYER_TYPES.split())

# The TFLite parser writes Operator[:KIND]:subgraph:index[:ACTIVATION].
_FROM_PARSER = re.compile(r"([A-Za-z]\w*)(?::[A-Z][A-Z0-9]*)?:(\d+):(\d{1,9})(?::\d+)?(:[A-Z]\w*)?", re.ASCII)
# The delegate writes Operator:index, and adds a word to the layers that it makes for an operator.
_ADDED_WORDS = "Alpha|Bias|ExpandDims|Filter|Input|Squeeze|Unpack|Weights"
_FROM_DELEGATE = re.compile(rf"(\w+?)({_ADDED_WORDS})?:(\d{{1,9}})", re.ASCII)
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


class Origin(NamedTuple):
    """What the TFLite parser or the delegate says in a layer's name."""

    operator: str
    model_index: int | None  # None outside the main subgraph, and for a layer that only prepares a tensor
    is_from_parser: bool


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
    if name.startswith("merged-"):
        # Reshapes merge into a Reshape, and a Permute with a BatchToSpaceND into a DepthToSpace.
        last = operator_family(infer_operator(name.rpartition("-with-")[2].removeprefix("merged-")[:256]))
        return {"Reshape": "Reshape", "BatchToSpaceND": "DepthToSpace"}.get(last or "")
    if name.endswith(") ]") and _BETWEEN_BACKENDS.fullmatch(name):
        return "MemCopy"
    origin = origin_of(name)
    return origin.operator if origin else None


def origin_of(name: str) -> Origin | None:
    """A fused layer goes by the one that took in the others. The optimiser's other layers have no origin."""
    if name.startswith(("fused-", "folded-")):
        name = name.rpartition("-into-")[2]
    if match := _FROM_PARSER.fullmatch(name):
        kind, subgraph, index, activation = match.groups()
        operator = "Activation" if activation else canonical_operator(kind)
        return Origin(operator, int(index) if subgraph == "0" else None, is_from_parser=True)
    # Tensors are named like the delegate's layers (input_1:0), so only a known operator counts.
    if (match := _FROM_DELEGATE.fullmatch(name)) and match[1] in KNOWN_OPERATORS:
        kind, added_word, index = match.groups()
        operator = "Constant" if added_word == "Bias" else canonical_operator(kind)
        return Origin(operator, None if added_word else int(index), is_from_parser=False)
    return None
