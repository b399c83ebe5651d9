"""Finds Arm NN's layers in a .tflite model, by the operator index in their names."""

import re
from collections import defaultdict

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import ProblemKind, Role, Trace
from layerscope.trace.model_facts import ModelFit, Row, facts_of, first_difference, layers_of
from layerscope.trace.operators import canonical_operator, operator_family
from layerscope.trace.readers.armnn.names import KNOWN_OPERATORS
from layerscope.trace.tensors import Tensor, size_columns

_FROM_PARSER = re.compile(r"([A-Za-z]\w*)(?::[A-Z][A-Z0-9]*)?:0:(\d{1,9})(?::\d+)?(:[A-Z]\w*)?", re.ASCII)
_FROM_DELEGATE = re.compile(r"(\w+):(\d{1,9})", re.ASCII)
# Every release gives the layers of these families a name of the same family.
_CHECKED_FAMILIES = ("Concatenation", "Conv2D", "DepthwiseConv2D", "FullyConnected", "Pooling2D", "Softmax")
_CHECKED_OPERATORS = ("Add", "AveragePool2D", "MaxPool2D", "Mul", "Sub")
# The delegate gives the names on the left to these operators too.
_ALSO_NAMES = {
    "Conv3D": ("DepthwiseConv2D",),
    "Pooling2D": ("L2Pool2D",),
    "Softmax": ("LogSoftmax",),
}


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    operators, layers = layers_of(model, 0), layers_of(run, network)
    by_index: dict[int, list[tuple[str, Row]]] = defaultdict(list)
    for layer in layers:
        if layer["role"] == Role.COMPUTE and (place := _place(layer["name"] or "")):
            by_index[place[0]].append((place[1], layer))
    if not by_index:
        raise ModelMismatchError("no layer of the run has an operator's index in its name")

    facts: dict[int, Row] = {}
    for index, named in sorted(by_index.items()):
        if index >= len(operators):
            raise first_difference(named[0][1], index, operators)
        operator = operators[index]
        main = _main_layer(named, operator["operator"])
        if main is None:
            raise first_difference(named[0][1], index, operators)
        _compare_sizes(main, operator)
        for kind, layer in named:
            if layer is main:
                facts[layer["layer"]] = facts_of(operator)
            elif kind == "Activation":
                result = [Tensor(shape, operator["data_type"]) for shape in operator["output_shapes"]]
                facts[layer["layer"]] = size_columns(result, result) | {"macs": 0, "model_index": index}

    # The delegate may take only a part of the model, but the parser takes all that an output needs.
    from_parser = any(_FROM_PARSER.fullmatch(layer["name"] or "") for layer in layers)
    lacks_layers = {ProblemKind.INCOMPLETE_STRUCTURE, ProblemKind.TRUNCATED, ProblemKind.DAMAGED}
    if from_parser and not lacks_layers.intersection(problem.kind for problem in run.problems):
        for index, operator in enumerate(operators):
            if operator["macs"] and not operator["is_unused"] and index not in by_index:
                raise ModelMismatchError(
                    f"operator {index} of the model is {operator['operator']}, and the run has no such layer"
                )
    return ModelFit(facts)


def _place(name: str) -> tuple[int, str] | None:
    """Returns the operator's index, and the kind of layer. The optimiser's own layers have no operator."""
    if name.startswith(("fused-", "folded-")):
        name = name.rpartition("-into-")[2]
    if match := _FROM_PARSER.fullmatch(name):
        return int(match[2]), "Activation" if match[3] else canonical_operator(match[1])
    # Tensors are named like the delegate's layers (input_1:0), so only a known operator counts.
    if (match := _FROM_DELEGATE.fullmatch(name)) and match[1] in KNOWN_OPERATORS:
        return int(match[2]), canonical_operator(match[1])
    return None


def _main_layer(named: list[tuple[str, Row]], operator: str) -> Row | None:
    """Returns the layer that does the operator's work, or None if they are of different kinds."""
    family = operator_family(operator)
    for kind, layer in named:
        if operator in _ALSO_NAMES.get(kind, ()):
            return layer
        is_other = kind != operator and kind in _CHECKED_OPERATORS and operator in _CHECKED_OPERATORS
        if operator_family(kind) == family and not is_other:
            return layer
    kinds = [operator, *(kind for kind, _ in named)]
    if any(kind in _CHECKED_OPERATORS or operator_family(kind) in _CHECKED_FAMILIES for kind in kinds):
        return None
    return named[0][1]


def _compare_sizes(layer: Row, operator: Row) -> None:
    """Names cannot tell a float model from its int8 form, but an event log with details can."""
    if layer["macs"] and operator["macs"] and layer["macs"] != operator["macs"]:
        sizes = f"{layer['macs']:,} MACs in the run, and {operator['macs']:,} in the model"
        raise ModelMismatchError(f"the layer {layer['name']} has {sizes}")
    types = layer["data_type"], operator["data_type"]
    if operator["macs"] and all(types) and ("float" in types[0].lower()) != ("float" in types[1]):
        raise ModelMismatchError(
            f"the layer {layer['name']} is {types[0]} in the run, and {types[1]} in the model"
        )
