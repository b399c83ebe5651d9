"""Multiply-accumulates of one execution, from tensor shapes. Fast algorithms such as Winograd do fewer."""

from collections.abc import Sequence
from math import prod

Shape = Sequence[int]

# A longer shape is damage, and its product would take quadratic time.
RANK_LIMIT = 64


def convolution_macs(image: Shape, weights: Shape, channel_axis: int) -> int | None:
    """Each weight is used once at each position of `image`: the output, or a transposed convolution's input.

    That holds for any grouping and for any layout of the weights.
    """
    if len(image) < 3 or len(image) != len(weights) or image[channel_axis] <= 0:
        return None
    return _stored(prod(image) // image[channel_axis] * prod(weights))


def dense_macs(inputs: Shape, output: Shape) -> int | None:
    """Each input meets each output unit. The weights are not needed, and runtimes often do not show them."""
    return _stored(prod(inputs) * output[-1]) if inputs and output else None


def matmul_macs(left: Shape, output: Shape) -> int | None:
    if not left:
        return None
    transposed = len(left) > 1 and len(output) > 1 and left[-2] != output[-2] and left[-1] == output[-2]
    return _stored(prod(output) * left[-2 if transposed else -1])


def _stored(macs: int) -> int | None:
    return macs if 0 <= macs < 2**63 else None
