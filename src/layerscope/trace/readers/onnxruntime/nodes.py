"""Describes each node as a layer: its operator, shapes, MACs and bytes."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from layerscope.trace.macs import Shape, element_bytes, family_macs, is_depthwise, storable
from layerscope.trace.model import Role, Timing
from layerscope.trace.operators import CONVOLUTIONS, WHOLE_SUBGRAPH, operator_family, role_of
from layerscope.trace.readers.onnxruntime.events import NODE_SUFFIX, EventType, Operands
from layerscope.trace.readers.onnxruntime.runtime import QUEUEING_PROVIDERS

_INTEGER_PRODUCTS = "DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat QGemm QLinearMatMul".split()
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
    inputs, outputs = usual.inputs, usual.outputs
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
        "weight_bytes": None if operator == WHOLE_SUBGRAPH else work.weight_bytes,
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
        return WHOLE_SUBGRAPH
    if operator_family(node.operator) == "Conv2D" and operands.inputs and operands.outputs:
        weights, axis = _convolution_weights(node.operator, operands, operands.outputs[0].shape)
        is_named_so = not weights and "depthwise" in node.name.lower()
        if is_named_so or is_depthwise(operands.inputs[0].shape, weights, axis):
            return "DepthwiseConv"
    return node.operator


def _work(operator: str | None, operands: Operands) -> Work:
    family = operator_family(operator)
    macs = activation_bytes = None
    weight_bytes = None if operator in _HIDING_WEIGHTS else operands.parameter_size
    if operands.inputs and operands.outputs:
        source, result = operands.inputs[0].shape, operands.outputs[0].shape
        image = source if family == "TransposeConv" else result
        weights, axis = _convolution_weights(operator, operands, image)
        macs = family_macs(family, source, weights, result, axis)
        if family in CONVOLUTIONS and not weights:
            weight_bytes = None
        elif family not in CONVOLUTIONS and weight_bytes is not None and macs:
            weight_bytes += _repacked_matrix_bytes(operator, operands, macs)
    if operands.activation_size is not None and operands.output_size is not None:
        activation_bytes = operands.activation_size + operands.output_size
    return Work(macs, storable(weight_bytes), storable(activation_bytes))


def _repacked_matrix_bytes(operator: str | None, operands: Operands, macs: int) -> int:
    """The size of a product's weights if the profile omits them, and 0 if it has counted them."""
    source, *others = operands.inputs
    result = operands.outputs[0].shape
    if not result or not prod(result):
        return 0
    depth, units = macs // prod(result), result[-1]
    is_listed = any(depth in tensor.shape and len(tensor.shape) > 1 for tensor in others)
    # A product of floats has no bias or scales, so any second input is its other factor, even a vector.
    is_float_product = operator_family(operator) == "BatchMatMul" and operator not in _INTEGER_PRODUCTS
    if is_listed or (others and is_float_product):
        return 0
    bytes_each = 1 if operator in _INTEGER_PRODUCTS else element_bytes(source.data_type or "")
    return depth * units * (bytes_each or 0)


def _convolution_weights(operator: str | None, operands: Operands, image: Shape) -> tuple[Shape, int]:
    """Returns their shape, which is empty if the provider has repacked them, and the channels' axis."""
    # Scales and zero points can come before the weights.
    for tensor in operands.inputs[1:]:
        shape = tensor.shape
        if len(shape) == len(image) > 2 and shape[0] in (image[1], image[-1]):
            # A fused convolution can add a tensor of its output's shape, which is not a constant.
            is_constant = (operands.parameter_size or 0) >= (tensor.size or 0)
            if shape != image or "Fused" not in (operator or "") or is_constant:
                return shape, 1 if image[1] == shape[0] else -1
    return (), 1
