"""Multiply-accumulates of PyTorch's operators, which both torch.profiler and ExecuTorch name."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod

from layerscope.trace.macs import Shape, storable

# The place of the left matrix among the tensor arguments.
_LEFT_MATRIX = {"addmm": 1, "baddbmm": 1, "bmm": 0, "matmul": 0, "mm": 0}
_WITHOUT_MACS = """
adaptive_avg_pool2d add avg_pool2d batch_norm cat clamp clone clone_dim_order contiguous copy div embedding
erf exp expand flatten gelu hardsigmoid hardswish hardtanh layer_norm max_pool2d max_pool2d_with_indices mean
mul native_batch_norm_legit_no_training native_layer_norm permute relu reshape select sigmoid silu slice
softmax squeeze sub sum tanh to to_dim_order transpose unsqueeze view
""".split()


def plain_name(operator: str) -> str:
    """`aten::relu_` and `aten::_softmax.out` are `relu` and `softmax`."""
    return operator.rpartition("::")[2].partition(".")[0].strip("_").removesuffix("_copy")


def aten_macs(operator: str, inputs: Sequence[Shape]) -> int | None:
    """For the operators whose inputs are enough. A convolution needs its output too."""
    name = plain_name(operator)
    if name in _WITHOUT_MACS:
        return 0
    macs = None
    if name == "linear" and len(inputs) > 1 and len(inputs[1]) == 2:
        macs = prod(inputs[0]) * inputs[1][0]
    elif name in _LEFT_MATRIX and len(inputs) > _LEFT_MATRIX[name] + 1:
        macs = _product_macs(inputs[_LEFT_MATRIX[name]], inputs[_LEFT_MATRIX[name] + 1])
    elif name == "scaled_dot_product_attention" and len(inputs) > 2 and min(map(len, inputs[:3])) > 1:
        query, key, value = inputs[:3]
        macs = prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return storable(macs)


def _product_macs(left: Shape, right: Shape) -> int | None:
    """A vector counts as a matrix of one row on the left, and of one column on the right."""
    if not left or not right:
        return None
    *left_batches, rows, depth = left if len(left) > 1 else [1, *left]
    *right_batches, right_depth, columns = right if len(right) > 1 else [*right, 1]
    batches = zip_longest(reversed(left_batches), reversed(right_batches), fillvalue=1)
    return prod(map(max, batches)) * rows * depth * columns if depth == right_depth else None
