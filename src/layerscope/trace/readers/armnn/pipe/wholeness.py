"""Decides which inferences are whole, and names what happened to the others."""

from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Problem, ProblemKind, Role
from layerscope.trace.readers.armnn.pipe.decode import Ints
from layerscope.trace.readers.armnn.pipe.runs import Mask, Tallies, null_where
from layerscope.trace.readers.armnn.pipe.structure import UNKNOWN_NAME, Structure
from layerscope.wire.counter_directory import INFERENCES_RUN

_LOSS_ADVICE = (
    "Arm NN drops packets when its reader stalls, and a program that dies takes its last ones with it."
)


class Evidence(NamedTuple):
    """Signs of damage that the graph shows."""

    restated: Mask  # for each inference
    strays: int  # starts and ends that belong to nothing
    counters: pl.DataFrame


def judge(
    inferences: pl.DataFrame, tallies: Tallies, structure: Structure, evidence: Evidence, fixed_graph: bool
) -> tuple[pl.DataFrame, list[Problem]]:
    """With a `fixed_graph`, as in Arm NN, every inference of a network runs the same number of workloads."""
    network = inferences["network"].to_numpy()
    timed = inferences["duration_ns"].is_not_null().to_numpy()
    start = inferences["start_ns"].fill_null(0).to_numpy()
    end = (inferences["start_ns"] + inferences["duration_ns"]).fill_null(0).to_numpy()
    spans, with_layer, first_start, last_end, unfinished = (column[:-1] for column in tallies)
    whole = timed & (unfinished == 0) & ~evidence.restated
    asynchronous, unfinished_async, excused = np.zeros((3, len(network)), np.bool_)
    problems = [_unknown_attribution(number, *counts) for number, counts in structure.unknown.items()]

    numbers, layers = np.arange(structure.networks.height + 1), structure.layers
    bounds = np.searchsorted(network, numbers).tolist()
    layer_bounds = np.searchsorted(layers["network"].to_numpy(), numbers).tolist()
    has_workload = layers["workload_guid"].is_not_null().to_numpy()
    roles = layers["role"].to_numpy()
    is_fixed = has_workload & (roles != Role.INPUT.value) & (roles != Role.OUTPUT.value)
    is_constant, is_idle_output = roles == Role.CONSTANT.value, (roles == Role.OUTPUT.value) & ~has_workload
    computes = is_fixed & np.isin(np.arange(layers.height), structure.connections["consumer"].to_numpy())
    for number, runs in enumerate(map(slice, bounds, bounds[1:]) if fixed_graph else ()):
        own = slice(layer_bounds[number], layer_bounds[number + 1])
        # Such an inference ends before its layers start. A small one loses them all with its last packet.
        early = timed[runs] & (spans[runs] > 0) & (first_start[runs] > end[runs])
        if early.any() or (own.stop > own.start and timed[runs].any() and not spans[runs].any()):
            asynchronous[runs] = early | (timed[runs] & (spans[runs] == 0))
            # All inferences may have lost their last layers, so only the structure tells how many to expect.
            expected = computes[own].sum()
            is_complete = early & (spans[runs] == expected) & (with_layer[runs] == expected)
            unfinished_async[runs] = asynchronous[runs] & ~(is_complete & whole[runs])
            whole[runs] &= ~unfinished_async[runs]
            if not (whole[runs] & early).any():
                excused[runs] = asynchronous[runs]
                problems.append(_asynchronous(number, bool(early.any())))
        whole[runs] &= first_start[runs] >= start[runs]  # or else time ran backwards
        usual, usual_with_layer = _usual(spans[runs][whole[runs]]), _usual(with_layer[runs][whole[runs]])
        # Few inferences, or a loss that they share, can make a damaged one the usual one.
        fewest, most = _expected(structure.runs[own], is_fixed[own], is_constant[own], len(spans[runs]))
        whole[runs] &= (spans[runs] >= max(usual, fewest)) & (with_layer[runs] <= max(usual_with_layer, most))
        lacks_layers = whole[runs] & (with_layer[runs] < usual_with_layer)
        whole[runs] &= ~lacks_layers
        # The timeline can come on after an inference has described its inputs, and before it starts.
        if number in structure.replayed and lacks_layers.sum() == 1:
            excused[runs] |= lacks_layers & (structure.described_again or lacks_layers[0])
        # An imported output is synchronised by a workload that belongs to no layer.
        if usual - usual_with_layer > is_idle_output[own].sum() and number not in structure.unknown:
            problems.append(_undescribed(number, usual - usual_with_layer, usual))

    if fixed_graph:
        problems += _unlabelled(layers, has_workload, {problem.kind for problem in problems})

    signs = []
    if damaged := int((~whole & ~excused).sum()):
        signs.append(
            f"{damaged:,} of {len(whole):,} inferences are incomplete and left out of the statistics"
        )
    if orphans := int(tallies.spans[-1] + tallies.unfinished[-1]):
        signs.append(f"{orphans:,} executions belong to inferences whose start is missing")
    # Switching the timeline off can part an inference from its inputs too.
    if structure.lost_runs and fixed_graph and not (signs or structure.described_again or asynchronous.any()):
        signs.append(f"of at least {structure.lost_runs:,} inferences only the inputs arrived")
    if structure.undeclared:
        signs.append(f"the labels that give {structure.undeclared:,} relationships their meaning are missing")
    if evidence.strays and not signs and not asynchronous.any():
        signs.append(f"{evidence.strays:,} starts or ends belong to nothing")
    if missing := _missing_by_counter(inferences, evidence.counters, structure):
        signs.append(
            f'the "{INFERENCES_RUN}" counter shows at least {missing:,} more inferences than arrived'
        )
    if signs:
        problems.append(Problem(ProblemKind.LOSS, f"Data was lost: {'; '.join(signs)}. {_LOSS_ADVICE}"))
    if evidence.restated.any():
        message = f"{evidence.restated.sum():,} inferences start or end twice, so their GUIDs were reused."
        problems.append(Problem(ProblemKind.REUSED_GUID, message))
    durations = inferences["duration_ns"]
    if asynchronous.any():
        durations = null_where(
            pl.Series(durations.name, np.where(asynchronous, last_end, end) - start),
            ~timed | unfinished_async,
        )
    return inferences.with_columns(durations, pl.Series("whole", whole)), problems


