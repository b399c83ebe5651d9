"""Follows the small tensors with which an ONNX model computes shapes, as transformers do in each layer.

onnx's own inference loses track of those, and then of every shape after them.
"""

from math import prod
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from layerscope.trace.readers.models.onnx_graph import declared_tensor
from layerscope.trace.tensors import Tensor

_MOST_VALUES = 128
_FOLLOWED = frozenset(
    "Add Cast Ceil Concat Constant ConstantOfShape Div Equal Expand Floor Gather Identity Max Min Mod "
    "Mul Neg Not Range ReduceProd Reshape Slice Sqrt Squeeze Sub Transpose Unsqueeze Where".split()
)


def complete_shapes(model: onnx.ModelProto) -> dict[str, Tensor]:
    """Goes through the main graph once, and returns each tensor whose shape is now known."""
    graph, versions = model.graph, {each.domain: each.version for each in model.opset_import}
    types = {each.name: each.type for each in (*graph.input, *graph.value_info, *graph.output)}
    values: dict[str, Any] = {}
    for tensor in graph.initializer:
        types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if _is_small(types[tensor.name]) and tensor.data_location != onnx.TensorProto.EXTERNAL:
            values[tensor.name] = tensor
    for node in graph.node:
        inputs = [name for name in node.input if name]
        if node.domain or not all(name in types for name in inputs):
            continue
        try:
            if not all(
                name in types and declared_tensor(types[name]).is_known for name in node.output if name
            ):
                found = onnx.shape_inference.infer_node_outputs(
                    onnx.defs.get_schema(node.op_type, versions[""]),
                    node,
                    {name: types[name] for name in inputs},
                    {name: values[name] for name in inputs if name in values},
                    opset_imports=list(model.opset_import),
                )
                types.update(found)
            if len(node.output) == 1 and node.output[0] in types and _is_small(types[node.output[0]]):
                values.update(_value(node, types, values, versions))
        except Exception:  # onnx raises many kinds of error, and each only leaves this node's shape unknown
            continue
    return {name: tensor for name, each in types.items() if (tensor := declared_tensor(each)).is_known}


def _value(
    node: onnx.NodeProto, types: dict[str, Any], values: dict[str, Any], versions: dict[str, int]
) -> dict[str, Any]:
    """Returns the node's output by its name, if that can be worked out."""
    inputs = [name for name in node.input if name]
    if node.op_type == "Shape" and (source := declared_tensor(types[inputs[0]])).is_known:
        bounds = {attribute.name: attribute.i for attribute in node.attribute}
        result = np.array(source.shape[bounds.get("start") : bounds.get("end")], np.int64)
    elif node.op_type in _FOLLOWED and all(name in values for name in inputs) and not _has_outside_data(node):
        # A node alone would be read as of the newest opset, so it is put in a graph.
        output = onnx.helper.make_empty_tensor_value_info(node.output[0])
        graph = onnx.helper.make_graph([node], "", [], [output], [values[name] for name in set(inputs)])
        with np.errstate(all="raise"):
            (array,) = ReferenceEvaluator(graph, opsets=versions).run(None, {})
        result = np.asarray(array)
    else:
        return {}
    return {node.output[0]: onnx.numpy_helper.from_array(result, node.output[0])}


def _has_outside_data(node: onnx.NodeProto) -> bool:
    return any(attribute.t.data_location == onnx.TensorProto.EXTERNAL for attribute in node.attribute)


def _is_small(value_type: Any) -> bool:
    tensor = declared_tensor(value_type)
    return tensor.is_known and prod(tensor.shape) <= _MOST_VALUES
