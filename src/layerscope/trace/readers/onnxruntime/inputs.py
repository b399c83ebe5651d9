"""Works out the shapes of each run's inputs, which a profile gives only among the inputs of its nodes."""

from collections import defaultdict
from functools import lru_cache
from itertools import combinations
from typing import Any

import polars as pl

from layerscope.trace.model import ID, SCHEMAS
from layerscope.trace.readers.onnxruntime.events import Operands, Profile
from layerscope.trace.readers.onnxruntime.tensors import ListedTensor, tensors_of

# An input can have an earlier output's shape by chance, but not in this many runs of different shapes.
_RUNS_EXAMINED = 8
_MOST_TENSORS_TO_COMBINE = 12

Slot = tuple[int, int]  # a layer, and a position among its inputs


def run_inputs(profile: Profile, spans: pl.DataFrame) -> pl.DataFrame:
    """Returns `inference`, `input_shapes` and `input_types`. Inputs that always look alike count once."""
    steps = spans.select("network", "inference", "layer", "operands").filter(_sees_inputs(profile, spans))
    steps = steps.drop_nulls("inference")
    slots = [slot for examples in _examples(steps) for slot in _input_slots(profile, examples)]
    places = pl.DataFrame(slots, {"layer": ID, "position": ID}, orient="row").with_row_index("slot")
    used = steps.join(places, on="layer").sort("inference", "slot")
    different = used.select("operands", "position").unique()
    rows = [
        (operands, position, list(tensors[position].shape), tensors[position].data_type)
        for operands, position in different.iter_rows()
        if position < len(tensors := tensors_of(profile.operands[operands].inputs))
    ]
    schema: dict[str, Any] = {
        "operands": ID,
        "position": ID,
        "input_shapes": pl.List(pl.Int64),
        "input_types": pl.String,
    }
    tensors_used = used.join(
        pl.DataFrame(rows, schema, orient="row"), on=["operands", "position"], maintain_order="left"
    )
    inputs = tensors_used.group_by("inference").agg("input_shapes", "input_types")
    return inputs.cast({name: SCHEMAS["inferences"][name] for name in inputs.columns})


def _sees_inputs(profile: Profile, spans: pl.DataFrame) -> pl.Series:
    """The branches of an If can use the model's inputs directly. The body of a loop has inputs of its own."""
    is_if = profile.of_type((each.operator == "If" for each in profile.types), pl.Boolean)
    is_outermost = pl.col("parent").is_null()
    return spans.select(is_outermost | (is_if & is_outermost).gather(pl.col("parent"))).to_series()


def _examples(steps: pl.DataFrame) -> list[list[list[tuple[int, int]]]]:
    """Returns, for each network, a few runs whose shapes differ, each as its layers with their operands."""
    checksum = pl.col("operands").hash().sum()
    runs = steps.group_by("network", "inference").agg(checksum=checksum, length=pl.len())
    chosen = (
        runs.sort("length", "inference", descending=[True, False])
        .unique(["network", "checksum"], keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("network", "length") < _RUNS_EXAMINED)
        .filter(pl.int_range(pl.len()).over("network") < 2 * _RUNS_EXAMINED)
    )
    by_network: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for network, inference, layer, operands in steps.join(
        chosen, on="inference", how="semi", maintain_order="left"
    ).iter_rows():
        by_network[network][inference].append((layer, operands))
    return [list(runs.values()) for runs in by_network.values()]


def _input_slots(profile: Profile, examples: list[list[tuple[int, int]]]) -> list[Slot]:
    slots = dict.fromkeys(slot for run in examples for slot in _unexplained(profile, run))
    runs = [dict(run) for run in examples]
    different: dict[tuple[object, ...], Slot] = {}
    for layer, position in slots:
        seen = tuple(
            tensors_of(profile.operands[run[layer]].inputs)[position : position + 1] if layer in run else None
            for run in runs
        )
        different.setdefault(seen, (layer, position))
    return list(different.values())


def _unexplained(profile: Profile, run: list[tuple[int, int]]) -> list[Slot]:
    """An input of the model is a tensor that is not a constant, and that no earlier node has made."""
    made: set[ListedTensor] = set()
    slots = []
    for layer, number in run:
        operands = profile.operands[number]
        inputs = tensors_of(operands.inputs)
        if not made.issuperset(inputs):
            choices = [
                [position for position in positions if inputs[position] not in made]
                for positions in _possible_activations(operands)
            ]
            slots += [(layer, position) for position in min(choices, key=len, default=[])]
        if inputs and (not operands.outputs or operands.parameter_size is None):
            break  # without outputs and sizes, only the first node's input is certain
        made.update(tensors_of(operands.outputs))
    return slots


@lru_cache(maxsize=1024)
def _possible_activations(operands: Operands) -> list[tuple[int, ...]]:
    """Returns each set of inputs that could be the activations, of which a profile gives only the size."""
    sizes = [tensor.size for tensor in tensors_of(operands.inputs)]
    positions = range(len(sizes))
    if operands.parameter_size is None:
        return [(0,)]
    if operands.parameter_size == 0:
        return [tuple(positions)]
    return [
        chosen
        for count in range(4)
        for chosen in combinations(positions[:_MOST_TENSORS_TO_COMBINE], count)
        if sum(sizes[position] for position in chosen) == operands.activation_size
    ]
