"""Finds Arm NN's layers in a .tflite model, by the operator index in their names."""

from collections import defaultdict

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import ProblemKind, Role, Trace
from layerscope.trace.model_facts import ModelFit, Row, facts_of, first_difference, layers_of
from layerscope.trace.operators import operator_family
from layerscope.trace.readers.armnn.names import origin_of
from layerscope.trace.tensors import Tensor, size_columns

# Every release gives the layers of these families a name of the same family.
_CHECKED_FAMILIES = ("Concatenation", "Conv2D", "DepthwiseConv2D", "FullyConnected", "Pooling2D", "Softmax")
_CHECKED_OPERATORS = ("Add", "AveragePool2D", "MaxPool2D", "Mul", "Sub")
# The delegate gives the names on the left to these operators too.
_ALSO_NAMES = {"Conv3D": "DepthwiseConv2D", "Pooling2D": "L2Pool2D", "Softmax": "LogSoftmax"}


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    operators = layers_of(model, 0)
    by_index: dict[int, list[tuple[str, Row]]] = defaultdict(list)
    from_parser = False
    for layer in layers_of(run, network):
        origin = origin_of(layer["name"] or "")
        if origin and origin.model_index is not None and layer["role"] == Role.COMPUTE:
            by_index[origin.model_index].append((origin.operator, layer))
            from_parser |= origin.is_from_parser
    if not by_index:
        raise ModelMismatchError("no layer of the run has an operator's index in its name")

    facts: dict[int, Row] = {}
    for index, named in sorted(by_index.items()):
        main = _main_layer(named, operators[index]["operator"]) if index < len(operators) else None
        if main is None:
            raise first_difference(named[0][1], index, operators)
        operator = operators[index]
        _compare_sizes(main, operator)
        for kind, layer in named:
            if layer is main:
                facts[layer["layer"]] = facts_of(operator)
            elif kind == "Activation":
                result = [Tensor(shape, operator["data_type"]) for shape in operator["output_shapes"]]
                facts[layer["layer"]] = size_columns(result, result) | {"macs": 0, "model_index": index}

    # The delegate may take only a part of the model, but the parser takes all that an output needs.
    lacks_layers = {ProblemKind.INCOMPLETE_STRUCTURE, ProblemKind.TRUNCATED, ProblemKind.DAMAGED}
    if from_parser and not lacks_layers.intersection(problem.kind for problem in run.problems):
        for index, operator in enumerate(operators):
            if operator["macs"] and not operator["is_unused"] and index not in by_index:
                raise ModelMismatchError(
                    f"operator {index} of the model is {operator['operator']}, and the run has no such layer"
                )
    return ModelFit(facts)


def _main_layer(named: list[tuple[str, Row]], operator: str) -> Row | None:
    """Returns the layer that does the operator's work, or None if they are of different kinds."""
    family = operator_family(operator)
    for kind, layer in named:
        if operator == _ALSO_NAMES.get(kind):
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
