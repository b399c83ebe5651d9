"""Finds the nodes of an ONNX Runtime profile in their model, which gives them their connections."""

import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from itertools import pairwise
from math import prod

from layerscope.errors import ModelMismatchError
from layerscope.text import counted
from layerscope.trace.macs import convolution_macs, is_depthwise
from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit, Row, connections_through, layers_of
from layerscope.trace.operators import CONVOLUTIONS, PRODUCTS, WHOLE_SUBGRAPH, operator_family
from layerscope.trace.readers.onnxruntime.padding import BLOCKED_SUFFIX, LARGEST_BLOCK

# The optimiser names a new node after an old one or after its output, and adds an ending.
_ENDING = re.compile(r"(_token_\d+|_nchwc|_(bn|mul|Fused)|/[A-Za-z0-9]*Fusion\w*/?|/?fused)$")
# The runtime folds these into the convolution before them, which may then go by their output's name.
_FOLDED = ("Activation", "BatchNormalization", "ElementwiseBinary")
_PRODUCT = re.compile("Conv|MatMul|Gemm")
_PRODUCTS_IN_ATTENTION = 4
_INTEGER_WORK = re.compile("Quantize|QLinear|Integer|QGemm")
# The runtime renames the nodes that it moves out of a function, or out of a branch that is always taken.
_INLINED = re.compile("_inlfunc_|_if_(then|else)_branch_")


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    layers, nodes = layers_of(run, network), model.layers.to_dicts()
    by_name = _by_name(nodes)
    producer_of = dict(model.connections.select("consumer", "producer").sort("producer").rows())
    layer_of: dict[int, int] = {}
    facts: dict[int, Row] = {}
    for layer in layers:
        named = [
            _working_node(layer, node, nodes, producer_of) for node in _nodes_named(layer["name"], by_name)
        ]
        if free := [node for node in named if node["layer"] not in layer_of]:
            node, facts[layer["layer"]] = _first_that_fits(layer, free)
            layer_of[node["layer"]] = layer["layer"]
    _check_the_runs_nodes(layers, facts)
    is_whole = run.inferences.filter(network=network)["whole"].any()
    if is_whole and all(layer["operator"] != WHOLE_SUBGRAPH for layer in layers):
        _check_the_models_nodes(layers, nodes, layer_of)
        _check_quantisation(layers, nodes)

    pairs = set(connections_through(model, layer_of))
    problem = None
    unplaced = [layer for layer in layers if layer["layer"] not in facts]
    if unplaced := _place_between_neighbours(layers, unplaced, pairs):
        problem = (
            f"The runtime made {counted(len(unplaced), 'node')} that the model does not have, such as "
            f"{unplaced[0]['name']}. The graph and the critical path leave them out."
        )
    return ModelFit(facts, sorted(pairs), problem, fits_any_shape=True)


def _check_the_runs_nodes(layers: list[Row], placed: Container[int]) -> None:
    """The runtime adds nodes that change a tensor's layout or place, but none that multiplies matrices."""
    if not layers:
        raise ModelMismatchError("the run has no nodes")
    working = [layer for layer in layers if operator_family(layer["operator"]) in PRODUCTS] or layers
    names = [layer["name"] for layer in working if layer["layer"] not in placed]
    missing = [name for name in names if not _INLINED.search(name)]
    if 2 * len(missing) > len(working):
        raise ModelMismatchError(f"the run has the node {missing[0]}, and the model does not")


def _check_the_models_nodes(layers: list[Row], nodes: list[Row], placed: Container[int]) -> None:
    """A deeper model of one family has all the names of the run, and more layers than can have been fused."""
    weighted = [
        node
        for node in nodes
        if node["network"] == 0 and node["weight_bytes"] and operator_family(node["operator"]) in PRODUCTS
    ]
    kinds = [layer["operator"] or "" for layer in layers]
    products = sum(1 for kind in kinds if _PRODUCT.search(kind))
    products += _PRODUCTS_IN_ATTENTION * sum(1 for kind in kinds if "Attention" in kind)
    missing = [node for node in weighted if node["layer"] not in placed]
    # The runtime also merges the few nodes that compute the same.
    if missing and len(weighted) > 1.1 * products + 1:
        raise ModelMismatchError(f"the model has the node {missing[0]['name']}, and the run does not")


def _check_quantisation(layers: list[Row], nodes: list[Row]) -> None:
    """A quantised model can have the names of the float model that it was made from."""
    in_run = [layer for layer in layers if _INTEGER_WORK.search(layer["operator"] or "")]
    in_model = [node for node in nodes if _INTEGER_WORK.search(node["operator"])]
    if in_run and not in_model and all(node["operator"] != "DequantizeLinear" for node in nodes):
        raise ModelMismatchError(f"the run has the node {in_run[0]['name']}, and the model is not quantised")
    # The runtime quantises constants before the first run, and a branch may never be taken.
    must_run = [node for node in in_model if node["network"] == 0 and node["weight_bytes"]]
    if must_run and not in_run and not any("int8" in (layer["data_type"] or "") for layer in layers):
        raise ModelMismatchError(
            f"the model has the node {must_run[0]['name']}, and the run is not quantised"
        )


