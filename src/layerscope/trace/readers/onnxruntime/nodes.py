"""Describes each node as a layer: its operator, shapes, MACs and bytes."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from layerscope.trace.macs import convolution_macs, dense_macs, element_bytes, matmul_macs, storable
from layerscope.trace.model import Role, Timing
from layerscope.trace.operators import operator_family, role_of
from layerscope.trace.readers.onnxruntime.backends import QUEUEING_PROVIDERS
from layerscope.trace.readers.onnxruntime.events import NODE_SUFFIX, EventType, Operands
from layerscope.trace.readers.onnxruntime.tensors import tensors_of

_PRODUCTS = ("DynamicQuantizeMatMul", "MatMulNBits")
_INTEGER_PRODUCTS = (
    "DynamicQuantizeMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "QGemm",
    "QLinearMatMul",
)
# Providers repack the weights of these. The profile then omits them, and their shape cannot be worked out.
_HIDING_WEIGHTS = ("Attention", "DynamicQuantizeLSTM", "GRU", "LSTM", "MatMulNBits", "QAttention", "QMoE")


class Work(NamedTuple):
    macs: int | None
    weight_bytes: int | None
    activation_bytes: int | None


def describe_node(node: EventType, variants: Iterable[Operands], has_gpu_times: bool) -> dict[str, Any]:
    """Returns a row of the layers table. `variants` are its different operands, the commonest first."""
    variants = iter(variants)
    usual = next(variants)
    inputs, outputs = tensors_of(usual.inputs), tensors_of(usual.outputs)
    work = _work(node.operator, usual)
    for variant in variants:
        if work.macs is None and work.activation_bytes is None:
            break
        other = _work(node.operator, variant)
        work = Work(*(ours if ours == theirs else None for ours, theirs in zip(work, other, strict=True)))
    operator = _operator(node, usual)
    role, timing = _role_and_timing(node, has_gpu_times)
    return work._asdict() | {
        "name": node.name.removesuffix(NODE_SUFFIX) or node.operator or "",
        "operator": operator,
        "backend": node.provider,
        "role": role,
        "timing": timing,
        "input_shapes": [list(tensor.shape) for tensor in inputs] or None,
        "output_shapes": [list(tensor.shape) for tensor in outputs] or None,
        "data_type": next((tensor.data_type for tensor in inputs + outputs), None),
        "weight_bytes": None if operator == "PreCompiled" else work.weight_bytes,
    }


def _role_and_timing(node: EventType, has_gpu_times: bool) -> tuple[Role, Timing]:
    role = role_of(node.operator)
    if node.provider not in QUEUEING_PROVIDERS:
        return role, Timing.KERNELS if has_gpu_times else Timing.WALL
    if node.operator == "MemcpyToHost":
        return Role.WAIT, Timing.WALL  # it returns when all the work before it is done
    if not has_gpu_times:
        return role, Timing.QUEUE
    return role, Timing.WALL if role is Role.COPY else Timing.KERNELS


def _operator(node: EventType, operands: Operands) -> str | None:
    # A provider that compiles a part of the graph names the new node after itself.
    if node.operator == "EPContext" or node.name.startswith(f"{node.provider}_"):
        return "PreCompiled"
    # ONNX has no operator for a depthwise convolution, but its speed is unlike a Conv's.
    if operator_family(node.operator) == "Conv2D" and _is_depthwise(node, operands):
        return "DepthwiseConv"
    return node.operator


def _is_depthwise(node: EventType, operands: Operands) -> bool:
    inputs, outputs = tensors_of(operands.inputs), tensors_of(operands.outputs)
    if not inputs or not outputs:
        return False
    weights = _convolution_weights(node.operator, operands, outputs[0].shape)
    if weights is None:
        return "depthwise" in node.name.lower()
    source = inputs[0].shape
    return (
        weights[1] == 1
        and len(source) == len(weights)
        and source[_channel_axis(outputs[0].shape, weights)] > 1
    )


def _work(operator: str | None, operands: Operands) -> Work:
    inputs, outputs = tensors_of(operands.inputs), tensors_of(operands.outputs)
    family = operator_family(operator)
    macs = None
    weight_bytes = None if operator in _HIDING_WEIGHTS else operands.parameter_size
    if inputs and outputs and family in ("Conv2D", "TransposeConv"):
        image = outputs[0].shape if family == "Conv2D" else inputs[0].shape
        if weights := _convolution_weights(operator, operands, image):
            macs = convolution_macs(image, weights, _channel_axis(image, weights))
        else:
            weight_bytes = None
    elif inputs and outputs and (family in ("FullyConnected", "BatchMatMul") or operator in _PRODUCTS):
        count = dense_macs if family == "FullyConnected" else matmul_macs
        macs = count(inputs[0].shape, outputs[0].shape)
        if weight_bytes is not None and macs:
            weight_bytes += _repacked_matrix_bytes(operator, operands, macs)
    activation_bytes = None
    if operands.activation_size is not None and operands.output_size is not None:
        activation_bytes = operands.activation_size + operands.output_size
    return Work(macs, storable(weight_bytes), storable(activation_bytes))


def _repacked_matrix_bytes(operator: str | None, operands: Operands, macs: int) -> int:
    """The size of a product's weights if the profile omits them, and 0 if it has counted them."""
    source, *others = tensors_of(operands.inputs)
    result = tensors_of(operands.outputs)[0].shape
    if not result or not prod(result):
        return 0
    depth, units = macs // prod(result), result[-1]
    is_listed = any(depth in tensor.shape and len(tensor.shape) > 1 for tensor in others)
    # A product of floats has no bias or scales, so any second input is its other factor, even a vector.
    is_float_product = operator_family(operator) == "BatchMatMul" and operator not in _INTEGER_PRODUCTS
    if is_listed or (others and is_float_product):
        return 0
    return depth * units * (1 if operator in _INTEGER_PRODUCTS else element_bytes(source.data_type) or 0)


def _convolution_weights(
    operator: str | None, operands: Operands, image: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Finds the weights among scales and zero points. They are absent if the provider has repacked them."""
    for tensor in tensors_of(operands.inputs)[1:]:
        shape = tensor.shape
        # A fused convolution can add a tensor of its output's shape, which is not a constant.
        is_added = (
            shape == image and "Fused" in (operator or "") and (operands.parameter_size or 0) < tensor.size
        )
        if len(shape) == len(image) > 2 and shape[0] in (image[1], image[-1]) and not is_added:
            return shape
    return None


def _channel_axis(image: tuple[int, ...], weights: tuple[int, ...]) -> int:
    return 1 if image[1] == weights[0] else -1
