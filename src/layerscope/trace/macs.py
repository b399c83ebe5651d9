"""The work of one execution, from its tensors. Fast algorithms such as Winograd do fewer MACs."""

import re
from collections.abc import Sequence
from math import prod

Shape = Sequence[int]

# A longer shape is damage, and its product would take quadratic time.
RANK_LIMIT = 64
_BITS = re.compile(r"(?<!\d)(?:8|16|32|64)(?!\d)")
_BYTES = {"bool": 1, "boolean": 1, "float": 4, "double": 8}


def family_macs(
    family: str | None, source: Shape, weights: Shape | None, result: Shape, channel_axis: int
) -> int | None:
    """Takes an operator's first input, its weights if they are known, and its output."""
    if family == "FullyConnected":
        # Each input meets each output unit. The weights are not needed, and runtimes often do not show them.
        return storable(prod(source) * result[-1]) if source and result else None
    if family == "BatchMatMul":
        return _matmul_macs(source, result)
    if weights and family == "TransposeConv":
        return convolution_macs(source, weights, channel_axis)
    if weights and family in ("Conv2D", "Conv3D", "DepthwiseConv2D"):
        return convolution_macs(result, weights, channel_axis)
    return None


def is_depthwise(source: Shape, weights: Shape, channel_axis: int) -> bool:
    """ONNX has no operator for a depthwise convolution, but its speed is unlike that of any other."""
    return len(source) == len(weights) > 2 and weights[1] == 1 and source[channel_axis] > 1


def convolution_macs(image: Shape, weights: Shape, channel_axis: int) -> int | None:
    """Each weight is used once at each position of `image`: the output, or a transposed convolution's input.

    That holds for any grouping and for any layout of the weights.
    """
    if len(image) < 3 or len(image) != len(weights) or image[channel_axis] <= 0:
        return None
    return storable(prod(image) // image[channel_axis] * prod(weights))


def product_macs(output: Shape, factor: Shape) -> int | None:
    """Each output is a sum over the last dimension of `factor`."""
    return storable(prod(output) * factor[-1]) if factor else None


def _matmul_macs(left: Shape, output: Shape) -> int | None:
    """Each output sums over the shared dimension, which is the last of `left` unless that is transposed."""
    # A product with a vector has fewer dimensions than `left`, and no rows to compare.
    transposed = 1 < len(left) <= len(output) and left[-2] != output[-2] and left[-1] == output[-2]
    return product_macs(output, left[:-1] if transposed else left)


def element_bytes(data_type: str) -> int | None:
    """Takes a name such as `float`, `int64` or `QAsymmU8`. None if it is unknown or under a byte."""
    if bits := _BITS.search(data_type):
        return int(bits[0]) // 8
    return _BYTES.get(data_type.lower())


def storable(count: int | None) -> int | None:
    """A count that does not fit in a table comes from damaged shapes."""
    return count if count is not None and 0 <= count < 2**63 else None
