"""Decides which inferences are whole, and says what happened to the others."""

import numpy as np
import polars as pl

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.link import is_finished
from layerscope.trace.readers.armnn.pipe.loss import Activations, CounterCheck, loss_sentence
from layerscope.trace.readers.armnn.pipe.runs import InferenceColumns, Runs
from layerscope.trace.readers.armnn.pipe.structure import LayerColumns, StreamStructure
from layerscope.wire.records import RelationshipType

_LOSS_CAUSES = "Arm NN drops packets when its reader stalls, and a program that dies loses its last ones."


def check_armnn_run(
    graph: Graph,
    runs: Runs,
    structure: StreamStructure,
    strays: int,
    counters: pl.DataFrame,
    activations: Activations,
) -> list[Problem]:
    """Corrects the inferences in place. In Arm NN, all those of a network run the same workloads."""
    inferences = runs.inferences
    problems = _check_networks(inferences, structure)
    kinds = {problem.kind for problem in problems}
    unlabelled = structure.layer_columns.is_unlabelled.sum()
    if unlabelled and not structure.unknown and ProblemKind.INCOMPLETE_STRUCTURE not in kinds:
        message = f"The name or backend of {unlabelled:,} layers is lost. The times are still right."
        problems.append(Problem(ProblemKind.INCOMPLETE_STRUCTURE, message))

    lacks_latency = ProblemKind.ASYNCHRONOUS in kinds
    stayed_on = not (structure.described_again or activations.came_on_again)
    check = CounterCheck(came_on_late=bool(structure.replayed) or activations.came_on_late)
    if counters.height and stayed_on:
        check.add(counters, inferences.start)
    sentence = loss_sentence(
        inferences=len(inferences.whole),
        incomplete=int((~inferences.whole & ~inferences.excused).sum()),
        orphans=runs.orphans,
        missing=check.missing(ended=True),
        # Switching the timeline off can separate an inference from its inputs too.
        only_inputs=_count_idle_inputs(graph, runs, structure) if stayed_on and not lacks_latency else 0,
        undeclared=0 if structure.networks.height else _count_undeclared(graph),
        strays=0 if lacks_latency else strays,
    )
    if sentence:
        problems.append(Problem(ProblemKind.LOSS, f"{sentence} {_LOSS_CAUSES}"))
    return problems


def _count_undeclared(graph: Graph) -> int:
    """Counts unknown attributes. The usual GUIDs replace lost labels, but other platforms have others."""
    stated = graph.other_links.filter(pl.col("type") != RelationshipType.EXECUTION.value)["attribute"]
    return int((~stated.is_in([0, *graph.words.values(), *graph.labels])).sum())


def _count_idle_inputs(graph: Graph, runs: Runs, structure: StreamStructure) -> int:
    """An input's workload is made just before it runs, so an idle one before a later run shows a loss."""
    workloads, layers = np.flatnonzero(structure.layer_of >= 0), structure.layer_columns
    layer, guids, ran = structure.layer_of[workloads], graph.guid[workloads], runs.run_counts[workloads] > 0
    if ran.all():
        return 0
    last_run = np.full(len(layers.network), NONE)
    np.maximum.at(last_run, layer[ran], guids[ran])
    lost = np.bincount(layer[~ran & (guids < last_run[layer])], minlength=len(last_run))
    # One lost inference shows at each input of its network.
    of_networks = np.zeros(structure.networks.height, np.int64)
    np.maximum.at(of_networks, layers.network[layers.is_input], lost[layers.is_input])
    return int(of_networks.sum())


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
