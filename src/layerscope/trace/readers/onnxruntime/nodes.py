"""A node of the graph that ONNX Runtime ran: its operator, shapes and MACs."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from layerscope.trace.macs import RANK_LIMIT, convolution_macs, dense_macs, matmul_macs
from layerscope.trace.model import Role, Timing
from layerscope.trace.operators import operator_family, role_of
from layerscope.trace.readers.onnxruntime.backends import BACKENDS
from layerscope.trace.readers.onnxruntime.events import Arguments

Shapes = list[list[int]]

_Dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
_TENSORS = msgspec.json.Decoder(
    list[dict[str, Annotated[list[_Dimension], msgspec.Meta(max_length=RANK_LIMIT)]]], strict=False
)


@dataclass(slots=True)
class Node:
    layer: int
    network: int
    name: str
    arguments: Arguments
    parent: int | None = None
    shapes_vary: bool = False
    has_kernels: bool = False

    def row(self) -> dict[str, Any]:
        operator, provider = self.arguments.op_name, self.arguments.provider
        types, inputs = _tensors(self.arguments.input_type_shape)
        output_types, outputs = _tensors(self.arguments.output_type_shape)
        family = operator_family(operator)
        macs = None
        if inputs and outputs:
            source, result = inputs[0], outputs[0]
            if family == "FullyConnected":
                macs = dense_macs(source, result)
            elif family == "BatchMatMul" or operator in ("DynamicQuantizeMatMul", "MatMulNBits"):
                macs = matmul_macs(source, result)
            elif family in ("Conv2D", "TransposeConv"):
                image = result if family == "Conv2D" else source
                if weights := _weights(inputs[1:], image):
                    axis = 1 if image[1] == weights[0] else -1
                    macs = convolution_macs(image, weights, axis)
                    if family == "Conv2D" and weights[1] == 1 and source[axis] > 1:
                        operator = (
                            "DepthwiseConv"  # ONNX has no word for it, but its speed is unlike a Conv's
                        )
        role, timing = role_of(operator), Timing.WALL
        if self.has_kernels and role is not Role.COPY:
            timing = Timing.KERNELS
        elif provider in BACKENDS and BACKENDS[provider].queues:
            # A copy to the host returns when all the work before it is done.
            role, timing = (Role.WAIT, timing) if operator == "MemcpyToHost" else (role, Timing.QUEUE)
        return {
            "network": self.network,
            "name": self.name,
            "operator": operator,
            "backend": provider,
            "role": role,
            "timing": timing,
            "parent": self.parent,
            "input_shapes": inputs or None,
            "output_shapes": outputs or None,
            "data_type": next(iter(types + output_types), None),
            "macs": None if self.shapes_vary else macs,
        }


def _tensors(raw: msgspec.Raw) -> tuple[list[str], Shapes]:
    try:
        tensors = [item for tensor in _TENSORS.decode(raw) for item in tensor.items()]
    except msgspec.DecodeError:
        return [], []
    return [data_type for data_type, _ in tensors], [shape for _, shape in tensors]


def _weights(candidates: Shapes, image: list[int]) -> list[int] | None:
    """Finds the weights among scales and zero points. They are absent if the runtime has repacked them."""
    for shape in candidates:
        if len(shape) == len(image) > 2 and shape != image and shape[0] in (image[1], image[-1]):
            return shape
    return None
