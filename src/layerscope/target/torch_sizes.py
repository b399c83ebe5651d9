"""The shapes, MACs and bytes of one call of a PyTorch module or function."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Sequence
from contextlib import suppress
from inspect import isfunction
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn

from layerscope.target.structure import LayerSizes
from layerscope.wire.conventions import CACHE_TYPE

# A batch can be a list of any length, and each call looks at it.
_ITEM_LIMIT = 256
_DEPTH_LIMIT = 6
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "bmm", "mv", "dot"}
_PRODUCTS_WITH_BIAS = {"addmm", "baddbmm", "addmv"}
_NOT_COUNTED = {
    "bilinear",
    "tensordot",
    "addbmm",
    "multi_head_attention_forward",
    "lstm",
    "gru",
    "__rmatmul__",
}


class WeightSummary(NamedTuple):
    """What does not depend on a module's inputs."""

    size: int | None = None  # in bytes
    matrix_elements: int = 0
    quantized_type: str | None = None
    has_formula: bool = False


def tensors_in(value: Any, depth: int = _DEPTH_LIMIT) -> list[Any]:
    """Looks only into plain containers, since reading another kind can load data."""
    if not isinstance(value, tuple):
        if isinstance(value, torch.Tensor):
            return [value]
        if isinstance(value, (dict, UserDict)):
            value = value.values()
        elif not isinstance(value, list) or isinstance(next(iter(value), 0), (int, float, str)):
            return []  # such a list holds data that is no tensor yet
    found = []
    for item in islice(value, _ITEM_LIMIT if depth else 0):
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif item is not None:
            found += tensors_in(item, depth - 1)
    return found


def shapes_of(tensors: Sequence[Any]) -> tuple[Any, ...] | None:
    """Returns None if a tensor is nested, and so has no one shape."""
    shapes = []
    for tensor in tensors:
        if tensor.is_nested:
            return None
        shapes.append(tensor.shape)
    return tuple(shapes)


def describe_inputs(args: Any, kwargs: dict[str, Any]) -> tuple[list[list[int]], list[str]]:
    """Returns the shapes and types of the tensors, and last those of a cache of the transformers library."""
    tensors = tensors_in((args, kwargs))
    if shapes_of(tensors) is None:
        return [], []
    shapes, types = [list(tensor.shape) for tensor in tensors], [_type_name(tensor) for tensor in tensors]
    for value in (*args, *kwargs.values()):
        if hasattr(type(value), "get_seq_length"):
            with suppress(Exception):  # not every kind of cache has a length
                return [*shapes, [int(value.get_seq_length())]], [*types, CACHE_TYPE]
    return shapes, types


def has_formula(module: Any) -> bool:
    """Tells the modules whose MACs follow from their settings. That needs PyTorch's own `forward`."""
    owner = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    if not owner.__module__.startswith("torch."):
        return owner.__name__ == "Conv1D" and owner.__module__.startswith("transformers.")
    if owner.__module__.startswith(("torch.nn.modules.container", "torch.jit", "torch._dynamo", "torch.fx")):
        return False  # these can have any attribute
    is_usual = any(name in vars(module) for name in ("in_features", "in_channels", "hidden_size"))
    return is_usual or isinstance(module, (nn.MultiheadAttention, nn.TransformerEncoderLayer))


def summarise_weights(module: Any) -> WeightSummary:
    # No module, however unusual, may make the program fail here.
    try:
        weights = _weights(module)
        matrices = sum(weight.numel() for weight in weights if weight.dim() == 2)
        quantized_type = _type_name(weights[0]) if weights and weights[0].is_quantized else None
        return WeightSummary(_bytes(weights), matrices, quantized_type, has_formula(module))
    except Exception:
        return WeightSummary()


def sizes_of(
    module: Any, args: Any, kwargs: dict[str, Any], outputs: list[Any], weights: WeightSummary | None
) -> LayerSizes:
    """Without `weights`, the call has called other modules, and those account for the MACs and bytes."""
    inputs = tensors_in((args, kwargs) if kwargs else args)
    input_shapes, output_shapes = shapes_of(inputs), shapes_of(outputs)
    if input_shapes is None or output_shapes is None:
        return LayerSizes()
    data_type = _data_type([*inputs[:1], *outputs[:1]])
    if weights is None:
        return LayerSizes(input_shapes, output_shapes, data_type)
    macs = None
    if weights.has_formula:
        with suppress(Exception):
            macs = _module_macs(module, args, kwargs, inputs[0], outputs[0], weights)
    data_type = weights.quantized_type or data_type
    return LayerSizes(input_shapes, output_shapes, data_type, macs, weights.size, _bytes([*inputs, *outputs]))


