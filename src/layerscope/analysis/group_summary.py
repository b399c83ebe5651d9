"""The latency of each group of a network's inferences, how it grows with size, and a generation's speed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layerscope.analysis.groups import GroupKind, InferenceGroup
from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.statistics import Ints, Stats, median, stats_of

_SIZE_RANGES, _FEWEST_IN_A_RANGE = 4, 3


class SizeRange(NamedTuple):
    smallest: int
    largest: int
    inferences: int
    median_ns: int


class GroupSummary(NamedTuple):
    """Statistics are over the group's inferences after the network's warm-up."""

    group: InferenceGroup
    stats: Stats
    by_size: list[SizeRange]  # empty if all of them did the same work
    samples: NetworkSamples


class Generation(NamedTuple):
    """Only the model's own time counts, not that of choosing a token between its steps."""

    time_to_first_token_ns: int | None  # the median prefill
    tokens_per_second: float | None  # decode steps in a second, which is the tokens of one sequence
    prompts: int
    tokens: int


def summarise_group(network: NetworkSamples, group: InferenceGroup) -> GroupSummary:
    samples = network.of_group(group)
    durations = samples.steady_ns
    by_size = [] if group.sizes is None else _by_size(group.sizes[samples.warmup :], durations)
    return GroupSummary(group, stats_of(durations), by_size, samples)


def _by_size(sizes: Ints, durations: Ints) -> list[SizeRange]:
    """Cuts the sizes into ranges that hold about as many inferences each."""
    if not len(sizes):
        return []
    ordered = np.sort(sizes)
    count = min(max(len(sizes) // _FEWEST_IN_A_RANGE, 1), _SIZE_RANGES)
    starts = sorted({int(ordered[len(sizes) * part // count]) for part in range(count)})
    range_of = np.searchsorted(starts, sizes, side="right") - 1
    ranges = []
    for index, smallest in enumerate(starts):
        inside = range_of == index
        median_ns = round(float(median(durations[inside])))
        ranges.append(SizeRange(smallest, int(sizes[inside].max()), int(inside.sum()), median_ns))
    return ranges


def generation_of(groups: Sequence[GroupSummary]) -> Generation | None:
    def durations(kind: GroupKind) -> Ints:
        samples = [each.samples for each in groups if each.group.kind is kind]
        return np.concatenate([np.empty(0, np.int64), *(each.steady_ns for each in samples)])

    if not any(each.group.kind is GroupKind.DECODE for each in groups):
        return None
    prefill, decode = stats_of(durations(GroupKind.PREFILL)), stats_of(durations(GroupKind.DECODE))
    return Generation(prefill.median_ns, decode.per_second, prefill.count, decode.count)
