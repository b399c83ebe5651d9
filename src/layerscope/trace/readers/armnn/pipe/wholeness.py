"""Decides which inferences are whole, and says what happened to the others."""

from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.arrays import Ints
from layerscope.trace.readers.armnn.pipe.link import is_finished
from layerscope.trace.readers.armnn.pipe.loss import Activations, CounterCheck, Losses
from layerscope.trace.readers.armnn.pipe.runs import InferenceColumns
from layerscope.trace.readers.armnn.pipe.structure import LayerColumns, StreamStructure

_LOSS_CAUSES = "Arm NN drops packets when its reader stalls, and a program that dies loses its last ones."


class DamageSigns(NamedTuple):
    orphans: int  # executions whose inference did not arrive
    strays: int  # starts and ends that belong to nothing
    counters: pl.DataFrame
    activations: Activations


def check_inferences(
    runs: InferenceColumns, structure: StreamStructure, signs: DamageSigns, is_armnn: bool
) -> list[Problem]:
    """Corrects `runs` in place, and returns what is wrong with them."""
    problems = [_unknown_attribution(number, *sizes) for number, sizes in structure.unknown.items()]
    # In Arm NN, every inference of a network runs the same workloads. Our own target counts its losses.
    if is_armnn:
        problems += _check_networks(runs, structure)
        kinds = {problem.kind for problem in problems}
        unlabelled = structure.layer_columns.is_unlabelled.sum()
        if unlabelled and ProblemKind.INCOMPLETE_STRUCTURE not in kinds:
            message = f"The name or backend of {unlabelled:,} layers is lost. The times are still right."
            problems.append(Problem(ProblemKind.INCOMPLETE_STRUCTURE, message))
        if sentence := _losses(runs, structure, signs, ProblemKind.ASYNCHRONOUS in kinds).sentence():
            problems.append(Problem(ProblemKind.LOSS, f"{sentence} {_LOSS_CAUSES}"))
    if runs.restated.any():
        message = f"{runs.restated.sum():,} inferences start or end twice, so their GUIDs were reused."
        problems.append(Problem(ProblemKind.REUSED_GUID, message))
    return problems


def _losses(
    runs: InferenceColumns, structure: StreamStructure, signs: DamageSigns, lacks_latency: bool
) -> Losses:
    stayed_on = not (structure.described_again or signs.activations.came_on_again)
    check = CounterCheck(came_on_late=bool(structure.replayed) or signs.activations.came_on_late)
    if signs.counters.height and stayed_on:
        check.add(signs.counters, runs.start)
    return Losses(
        inferences=len(runs.whole),
        incomplete=int((~runs.whole & ~runs.excused).sum()),
        orphans=signs.orphans,
        missing=check.missing(ended=True),
        # Switching the timeline off can separate an inference from its inputs too.
        only_inputs=structure.lost_runs if stayed_on and not lacks_latency else 0,
        undeclared=structure.undeclared,
        strays=0 if lacks_latency else signs.strays,
    )


def _check_networks(runs: InferenceColumns, structure: StreamStructure) -> list[Problem]:
    layers = structure.layer_columns
    numbers, problems = np.arange(structure.networks.height + 1), []
    run_at = np.searchsorted(runs.network, numbers).tolist()
    layer_at = np.searchsorted(layers.network, numbers).tolist()
    for number in range(structure.networks.height):
        own_runs = InferenceColumns._make(each[run_at[number] : run_at[number + 1]] for each in runs)
        own_layers = LayerColumns._make(each[layer_at[number] : layer_at[number + 1]] for each in layers)
        problems += _check_asynchronous(number, own_runs, own_layers)
        problems += _check_counts(number, own_runs, own_layers, structure)
    return problems


def _check_asynchronous(network: int, runs: InferenceColumns, layers: LayerColumns) -> list[Problem]:
    """Arm NN ends such an inference before its layers start. Its true end is that of its last layer."""
    ends_early = runs.timed & (runs.spans > 0) & (runs.first_start > runs.end)
    # A small one can lose all its layers with its last packet.
    lost_all_layers = len(layers.runs) and runs.timed.any() and not runs.spans.any()
    if not (ends_early.any() or lost_all_layers):
        return []
    asynchronous = ends_early | (runs.timed & (runs.spans == 0))
    # All inferences may have lost their last layers, so only the structure tells how many to expect.
    expected = (layers.is_fixed & layers.has_inputs).sum()
    complete = ends_early & runs.whole & (runs.spans == expected) & (runs.with_layer == expected)
    complete &= is_finished(runs.start, runs.last_end)
    runs.end[complete] = runs.last_end[complete]
    runs.timed[asynchronous] = runs.whole[asynchronous] = complete[asynchronous]
    if complete.any():
        return []
    runs.excused[asynchronous] = True
    seen = "The layers shown are those that arrived." if ends_early.any() else "No layer arrived."
    message = (
        "The inferences ran asynchronously, and their last layers did not arrive, so the latency is unknown. "
        f"{seen} To get all of them, start the program with layerscope record."
    )
    return [Problem(ProblemKind.ASYNCHRONOUS, message, network=network)]


def _check_counts(
    network: int, runs: InferenceColumns, layers: LayerColumns, structure: StreamStructure
) -> list[Problem]:
    """An inference is whole if it ran as many workloads as the others of its network."""
    whole = runs.whole
    whole &= runs.first_start >= runs.start  # or else time ran backwards
    usual, usual_with_layer = _usual(runs.spans[whole]), _usual(runs.with_layer[whole])
    # Few inferences, or a loss that they share, can make a damaged one the usual one.
    fewest, most = _expected(layers, len(whole))
    whole &= (runs.spans >= max(usual, fewest)) & (runs.with_layer <= max(usual_with_layer, most))
    lacks_layers = whole & (runs.with_layer < usual_with_layer)
    whole &= ~lacks_layers
    # The timeline can come on after an inference has described its inputs, and before it starts.
    if network in structure.replayed and lacks_layers.sum() == 1:
        runs.excused[lacks_layers] = structure.described_again or lacks_layers[0]
    # An imported output is synchronised by a workload that belongs to no layer.
    undescribed = usual - usual_with_layer
    if undescribed <= layers.is_idle_output.sum() or network in structure.unknown:
        return []
    message = (
        f"The structure is incomplete: {undescribed:,} of the {usual:,} workloads that it runs belong to no "
        "described layer. The inference times are still right."
    )
    return [Problem(ProblemKind.INCOMPLETE_STRUCTURE, message, network=network)]


def _usual(counts: Ints) -> int:
    """Returns the commonest count. Loss only lowers one, so the larger wins a tie."""
    if not len(counts):
        return 0
    times_seen = np.bincount(counts)
    return len(times_seen) - 1 - int(times_seen[::-1].argmax())


def _expected(layers: LayerColumns, inferences: int) -> tuple[int, int]:
    """The fewest and the most executions of an inference, if each layer that normally runs does so once."""
    computes = (4 * layers.runs >= inferences) | (inferences == 1)
    constant_runs = layers.runs >= max(min(2, inferences), inferences / 4)
    normally_runs = np.where(layers.is_constant, constant_runs, computes)
    return int((layers.is_fixed & normally_runs).sum()), int((layers.runs > 0).sum())


def _unknown_attribution(network: int, layers: int, workloads: int) -> Problem:
    message = (
        f"The structure is incomplete: the timeline came on late and described only {layers:,} layers for "
        f"{workloads:,} workloads, so their attribution is unknown. The inference times are still right. "
        "Switch the timeline on before the network loads."
    )
    return Problem(ProblemKind.INCOMPLETE_STRUCTURE, message, network=network)