def _usual(counts: Ints) -> int:
    """The commonest count. Loss only lowers one, so the larger wins a tie."""
    if not len(counts):
        return 0
    times_seen = np.bincount(counts)
    return len(times_seen) - 1 - int(times_seen[::-1].argmax())


def _expected(runs: Ints, is_fixed: Mask, is_constant: Mask, inferences: int) -> tuple[int, int]:
    """The fewest and the most executions of an inference, if each layer that normally runs does so once."""
    computes = (4 * runs >= inferences) | (inferences == 1)
    normally_runs = np.where(is_constant, runs >= max(min(2, inferences), inferences / 4), computes)
    return int((is_fixed & normally_runs).sum()), int((runs > 0).sum())


def _unlabelled(layers: pl.DataFrame, has_workload: Mask, kinds: set[ProblemKind]) -> list[Problem]:
    """Arm NN gives every layer a name, and every workload a backend."""
    no_name = layers["name"].to_numpy() == UNKNOWN_NAME
    no_backend = layers["backend"].is_null().to_numpy() & has_workload
    lacking = (no_name & ~no_name.all()) | (no_backend & (has_workload & ~no_backend).any())
    if not lacking.any() or ProblemKind.INCOMPLETE_STRUCTURE in kinds:
        return []
    return [
        Problem(
            ProblemKind.INCOMPLETE_STRUCTURE,
            f"The name or backend of {lacking.sum():,} layers is lost. The times stand.",
        )
    ]


def _asynchronous(network: int, saw_layers: bool) -> Problem:
    seen = "The layers shown are those that arrived." if saw_layers else "None of their layers arrived."
    return Problem(
        ProblemKind.ASYNCHRONOUS,
        "The inferences ran asynchronously, and their last layers did not arrive, so the latency is unknown. "
        f"{seen} To get all of them, start the program with layerscope record.",
        network=network,
    )


def _unknown_attribution(network: int, layers: int, workloads: int) -> Problem:
    return Problem(
        ProblemKind.INCOMPLETE_STRUCTURE,
        f"The structure is incomplete: the late activation described {layers:,} of the "
        f"layers for its {workloads:,} workloads, so their attribution is unknown. The inference times "
        "stand. Switch the timeline on before the network loads.",
        network=network,
    )


def _undescribed(network: int, count: int, total: int) -> Problem:
    return Problem(
        ProblemKind.INCOMPLETE_STRUCTURE,
        f"The structure is incomplete: {count:,} of the {total:,} workloads that it "
        "runs belong to no described layer. The inference times stand.",
        network=network,
    )


def _missing_by_counter(inferences: pl.DataFrame, counters: pl.DataFrame, structure: Structure) -> int:
    """Compares only while the timeline was surely on: from its first inference to its last."""
    starts = inferences["start_ns"].drop_nulls()
    if starts.is_empty() or counters.is_empty() or structure.described_again:
        return 0
    starts = starts.sort()
    samples = counters.lazy().filter(pl.col("name") == INFERENCES_RUN).select("time_ns", "value").collect()
    times = samples["time_ns"]
    if not times.is_sorted() or times.n_unique() < len(times):
        return 0  # some backends write the period in place of the time
    # After a late activation, the first sample also counts inferences from before it.
    first = times.search_sorted(starts[0], "right") + 2 if structure.replayed else 0
    last = times.search_sorted(starts[-1], "right")
    if last <= first:
        return 0
    arrived = (starts <= times[last - 1]).sum() + inferences["start_ns"].null_count()
    return max(0, int(samples["value"][first:last].sum() - arrived))
