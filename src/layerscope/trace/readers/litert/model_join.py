"""Finds LiteRT's layers in a .tflite model: built-in operators by index, and a delegate's steps by order."""

from collections import defaultdict
from itertools import takewhile

from layerscope.errors import ModelMismatchError
from layerscope.text import counted
from layerscope.trace.model import Trace
from layerscope.trace.model_facts import (
    ModelFit,
    Row,
    connections_through,
    facts_of,
    first_difference,
    layers_of,
)
from layerscope.trace.operators import PRODUCTS, WHOLE_SUBGRAPH, builtin_operator, operator_family
from layerscope.trace.readers.litert.runtime import STEP_BACKEND

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2D")
# XNNPACK always makes exactly one step of each of these.
_ONE_STEP = (*_CONVOLUTIONS, "FullyConnected")
# XNNPACK makes one step of each of these too. The first word of the step's name tells the kind.
_OTHER_STEPS = {"Add": "Add", "AveragePool2D": "Average", "MaxPool2D": "Max", "Softmax": "Softmax"}


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    operators = layers_of(model, 0)
    layers = [layer for layer in layers_of(run, network) if layer["parent"] is None]
    steps = [layer for layer in layers if layer["backend"] == STEP_BACKEND]
    pairs = _by_index([layer for layer in layers if layer["backend"] != STEP_BACKEND], operators)
    delegated = _in_delegate_order(operators, {operator["layer"] for _, operator in pairs}, model)

    weighted = [operator for operator in delegated if operator["operator"] in PRODUCTS]
    weighted_steps = [step for step in steps if operator_family(step["operator"]) in PRODUCTS]
    calls = _calls(run, network)
    count = sum(calls.get(step["layer"], 1) for step in weighted_steps)
    if count != len(weighted):
        # Other delegates, and other operators that multiply, can make the numbers differ in the right model.
        is_countable = all(each["macs"] == 0 or each["operator"] in _ONE_STEP for each in delegated)
        if steps and is_countable and all(layer["operator"] != WHOLE_SUBGRAPH for layer in layers):
            raise _count_mismatch(weighted_steps, weighted, count)
        weighted_steps = []
    elif count > len(weighted_steps):
        # Steps of several partitions share a row. Only the first partition's rows are in their places.
        *_, last = takewhile(lambda each: each["backend"] == STEP_BACKEND, layers[layers.index(steps[0]) :])
        weighted_steps = [step for step in weighted_steps if step["layer"] <= last["layer"]]
    for step, operator in zip(weighted_steps, weighted, strict=False):
        if not _can_run(step, operator):
            raise first_difference(step, operator["model_index"], operators)
        pairs.append((step, operator))
    for kind, word in _OTHER_STEPS.items():
        alike = [operator for operator in delegated if operator["operator"] == kind]
        alike_steps = [step for step in steps if step["operator"].partition(" ")[0] in (word, kind)]
        if len(alike) == len(alike_steps):
            pairs += zip(alike_steps, alike, strict=True)

    pairs = [(layer, operator) for layer, operator in pairs if calls.get(layer["layer"], 1) == 1]
    placed = {operator["layer"]: layer["layer"] for layer, operator in pairs}
    missing = [operator for operator in weighted if operator["layer"] not in placed]
    problem = f"The profile has no row of its own for {counted(len(missing), 'convolution or dense layer')}"
    return ModelFit(
        {layer["layer"]: facts_of(operator) for layer, operator in pairs},
        connections_through(model, placed) if len(pairs) == len(layers) else (),
        f"{problem} of the model, so the MACs of those are not shown." if missing else None,
    )


def _by_index(layers: list[Row], operators: list[Row]) -> list[tuple[Row, Row]]:
    pairs = []
    for layer in layers:
        if (index := layer["model_index"]) is not None:
            kinds = (layer["operator"], builtin_operator(layer["operator"] or ""))
            if index >= len(operators) or operators[index]["operator"] not in kinds:
                raise first_difference(layer, index, operators)
            pairs.append((layer, operators[index]))
    return pairs


def _in_delegate_order(operators: list[Row], builtin: set[int], model: Trace) -> list[Row]:
    """Returns the operators that XNNPACK runs, in its order.

    Partitions and built-in kernels take turns, and each turn takes every operator whose inputs are ready.
    """
    producers, consumers = defaultdict(list), defaultdict(list)
    for producer, consumer in model.connections.filter(network=0).select("producer", "consumer").rows():
        producers[consumer].append(producer)
        consumers[producer].append(consumer)
    turn: dict[int, int] = {}
    for row in range(len(operators)):
        earliest = max((turn[producer] for producer in producers[row]), default=0)
        # The side that has the first operator has the even turns.
        own_parity = 0 if (row in builtin) == (0 in builtin) else 1
        turn[row] = earliest if earliest % 2 == own_parity else earliest + 1
    # XNNPACK sees only its own partition, and drops the operators that no result of that depends on.
    dropped: set[int] = set()
    for row in reversed(turn):
        has_no_reader = all(each in dropped and turn[each] == turn[row] for each in consumers[row])
        if operators[row]["is_unused"] and has_no_reader:
            dropped.add(row)
    not_steps = builtin | dropped
    return [operators[row] for row in sorted(turn, key=turn.__getitem__) if row not in not_steps]


def _calls(run: Trace, network: int) -> dict[int, int]:
    """The calls of each layer in an inference, where the input has only averages."""
    inferences = run.network_totals.filter(network=network)["inferences"].sum() or 1
    executions = run.layer_totals["layer", "executions"].rows()
    return {layer: round(count / inferences) for layer, count in executions}


def _can_run(step: Row, operator: Row) -> bool:
    """XNNPACK may run any convolution as any other, and a 1x1 convolution or a product as a dense layer."""
    family, kind = operator_family(step["operator"]), operator["operator"]
    if family in _CONVOLUTIONS:
        return kind in _CONVOLUTIONS
    if family == "FullyConnected":
        weights = operator["input_shapes"][1] if len(operator["input_shapes"]) > 1 else []
        return kind in ("FullyConnected", "BatchMatMul") or weights[1:3] == [1, 1]
    return bool(family == kind)


def _count_mismatch(steps: list[Row], operators: list[Row], count: int) -> ModelMismatchError:
    counts = f"the run has {count:,} convolutions and dense layers, and the model {len(operators):,}"
    for step, operator in zip(steps, operators, strict=False):
        if not _can_run(step, operator):
            first = f"{step['name']}, where operator {operator['model_index']} is {operator['operator']}"
            return ModelMismatchError(f"{counts}. The first that differs is {first}")
    extra = [*steps[len(operators) :], *operators[len(steps) :]]
    if extra:
        return ModelMismatchError(f"{counts}. The first without a match is {extra[0]['name']}")
    return ModelMismatchError(counts)
