"""Works out the shapes of an ONNX model's tensors with the `onnx` library."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from layerscope.errors import InputError, MissingExtraError
from layerscope.trace.readers.models.onnx_graph import declared_tensor, without_weights
from layerscope.trace.source import OpenFile
from layerscope.trace.tensors import Tensor

# ONNX Runtime's quantiser and optimiser write these operators of its own, which onnx does not know. Each has
# the shapes of a standard operator on some of its inputs.
RUNTIME_DOMAIN = "com.microsoft"
STANDARD_FORMS = {
    "DequantizeLinear": ("DequantizeLinear", slice(None)),
    "FusedConv": ("Conv", slice(2)),
    "FusedGemm": ("Gemm", slice(2)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "QLinearAdd": ("Add", slice(0, 4, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QLinearMul": ("Mul", slice(0, 4, 3)),
    "QuantizeLinear": ("QuantizeLinear", slice(None)),
    **dict.fromkeys(
        "BiasGelu FastGelu Gelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu".split(),
        ("Identity", slice(1)),
    ),
}


def infer_tensors(file: OpenFile, run_order: list[int]) -> tuple[dict[str, Tensor], list[str]]:
    """Returns the tensors by name, and the inputs' open dimensions that were taken to be 1."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
        from onnx.shape_inference import InferenceError, infer_shapes
    except ImportError:
        raise MissingExtraError("The table of an ONNX model's sizes", "onnx") from None

    try:
        model = onnx.ModelProto.FromString(without_weights(file.data))
        assumed = _set_input_shapes(model.graph, file.options.input_shapes, file.name)
        _put_in_order(model.graph, run_order)
        _use_standard_forms(model.graph)
        inferred = infer_shapes(model, data_prop=True)
    except (DecodeError, ValueError, RuntimeError, InferenceError, onnx.checker.ValidationError) as error:
        raise InputError(f"{file.name}: onnx cannot work out the model's shapes: {error}") from None
    tensors: dict[str, Tensor] = {}
    for name, tensor in _declared(inferred.graph):
        # Two branches can use one name for different tensors.
        tensors[name] = tensor if tensors.get(name, tensor) == tensor else Tensor()
    results = (name for node in inferred.graph.node for name in node.output if name)
    if not all(name in tensors and tensors[name].is_known for name in results):
        from layerscope.trace.readers.models.onnx_values import complete_shapes

        tensors |= complete_shapes(inferred)
    return tensors, assumed


def _put_in_order(graph: Any, order: list[int]) -> None:
    if order != sorted(order) and len(order) == len(graph.node):
        nodes = [deepcopy(graph.node[at]) for at in order]
        del graph.node[:]
        graph.node.extend(nodes)


def _use_standard_forms(graph: Any) -> None:
    for node in graph.node:
        has_channels_last = any(each.name == "channels_last" and each.i for each in node.attribute)
        if node.domain == RUNTIME_DOMAIN and node.op_type in STANDARD_FORMS and not has_channels_last:
            node.op_type, kept = STANDARD_FORMS[node.op_type]
            node.domain = ""
            node.input[:] = node.input[kept]


def _set_input_shapes(graph: Any, shapes: Mapping[str, Sequence[int]], source: str) -> list[str]:
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {
        each.name: each.type.tensor_type.shape.dim for each in graph.input if each.name not in constants
    }
    named: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f"{source} has no input named {name}. Its inputs are {', '.join(inputs)}")
        if len(shape) != len(inputs[name]):
            raise InputError(f"{source}: the input {name} has {len(inputs[name])} dimensions")
        for dimension, length in zip(inputs[name], shape, strict=True):
            if dimension.dim_param:
                named[dimension.dim_param] = length
            dimension.dim_value = length
    assumed = []
    for name, dimensions in inputs.items():
        for axis, dimension in enumerate(dimensions):
            if dimension.dim_value <= 0:
                if dimension.dim_param not in named:
                    assumed.append(str(dimension.dim_param or f"{name}[{axis}]"))
                dimension.dim_value = named.get(dimension.dim_param, 1)
    if shapes or assumed:
        # The stored shapes are those of other inputs, or have names where numbers are now known.
        del graph.value_info[:]
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    return list(dict.fromkeys(assumed))


def _declared(graph: Any) -> Iterator[tuple[str, Tensor]]:
    for value in (*graph.input, *graph.value_info, *graph.output):
        yield value.name, declared_tensor(value.type)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _declared(attribute.g)
