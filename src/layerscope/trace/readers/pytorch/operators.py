"""The shapes and MACs of an operator, from the arguments that `record_shapes=True` adds to its event."""

from typing import Annotated, Any, NamedTuple

import msgspec

from layerscope.trace.aten import aten_macs, plain_name
from layerscope.trace.json_values import JSON_ERRORS
from layerscope.trace.macs import RANK_LIMIT, convolution_macs
from layerscope.trace.readers.pytorch.events import TraceEvent
from layerscope.trace.tensors import Tensor, size_columns

_TYPES = {
    "bool": "bool",
    "c10::BFloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::qint8": "int8",
    "c10::quint8": "uint8",
    "double": "float64",
    "float": "float32",
    "int": "int32",
    "long int": "int64",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
}
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution")
# TorchScript can list other tensors of its stack before an operator's own arguments.
_ARGUMENT_COUNTS = {"aten::_convolution": 13, "aten::conv1d": 7, "aten::conv2d": 7, "aten::linear": 3}
_Length = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Shape = Annotated[list[_Length], msgspec.Meta(max_length=RANK_LIMIT)]
_EMPTY = msgspec.Raw(b"[]")


class OperatorArguments(msgspec.Struct, gc=False):
    shapes: msgspec.Raw = msgspec.field(name="Input Dims", default=_EMPTY)
    types: msgspec.Raw = msgspec.field(name="Input type", default=_EMPTY)
    values: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=_EMPTY)
    # It ties a GPU kernel to its operator.
    link: int | str | None = msgspec.field(name="External id", default=None)


class OperatorCall(NamedTuple):
    inputs: list[Tensor]
    values: list[Any]


_ARGUMENTS = msgspec.json.Decoder(OperatorArguments, strict=False)


def arguments_of(event: TraceEvent) -> OperatorArguments:
    try:
        return _ARGUMENTS.decode(event.args)
    except JSON_ERRORS:
        return OperatorArguments()


def call_of(event: TraceEvent) -> OperatorCall:
    arguments = arguments_of(event)
    try:
        shapes, types, values = (
            msgspec.json.decode(text, type=list)
            for text in (arguments.shapes, arguments.types, arguments.values)
        )
    except JSON_ERRORS:
        return OperatorCall([], [])
    if count := _ARGUMENT_COUNTS.get(event.name):
        shapes, types, values = shapes[-count:], types[-count:], values[-count:]
    inputs = []
    for stated, kind in zip(shapes, map(str, types), strict=False):
        # An argument that is no tensor has an empty shape, and a list of tensors a list of shapes.
        if (shape := _shape(stated)) or (shape == [] and kind in _TYPES):
            inputs.append(Tensor(shape, _TYPES.get(kind)))
    return OperatorCall(inputs, values)


def operator_sizes(event: TraceEvent) -> dict[str, Any]:
    """The trace has no outputs, so the bytes are known only where the output follows from the inputs."""
    name, (inputs, values) = plain_name(event.name), call_of(event)
    if not inputs:
        return {}
    shapes = [list(tensor.shape) for tensor in inputs]
    is_transposed = name.startswith("conv_transpose") or (name == "convolution" and values[6:7] == ["True"])
    macs, output = aten_macs(event.name, shapes), None
    if len(shapes) > 1 and name == "linear" and len(shapes[1]) == 2:
        output = shapes[0][:-1] + shapes[1][:1]
    elif len(shapes) > 1 and is_transposed:
        macs = convolution_macs(shapes[0], shapes[1], 1)
    elif len(shapes) > 1 and name in _CONVOLUTIONS:
        output = _convolution_output(shapes[0], shapes[1], values)
        macs = convolution_macs(output, shapes[1], 1) if output else None
    if output is None:
        return {"input_shapes": shapes, "data_type": inputs[0].data_type, "macs": macs}
    weights = [tensor._replace(is_constant=True) for tensor in inputs[1:]]
    return size_columns([inputs[0], *weights], [Tensor(output, inputs[0].data_type)]) | {"macs": macs}


def _convolution_output(image: list[int], weights: list[int], values: list[Any]) -> list[int] | None:
    axes = len(weights) - 2
    try:
        settings = [msgspec.json.decode(value, type=list[int]) for value in values[3:6]]
        strides, paddings, dilations = (each * axes if len(each) == 1 else each for each in settings)
        lengths = [
            (length + 2 * padding - dilation * (size - 1) - 1) // stride + 1
            for length, size, stride, padding, dilation in zip(
                image[2:], weights[2:], strides, paddings, dilations, strict=True
            )
        ]
    except (msgspec.DecodeError, TypeError, ValueError, ZeroDivisionError):
        return None
    output = image[:1] + weights[:1] + lengths
    return _shape(output) if axes > 0 else None


def _shape(stated: object) -> list[int] | None:
    try:
        return list(msgspec.convert(stated, _Shape, strict=False))
    except msgspec.ValidationError:
        return None
