"""Works out the shapes of each run's inputs, which a profile gives only among the inputs of its nodes."""

from collections import defaultdict
from functools import lru_cache
from itertools import combinations
from typing import Any

import polars as pl

from layerscope.trace.model import ID
from layerscope.trace.readers.onnxruntime.events import Operands, Profile
from layerscope.trace.tensors import Tensor

# An input can have an earlier output's shape by chance, but not in this many runs of different shapes.
_RUNS_EXAMINED = 8
_MOST_TENSORS_TO_COMBINE = 12

Steps = list[tuple[int, int]]  # the layers of a run, each with the number of its operands
Slot = tuple[int, int]  # a layer, and a position among its inputs


def run_inputs(profile: Profile, spans: pl.DataFrame) -> pl.DataFrame:
    """Returns `inference`, `input_shapes` and `input_types`. Inputs that always look alike count once."""
    steps = spans.select("network", "inference", "layer", "operands")
    steps = steps.filter(_may_read_model_inputs(profile, spans)).drop_nulls("inference")
    slots = [slot for examples in _examples(steps) for slot in _input_slots(profile, examples)]
    places = pl.DataFrame(slots, {"layer": ID, "position": ID}, orient="row").with_row_index("slot")
    used = steps.join(places, on="layer").sort("inference", "slot")
    rows = [
        (operands, position, tensors[position].shape, tensors[position].data_type)
        for operands, position in used.select("operands", "position").unique().iter_rows()
        if position < len(tensors := profile.operands[operands].inputs)
    ]
    columns: dict[str, Any] = {"operands": ID, "position": ID, "shape": pl.List(pl.Int64), "type": pl.String}
    known = pl.DataFrame(rows, columns, orient="row")
    used = used.join(known, on=["operands", "position"], maintain_order="left")
    return used.group_by("inference").agg(input_shapes="shape", input_types="type")


def _may_read_model_inputs(profile: Profile, spans: pl.DataFrame) -> pl.Series:
    """The branches of an If can use the model's inputs directly. The body of a loop has inputs of its own."""
    is_if = profile.by_type(lambda each: each.operator == "If")
    is_outermost = pl.col("parent").is_null()
    return spans.select(is_outermost | (is_if & is_outermost).gather(pl.col("parent"))).to_series()


def _examples(steps: pl.DataFrame) -> list[list[Steps]]:
    """Returns, for each network, a few runs whose shapes differ."""
    checksum = pl.col("operands").hash().sum()
    runs = steps.group_by("network", "inference").agg(checksum=checksum, length=pl.len())
    chosen = (
        runs.sort("length", "inference", descending=[True, False])
        .unique(["network", "checksum"], keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("network", "length") < _RUNS_EXAMINED)
        .filter(pl.int_range(pl.len()).over("network") < 2 * _RUNS_EXAMINED)
    )
    by_network: dict[int, dict[int, Steps]] = defaultdict(lambda: defaultdict(list))
    steps = steps.join(chosen, on="inference", how="semi", maintain_order="left")
    for network, inference, layer, operands in steps.iter_rows():
        by_network[network][inference].append((layer, operands))
    return [list(runs.values()) for runs in by_network.values()]


def _input_slots(profile: Profile, examples: list[Steps]) -> list[Slot]:
    slots = dict.fromkeys(slot for run in examples for slot in _model_inputs(profile, run))
    runs = [dict(run) for run in examples]
    different: dict[tuple[object, ...], Slot] = {}
    for layer, position in slots:
        seen = tuple(
            profile.operands[run[layer]].inputs[position : position + 1] if layer in run else None
            for run in runs
        )
        different.setdefault(seen, (layer, position))
    return list(different.values())


def _model_inputs(profile: Profile, run: Steps) -> list[Slot]:
    """An input of the model is a tensor that is not a constant, and that no earlier node has made."""
    made: set[Tensor] = set()
    slots = []
    for layer, number in run:
        operands = profile.operands[number]
        inputs = operands.inputs
        if not made.issuperset(inputs):
            choices = [
                [position for position in positions if inputs[position] not in made]
                for positions in _possible_activations(operands)
            ]
            slots += [(layer, position) for position in min(choices, key=len, default=[])]
        if inputs and (not operands.output_text or operands.parameter_size is None):
            break  # without outputs and sizes, only the first node's input is certain
        made.update(operands.outputs)
    return slots


@lru_cache(maxsize=1024)
def _possible_activations(operands: Operands) -> list[tuple[int, ...]]:
    """Returns each set of inputs that could be the activations, of which a profile gives only the size."""
    sizes = [tensor.size or 0 for tensor in operands.inputs]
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
