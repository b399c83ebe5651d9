"""Finds the same network in several runs, and on both sides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from layerscope.analysis.diff.alignment import Alignment, Outline, align
from layerscope.analysis.diff.model import NetworkSide
from layerscope.analysis.diff.runs import Measured, Placement
from layerscope.analysis.diff.statistics import Level

# Different MLPerf Tiny models reach 0.6 through their convolutions alone.
_SAME_NETWORK = 0.66


@dataclass
class Repeated:
    """One network in all the runs of a side. `rows[run]` says where that run's layers stand in `layers`."""

    name: str
    network: int
    layers: list[Outline] = field(default_factory=list)
    sources: list[list[Placement]] = field(default_factory=list)  # of each layer, in each run that has it
    runs: list[Measured] = field(default_factory=list)
    rows: list[list[int]] = field(default_factory=list)

    @property
    def evidence(self) -> NetworkSide:
        inferences = sum(run.inferences for run in self.runs)
        return NetworkSide(
            self.network, len(self.runs), inferences, any(run.has_all_layers for run in self.runs)
        )

    def add(self, run: Measured, alignment: Alignment) -> None:
        if not run.inferences and self.layers:
            return
        if run.inferences and not self.runs and self.layers:
            # What was known came from a run with no times.
            self.layers, self.sources, alignment = [], [], align([], run.layers)
        rows = [0] * len(run.layers)
        for known, index in alignment.pairs:
            if index is None:
                continue
            if known is None:
                known = len(self.layers)
                self.layers.append(run.layers[index])
                self.sources.append([])
            self.sources[known].append(run.sources[index])
            rows[index] = known
        if run.inferences:
            self.runs.append(run)
            self.rows.append(rows)

    def totals(self, additive: bool) -> tuple[list[Level], list[Level]]:
        """An undisturbed inference and the median one, in each run."""
        quiet = [(additive and run.sum_of_layers) or run.quiet for run in self.runs]
        return quiet, [run.median for run in self.runs]

    def levels(self, layers: Sequence[int]) -> list[Level]:
        """The times of these layers in each run, with NaN where a run lacks one."""
        levels = []
        for run, rows in zip(self.runs, self.rows, strict=True):
            spread_out = np.full((2, len(self.layers)), np.nan)
            spread_out[:, rows] = run.layer_times
            levels.append(Level(*spread_out[:, list(layers)]))
        return levels


def gather(runs: Iterable[Sequence[Measured]]) -> list[Repeated]:
    networks: list[Repeated] = []
    for run in runs:
        found = match([network.layers for network in networks], [measured.layers for measured in run])
        for known, (index, alignment) in found.items():
            networks[known].add(run[index], alignment)
        for index in sorted(set(range(len(run))) - {index for index, _ in found.values()}):
            networks.append(Repeated(run[index].name, run[index].network))
            networks[-1].add(run[index], align([], run[index].layers))
    return networks


def match(
    before: Sequence[Sequence[Outline]],
    after: Sequence[Sequence[Outline]],
    however_unlike: bool = False,
) -> dict[int, tuple[int, Alignment]]:
    """Pairs the most alike networks first, and equally alike ones in the order of their loading."""
    found: dict[int, tuple[int, Alignment]] = {}
    free = list(range(len(after)))
    candidates = []
    for old, layers in enumerate(before):
        for new in free:
            alignment = align(layers, after[new])
            if alignment.identical:
                found[old] = new, alignment
                free.remove(new)
                break
            if however_unlike or alignment.likeness >= _SAME_NETWORK:
                candidates.append((old, new, alignment))
    for old, new, alignment in sorted(candidates, key=lambda candidate: -candidate[2].likeness):
        if old not in found and new in free:
            found[old] = new, alignment
            free.remove(new)
    return found
