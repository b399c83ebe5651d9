"""Gathers each network from all the runs of one side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from layerscope.analysis.data_types import usual_type_name
from layerscope.analysis.diff.alignment import Outline, Pair
from layerscope.analysis.diff.matching import Identity, match
from layerscope.analysis.diff.runs import GroupRun, NetworkRun, Run
from layerscope.analysis.diff.statistics import Estimate
from layerscope.analysis.groups import GroupKind
from layerscope.analysis.statistics import median
from layerscope.analysis.system import DISTURBED_SHARE
from layerscope.text import shapes_text

# Beyond its waits for a CPU, a busy machine slows a program through shared caches. It explains this much.
SLOWDOWN_BY_LOAD = 1.5


class NetworkSide(NamedTuple):
    """What one side has of a network. `network` is a row of `Trace.networks`, in the first input with it."""

    network: int
    runs: int
    inferences: int  # whole, and after the warm-up
    has_all_layers: bool  # false where the input was cut short
    failed: int = 0  # inferences of any group that raised an error
    failed_share: float = 0
    cpu_wait_share: float = 0  # of the time of these runs, because of other programs
    profiler_cost_ns: int = 0  # for each inference. It was taken out of the latencies
    input_shapes: str | None = None
    input_types: str | None = None
    data_types: str | None = None  # of the layers
    is_cold: bool = False  # each run has only its first inference
    median_size: int | None = None  # of inputs that vary, unless the times were scaled to one size


@dataclass
class RepeatedNetwork:
    """One network in all the runs of a side."""

    title: str
    first: NetworkRun
    layers: list[Outline] = field(default_factory=list)
    repeats: list[list[Outline]] = field(default_factory=list)  # each layer, in each run that has it
    runs: list[NetworkRun] = field(default_factory=list)  # those with a whole inference
    failed: int = 0
    started: int = 0
    identity: Identity = field(init=False)

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group for run in self.runs for group in run.groups if group is not None))

    @property
    def each_group(self) -> list["RepeatedGroup"]:
        """A network's only group needs no name."""
        return list(map(self.of_group, self.groups)) if len(self.groups) > 1 else [self.of_group(None)]

    def add(self, run: NetworkRun, pairs: Sequence[Pair] = ()) -> None:
        """`pairs` aligns the known layers with those of the run. The first run needs none."""
        self.failed += run.failed
        self.started += run.started
        if not run.groups and self.layers:
            return
        if not self.runs:
            # Any layers that are known came from a run with no times.
            self.layers, self.repeats = [], []
            pairs = [(None, position) for position in range(len(run.layers))]
        positions = [0] * len(run.layers)
        for known, index in pairs:
            if index is None:
                continue
            if known is None:
                known = len(self.layers)
                self.layers.append(run.layers[index])
                self.repeats.append([])
            self.repeats[known].append(run.layers[index])
            positions[index] = known
        self.identity = Identity(self.layers, self.first.name, self.first.settings)
        if run.groups:
            groups = {name: group._replace(positions=positions) for name, group in run.groups.items()}
            self.runs.append(run._replace(groups=groups))

    def of_group(self, name: str | None) -> "RepeatedGroup":
        """None stands for all the groups together."""
        runs = [run.groups[name] for run in self.runs if name in run.groups]
        kept = _without_disturbed(runs)
        return RepeatedGroup(self, name, kept, len(runs) - len(kept))


@dataclass
class RepeatedGroup:
    """One group of a network's inferences in all the runs of a side."""

    network: RepeatedNetwork
    name: str | None
    runs: list[GroupRun]
    runs_left_out: int

    @cached_property
    def side(self) -> NetworkSide:
        network, runs = self.network, self.runs
        side = NetworkSide(
            network=network.first.network,
            runs=len(runs),
            inferences=sum(run.inferences for run in runs),
            has_all_layers=any(run.has_all_layers for run in network.runs),
            failed=network.failed,
            failed_share=network.failed / max(network.started, 1),
        )
        if not runs:
            return side
        group = runs[0].group
        shapes, types = (group.input_shapes, group.input_types) if group else (None, None)
        return side._replace(
            cpu_wait_share=sum(run.cpu_wait_share for run in runs) / len(runs),
            profiler_cost_ns=round(sum(run.profiler_cost_ns for run in runs) / len(runs)),
            input_shapes=shapes_text(shapes) if shapes else None,
            input_types=" ".join(usual_type_name(str(each)) for each in types) if types else None,
            data_types=network.runs[0].data_types,
            is_cold=all(run.started == 1 for run in network.runs) and runs[0].unprofiled_ns is None,
            median_size=_median_size(runs),
        )

    def layer_times(self, statistic: str) -> list[Estimate]:
        """Returns each run's time for every layer and for the time outside layers. NaN means absent."""
        times = []
        for run in self.runs:
            spread_out = np.full((2, len(self.network.layers) + 1), np.nan)
            if run.layer_times:
                spread_out[:, [*run.positions, -1]] = run.layer_times[statistic]
            times.append(spread_out)
        # A layer that no run of this group has took no time in it.
        is_unknown = np.isnan(times).all(axis=(0, 1))
        return [Estimate(*np.where(is_unknown, 0, each)) for each in times]


def _median_size(runs: Sequence[GroupRun]) -> int | None:
    """A cache that grows while decoding is not an input that the user chose."""
    chosen = [run for run in runs if run.group and run.group.kind != GroupKind.DECODE]
    sizes = [run.sizes for run in chosen if run.sizes is not None]
    return round(float(median(np.concatenate(sizes)))) if sizes else None


def _without_disturbed(runs: list[GroupRun]) -> list[GroupRun]:
    """If most runs were quiet, leaves out the others. One that is slower than its waits explain stays."""
    quiet = [run for run in runs if run.cpu_wait_share < DISTURBED_SHARE]
    if 2 * len(quiet) <= len(runs):
        return runs
    explained_ns = SLOWDOWN_BY_LOAD * max(run.mean.value[0] for run in quiet)
    return [
        run
        for run in runs
        if run.cpu_wait_share < DISTURBED_SHARE or run.mean.value[0] * (1 - run.cpu_wait_share) > explained_ns
    ]


def gather(runs: Iterable[Run]) -> list[RepeatedNetwork]:
    networks: list[RepeatedNetwork] = []
    for run in filter(lambda run: run.networks, runs):
        # Runs with other settings, as in a sweep, are not repeats of each other.
        known = [each for each in networks if each.first.settings == run.networks[0].settings]
        identities = [Identity(each.layers, each.name, each.settings) for each in run.networks]
        found = match([each.identity for each in known], identities)
        for old, (index, alignment) in found.items():
            known[old].add(run.networks[index], alignment.pairs)
        paired = {index for index, _ in found.values()}
        for index, network in enumerate(run.networks):
            if index not in paired:
                networks.append(RepeatedNetwork(network.name or f"network {index}", network))
                networks[-1].add(network)
    return networks