def function_macs(name: str, args: Any, result: Any) -> int | None:
    """Returns 0 for a function that is no product of matrices, and None for one that cannot be counted."""
    try:
        if name in _PRODUCTS:
            return int(result.numel() * args[0].shape[-1])
        if name in _PRODUCTS_WITH_BIAS:
            return int(result.numel() * args[1].shape[-1])
        if name in ("conv1d", "conv2d", "conv3d"):
            return int(result.numel() * prod(args[1].shape[1:]))
        if name.startswith("conv_transpose"):
            return int(args[0].numel() * prod(args[1].shape[1:]))
        if name == "scaled_dot_product_attention":
            return int((args[0].numel() + result.numel()) * args[1].shape[-2])
        if name == "einsum":
            return _einsum_macs(args[0], tensors_in(args[1:]))
    except Exception:  # the tensors were given by keyword, or have no one shape
        return None
    return None if name in _NOT_COUNTED else 0


def _einsum_macs(equation: str, operands: list[Any]) -> int | None:
    """The work of three or more operands depends on the order in which PyTorch takes them."""
    terms, _, result = equation.replace(" ", "").partition("->")
    if len(operands) == 1:
        return 0
    if len(operands) > 2 or "." in terms:
        return None
    left, right = (dict(zip(term, tensor.shape)) for term, tensor in zip(terms.split(","), operands))
    if not (left.keys() & right.keys()) - set(result):
        return 0  # nothing is summed
    return int(prod(max(left.get(axis, 1), right.get(axis, 1)) for axis in {*left, *right}))


def _module_macs(
    module: Any, args: Any, kwargs: dict[str, Any], first: Any, output: Any, weights: WeightSummary
) -> int:
    if isinstance(module, nn.TransformerEncoderLayer):  # its fused path, which calls no other module
        source = args[0] if args else kwargs["src"]
        feed_forward = 2 * source.numel() * module.linear1.out_features
        return int(_attention_macs(module.self_attn, source, source) + feed_forward)
    if isinstance(module, nn.MultiheadAttention):
        named = {**dict(zip(("query", "key"), args)), **kwargs}
        return _attention_macs(module, named["query"], named["key"])
    if "hidden_size" in vars(module):
        steps = first.numel() // module.input_size
        return int(steps * weights.matrix_elements)
    if "in_channels" in vars(module):
        kernel = prod(module.kernel_size)
        if module.transposed:
            return int(first.numel() * (module.out_channels // module.groups) * kernel)
        return int(output.numel() * (module.in_channels // module.groups) * kernel)
    return int(output.numel() * first.shape[-1])


def _attention_macs(attention: Any, query: Any, key: Any) -> int:
    width = attention.embed_dim
    queries, keys = query.numel() // width, key.numel() // attention.kdim
    length = key.shape[1 if attention.batch_first and key.dim() == 3 else 0]
    if attention.bias_k is not None:
        length += 1
    if attention.add_zero_attn:
        length += 1
    projections = 2 * queries * width * width + keys * (attention.kdim + attention.vdim) * width
    return int(projections + 2 * queries * length * width)


def _weights(module: Any) -> list[Any]:
    """PyTorch's quantized modules give their packed weights through methods.

    A method of the program's own is never called, since it could change something, such as the random seed.
    """
    if _is_torch_method(module, "get_weight"):
        return tensors_in((module.get_weight(), module.get_bias()))
    if _is_torch_method(module, "weight"):
        return tensors_in((module.weight(), module.bias() if hasattr(module, "bias") else None))
    buffers = [buffer for buffer in nn.Module.buffers(module) if buffer.is_floating_point()]
    return [*nn.Module.parameters(module), *buffers]


def _is_torch_method(module: Any, name: str) -> bool:
    method = getattr(type(module), name, None)
    return isfunction(method) and method.__module__.startswith("torch.")


def _bytes(tensors: list[Any]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _data_type(tensors: list[Any]) -> str | None:
    """Prefers real numbers, because an input of whole numbers usually holds indices."""
    real = [tensor for tensor in tensors if tensor.is_floating_point()]
    return _type_name((real or tensors)[0]) if tensors else None


def _type_name(tensor: Any) -> str:
    name = str(tensor.dtype).replace("torch.", "")
    return name[1:] if tensor.is_quantized else name  # qint8 is int8
