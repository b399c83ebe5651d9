"""Finds the layers of an ETDump in their .pte program, by instruction."""

from collections import Counter

from layerscope.errors import ModelMismatchError
from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit, Row, connections_through, facts_of, layers_of
from layerscope.trace.readers.executorch.runtime import KERNEL_BACKEND


def place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    """The dump does not name its method, so each is tried."""
    layers = [layer for layer in layers_of(run, network) if layer["model_index"] is not None]
    fitting, errors = [], []
    for method in range(model.networks.height):
        instructions = {row["model_index"]: row for row in layers_of(model, method)}
        try:
            fit = _place(layers, instructions, model)
            fitting.append((len(instructions), fit._replace(name=model.networks["name"][method])))
        except ModelMismatchError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    # A branch that is not taken leaves instructions out, so the method with the fewest to spare fits best.
    fewest = min(count for count, _ in fitting)
    best = [fit for count, fit in fitting if count == fewest]
    if any(fit.facts != best[0].facts for fit in best):
        return ModelFit({}, problem="Several methods of the program fit the run, so its shapes are unknown.")
    # The name is worth showing only where it tells methods apart.
    is_one_of_many = len(best) == 1 and model.networks.height > 1
    return best[0] if is_one_of_many else best[0]._replace(name=None)


def _place(layers: list[Row], instructions: dict[int, Row], model: Trace) -> ModelFit:
    steps = Counter(layer["model_index"] for layer in layers)
    facts: dict[int, Row] = {}
    layer_of: dict[int, int] = {}
    for layer in layers:
        instruction = instructions.get(layer["model_index"])
        if instruction is None or not _is_same_kind(layer, instruction):
            found = instruction["name"] if instruction else "no call"
            raise ModelMismatchError(
                f"the run has the layer {layer['name']}, but the program has {found} there"
            )
        # The program does not show the inside of a delegate, so its steps have no shapes.
        sizes = facts_of(instruction) if steps[layer["model_index"]] == 1 else {}
        if instruction["backend"]:
            sizes |= {"operator": None, "backend": instruction["backend"]}
        facts[layer["layer"]] = sizes
        layer_of[instruction["layer"]] = layer["layer"]
    # The connections between a delegate's steps are unknown.
    has_steps = max(steps.values(), default=0) > 1
    return ModelFit(facts, () if has_steps else connections_through(model, layer_of))


def _is_same_kind(layer: Row, instruction: Row) -> bool:
    if layer["backend"] != KERNEL_BACKEND:
        return instruction["backend"] is not None and layer["backend"] in (None, instruction["backend"])
    own, stated = (each["operator"] and each["operator"].rpartition("::")[2] for each in (layer, instruction))
    return instruction["backend"] is None and own in (None, stated)