def _by_name(nodes: list[Row]) -> dict[str, list[Row]]:
    """Each branch and loop of a model can use the same names again."""
    by_name, by_output = defaultdict(list), defaultdict(list)
    for node in nodes:
        by_name[node["name"]].append(node)
        for name in node["output_names"] or ():
            by_output[name].append(node)
    return {**by_output, **by_name}


def _nodes_named(name: str, by_name: dict[str, list[Row]]) -> list[Row]:
    """Takes up to three endings off the name, until the model has it."""
    for _ in range(4):
        if name in by_name:
            return by_name[name]
        name = _ENDING.sub("", name.removeprefix("fused "))
    return []


def _working_node(layer: Row, node: Row, nodes: list[Row], producer_of: dict[int, int]) -> Row:
    """Goes back from the last node of a fused convolution to the convolution itself."""
    if node["name"] != layer["name"] and operator_family(layer["operator"]) in CONVOLUTIONS:
        while operator_family(node["operator"]) in _FOLDED and node["layer"] in producer_of:
            node = nodes[producer_of[node["layer"]]]
    return node


def _first_that_fits(layer: Row, nodes: list[Row]) -> tuple[Row, Row]:
    """Returns the node and its facts."""
    for node in nodes[:-1]:
        with suppress(ModelMismatchError):
            return node, _facts(layer, node)
    return nodes[-1], _facts(layer, nodes[-1])


def _facts(layer: Row, node: Row) -> Row:
    """The profile has the true shapes. It lacks only the weights that the runtime has packed."""
    facts = {"model_index": node["model_index"]}
    families = operator_family(layer["operator"]), operator_family(node["operator"])
    is_convolution = [family in CONVOLUTIONS for family in families]
    if layer["name"] == node["name"] and is_convolution[0] != is_convolution[1]:
        found = f"{layer['operator']} in the run, and {node['operator']} in the model"
        raise ModelMismatchError(f"the node {layer['name']} is {found}")
    if families[1] not in PRODUCTS or not node["weight_bytes"]:
        return facts
    weights = next((shape for shape in node["input_shapes"][1:] if len(shape) > 1), None)
    if layer["weight_bytes"] is None or weights not in (layer["input_shapes"] or ())[1:]:
        facts["weight_bytes"] = node["weight_bytes"]
    if not weights or min(weights) <= 0 or node["operator"] == "MatMulNBits":  # its weights are packed
        return facts
    # Each weight is used equally often.
    if layer["macs"] and BLOCKED_SUFFIX not in layer["name"] and layer["macs"] % prod(weights):
        raise _weights_mismatch(layer, weights)
    if all(is_convolution) and layer["input_shapes"] and layer["output_shapes"]:
        facts |= _convolution_facts(layer, weights, is_transposed=families[1] == "TransposeConv")
    return facts


def _convolution_facts(layer: Row, weights: list[int], is_transposed: bool) -> Row:
    source, result = layer["input_shapes"][0], layer["output_shapes"][0]
    image = source if is_transposed else result
    if not len(source) == len(result) == len(weights) > 2:
        return {}
    is_blocked = BLOCKED_SUFFIX in layer["name"]
    axis = 1 if is_blocked or image[1] == weights[0] else -1  # the 8-bit kernels put the channels last
    if not 0 <= image[axis] - weights[0] < (LARGEST_BLOCK if is_blocked else 1):
        raise _weights_mismatch(layer, weights)
    facts: Row = {}
    # A node whose shapes vary has no bytes, and no one count of MACs either.
    if layer["activation_bytes"]:
        facts["macs"] = convolution_macs(image, weights, axis)
    if not is_transposed and is_depthwise(source, weights, axis):
        facts["operator"] = "DepthwiseConv"
    return facts


def _weights_mismatch(layer: Row, weights: list[int]) -> ModelMismatchError:
    return ModelMismatchError(
        f"the shapes of the node {layer['name']} do not fit its weights in the model, which are {weights}"
    )


def _place_between_neighbours(
    layers: list[Row], unplaced: list[Row], pairs: set[tuple[int, int]]
) -> list[Row]:
    """Connects a new node to those that ran just before and after it, where their tensors' shapes meet.

    Returns the nodes that are still not in the graph.
    """
    new, by_row = {layer["layer"] for layer in unplaced}, {layer["layer"]: layer for layer in layers}
    consumers = defaultdict(list)
    for producer, consumer in pairs:
        consumers[producer].append(consumer)
    feeding = set()
    for before, after in pairwise(layers):
        first, second = before["layer"], after["layer"]
        if _shapes_meet(before, after) and (first in new or second in new):
            pairs.add((first, second))
            feeding.add(first)
            if second in new:
                consumers[second] = consumers[first]
    # If the next to run does not read its result, it stands in for the node that feeds it.
    for row in new - feeding:
        later = (each for each in consumers[row] if each > row)
        pairs.update((row, each) for each in later if _shapes_meet(by_row[row], by_row[each]))
    connected = {layer for pair in pairs for layer in pair}
    return [layer for layer in unplaced if layer["layer"] not in connected]


def _shapes_meet(producer: Row, consumer: Row) -> bool:
    return any(shape in (consumer["input_shapes"] or ()) for shape in producer["output_shapes"] or ())
