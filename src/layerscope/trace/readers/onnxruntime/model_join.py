"""Finds the nodes of an ONNX Runtime profile in their model, which gives them their connections."""

import re
from itertools import pairwise

from layerscope.errors import ModelMismatchError
from layerscope.text import counted
from layerscope.trace.macs import convolution_macs
from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit, Row, connections_through, layers_of
from layerscope.trace.operators import operator_family

# The optimiser names a new node after an old one or after its output, and adds an ending.
_ENDING = re.compile(r"(_token_\d+|_nchwc|_(bn|mul|Fused)|/[A-Za-z0-9]*Fusion\w*/?|/?fused)$")
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2D", "TransposeConv")
# The runtime folds these into the convolution before them, which may then go by their output's name.
_FOLDED = ("Activation", "BatchNormalization", "ElementwiseBinary")
_COMPARED = (*_CONVOLUTIONS, "BatchMatMul", "FullyConnected")


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    layers, nodes = layers_of(run, network), model.layers.to_dicts()
    by_name = {name: node for node in nodes for name in node["output_names"] or ()}
    by_name |= {node["name"]: node for node in nodes}
    producer_of = dict(model.connections.select("consumer", "producer").sort("producer").rows())
    layer_of: dict[int, int] = {}
    facts: dict[int, Row] = {}
    unplaced = []
    for layer in layers:
        node = _node_of(layer["name"], by_name)
        if node and node["name"] != layer["name"] and operator_family(layer["operator"]) in _CONVOLUTIONS:
            while operator_family(node["operator"]) in _FOLDED and node["layer"] in producer_of:
                node = nodes[producer_of[node["layer"]]]
        if node is None or node["layer"] in layer_of:
            unplaced.append(layer)
        else:
            layer_of[node["layer"]] = layer["layer"]
            facts[layer["layer"]] = _facts(layer, node)
    # The runtime adds nodes that change a tensor's layout or place, but none that multiplies matrices.
    working = [layer for layer in layers if operator_family(layer["operator"]) in _COMPARED] or layers
    missing = [layer for layer in working if layer["layer"] not in facts]
    if not working or 2 * len(missing) > len(working):
        first = f"the node {missing[0]['name']}, and the model does not" if missing else "no nodes"
        raise ModelMismatchError(f"the run has {first}")

    pairs = set(connections_through(model, layer_of))
    problem = None
    if unplaced := _place_between_neighbours(layers, unplaced, pairs):
        problem = (
            f"The runtime made {counted(len(unplaced), 'node')} that the model does not have, such as "
            f"{unplaced[0]['name']}. The graph and the critical path leave them out."
        )
    return ModelFit(facts, sorted(pairs), problem, fits_any_shape=True)


def _node_of(name: str, by_name: dict[str, Row]) -> Row | None:
    for _ in range(4):
        if name in by_name:
            return by_name[name]
        name = _ENDING.sub("", name.removeprefix("fused "))
    return None


def _facts(layer: Row, node: Row) -> Row:
    """The profile has the true shapes. It lacks only the weights that the runtime has packed."""
    facts = {"model_index": node["model_index"]}
    families = operator_family(layer["operator"]), operator_family(node["operator"])
    is_convolution = [family in _CONVOLUTIONS for family in families]
    if layer["name"] == node["name"] and is_convolution[0] != is_convolution[1]:
        found = f"{layer['operator']} in the run, and {node['operator']} in the model"
        raise ModelMismatchError(f"the node {layer['name']} is {found}")
    if families[1] not in _COMPARED or not node["weight_bytes"]:
        return facts
    facts["weight_bytes"] = node["weight_bytes"]
    weights = next((shape for shape in node["input_shapes"][1:] if len(shape) > 2), None)
    if all(is_convolution) and weights and layer["input_shapes"] and layer["output_shapes"]:
        is_transposed = families[1] == "TransposeConv"
        source, result = layer["input_shapes"][0], layer["output_shapes"][0]
        image = source if is_transposed else result
        # On x86 the channels are padded, and the 8-bit kernels put them last.
        axis = 1 if "_nchwc" in layer["name"] or image[1:2] == weights[:1] else -1
        # A node whose shapes vary has no bytes, and no one count of MACs either.
        if layer["activation_bytes"]:
            facts["macs"] = convolution_macs(image, weights, axis)
        if not is_transposed and weights[1] == 1 and len(source) > 2 and source[axis] > 1:
            facts["operator"] = "DepthwiseConv"
    return facts


def _place_between_neighbours(
    layers: list[Row], unplaced: list[Row], pairs: set[tuple[int, int]]
) -> list[Row]:
    """Connects a new node to those that ran just before and after it, where their tensors' shapes meet.

    Returns the nodes that are still not in the graph.
    """
    new = {layer["layer"] for layer in unplaced}
    for before, after in pairwise(layers):
        shapes_meet = any(shape in (after["input_shapes"] or ()) for shape in before["output_shapes"] or ())
        if shapes_meet and (before["layer"] in new or after["layer"] in new):
            pairs.add((before["layer"], after["layer"]))
    connected = {layer for pair in pairs for layer in pair}
    return [layer for layer in unplaced if layer["layer"] not in connected]
