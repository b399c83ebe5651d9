"""Reads an ONNX model."""

from itertools import accumulate

from layerscope.errors import DecodeError, InputError
from layerscope.text import counted
from layerscope.trace.macs import family_macs, is_depthwise
from layerscope.trace.model import Problem, ProblemKind, Trace
from layerscope.trace.operators import PRODUCTS, operator_family
from layerscope.trace.readers.models.graph import ModelGraphs
from layerscope.trace.readers.models.onnx_graph import OnnxGraph, OnnxNode, read_graphs
from layerscope.trace.readers.models.onnx_shapes import RUNTIME_DOMAIN, STANDARD_FORMS, infer_tensors
from layerscope.trace.source import OpenFile
from layerscope.trace.tensors import Tensor, size_columns

# These may multiply and add, but their shapes do not tell how often.
_UNCOUNTED = ("Attention", "DeformConv", "DFT", "Einsum", "GRU", "If", "Loop", "LSTM", "RNN", "Scan", "STFT")
_KEEPING_WEIGHTS = ("Cast", "DequantizeLinear", "Identity")


def read_onnx(file: OpenFile) -> Trace:
    """Beside a profile, which has the true shapes, the slow step of working them out is left out."""
    tensors: dict[str, Tensor] = {}
    assumed: list[str] = []
    try:
        graphs = read_graphs(file.data)
        if graphs and file.options.infer_shapes:
            tensors, assumed = infer_tensors(file, graphs[0].run_order())
    except DecodeError as error:
        raise InputError(f"{file.name}: the model is damaged or cut short: {error}") from None
    model = ModelGraphs(file, "onnx")
    unknown = sum(_add_graph(model, graph, tensors) for graph in graphs)
    problems = []
    if assumed:
        message = f"The model leaves {', '.join(assumed)} open, and these sizes are for a length of 1."
        problems.append(
            Problem(ProblemKind.ASSUMED, f"{message} Give the true shapes with --shape NAME=1x128.")
        )
    if unknown and file.options.infer_shapes:
        message = f"The shapes of {counted(unknown, 'operator')} are known only when the model runs."
        problems.append(Problem(ProblemKind.ASSUMED, f"{message} The totals leave them out."))
    return model.trace(problems)


def _add_graph(model: ModelGraphs, graph: OnnxGraph, tensors: dict[str, Tensor]) -> int:
    """Returns the number of operators whose output shapes are not known."""
    model.begin(graph.name)
    tensors.update(graph.constants)
    unknown = 0
    # ONNX Runtime names a node by its number, and does not count the Constant nodes.
    numbers = list(accumulate((node.operator != "Constant" for node in graph.nodes), initial=0))
    for index in graph.run_order():
        node = graph.nodes[index]
        reads, writes = [name for name in node.inputs if name], [name for name in node.outputs if name]
        inputs, outputs = ([tensors.get(name, Tensor()) for name in names] for names in (reads, writes))
        makes_constants = bool(inputs) and all(each.is_constant for each in inputs)
        if node.operator == "Constant" or makes_constants:
            for name, tensor in zip(writes, outputs, strict=True):
                # Until the runtime unpacks them, the weights are as they are stored.
                stored = inputs[0] if node.operator in _KEEPING_WEIGHTS else tensor
                tensors[name] = stored._replace(is_constant=True)
        if node.operator == "Constant":
            continue
        if not all(each.is_known for each in outputs):
            unknown += 1
        layer = size_columns(inputs, outputs) | {
            "name": node.name or f"{node.operator}_{numbers[index]}",
            "operator": _operator(node, inputs),
            "model_index": index,
            "macs": _macs(node, inputs, outputs),
            "output_names": writes,
        }
        if makes_constants:
            layer["weight_bytes"] = 0  # they count for the operator that reads the result
        model.add(layer, reads, writes)
    return unknown


def _weights(node: OnnxNode, inputs: list[Tensor]) -> Tensor:
    place = 3 if node.operator.startswith("QLinear") else 1
    return inputs[place] if place < len(inputs) else Tensor()


def _operator(node: OnnxNode, inputs: list[Tensor]) -> str:
    is_convolution = operator_family(node.operator) == "Conv2D"
    if is_convolution and inputs and is_depthwise(inputs[0].shape, _weights(node, inputs).shape, 1):
        return "DepthwiseConv"
    return node.operator


def _macs(node: OnnxNode, inputs: list[Tensor], outputs: list[Tensor]) -> int | None:
    family = operator_family(node.operator)
    is_known = node.domain in ("", "ai.onnx") or (
        node.domain == RUNTIME_DOMAIN and node.operator in STANDARD_FORMS
    )
    if not is_known or node.operator in _UNCOUNTED:
        return None
    if family not in PRODUCTS:
        return 0
    if not (inputs and outputs and inputs[0].is_known and outputs[0].is_known):
        return None
    weights = _weights(node, inputs)
    return family_macs(
        family, inputs[0].shape, weights.shape if weights.is_known else None, outputs[0].shape, 1
    )
