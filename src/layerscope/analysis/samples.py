"""What each layer cost in each whole inference: the arrays that every statistic starts from."""

from collections import Counter
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.groups import InferenceGroup, group_inferences, rows_by_network, whole_inferences
from layerscope.analysis.statistics import Ints
from layerscope.errors import InputError
from layerscope.trace.jit import kernel
from layerscope.trace.model import LONGEST_NS, ProblemKind, Role, Timing, Trace

_ABSENT = -1
_NULL_ID = (1 << 32) - 1
_LARGEST_SUM = 1 << 62
# A program that names a span anew in each inference would need layers x inferences cells.
_CELLS_PER_SPAN, _SPARE_CELLS = 8, 1 << 22


class Basis(StrEnum):
    """What the times of a network's layers are taken from."""

    INFERENCES = "inferences"  # each whole inference after the warm-up
    EXECUTIONS = "executions"  # every execution, since the input does not tie them to whole inferences
    AVERAGES = "averages"  # totals, which are all that the input holds


class NetworkSamples(NamedTuple):
    """One network's whole inferences in order of their start, of which the first `warmup` are warm-up."""

    network: int
    basis: Basis
    has_all_layers: bool
    started: int  # all its inferences, whole or not
    failed: int
    unprofiled: pl.DataFrame | None  # its rows of `Trace.unprofiled`
    warmup: int
    inferences: Ints
    start_ns: Ints
    duration_ns: Ints
    outside_ns: Ints  # that no layer accounts for
    unattributed_ns: Ints  # inside spans whose layer is not known
    layers: Ints  # all of the network's, unless most of them hardly ever run
    is_counted: NDArray[np.bool_]  # of each layer. A wait for kernels that were timed is their time again
    cost_ns: Ints  # [layer, inference], 0 where the layer did not run
    executions: Ints  # of each layer, after the warm-up
    presence: Ints  # the inferences after the warm-up in which each layer ran
    groups: list[InferenceGroup]
    calls: NDArray[np.int32] | None  # [layer, inference]: the executions, if there are several groups
    only_group: str | None = None  # the name of its group, if other groups are left out

    @property
    def steady_ns(self) -> Ints:
        """The durations of the inferences after the warm-up."""
        return self.duration_ns[self.warmup :]

    @property
    def unprofiled_ns(self) -> Ints | None:
        return None if self.unprofiled is None else self.unprofiled["duration_ns"].to_numpy()

    def of_group(self, group: InferenceGroup) -> "NetworkSamples":
        """Returns the samples of one of `groups`. It has warm-up only if it holds the network's."""
        if self.calls is None or len(self.groups) == 1:
            return self
        columns = np.searchsorted(self.inferences, group.inferences)
        warmup = int(np.count_nonzero(columns < self.warmup))
        steady_calls = self.calls[:, columns[warmup:]]
        return self._replace(
            warmup=warmup,
            inferences=group.inferences,
            start_ns=self.start_ns[columns],
            duration_ns=self.duration_ns[columns],
            outside_ns=self.outside_ns[columns],
            unattributed_ns=self.unattributed_ns[columns],
            cost_ns=self.cost_ns[:, columns],
            executions=steady_calls.sum(axis=1, dtype=np.int64),
            presence=np.count_nonzero(steady_calls, axis=1),
            groups=[group],
            calls=None,
            only_group=group.name,
        )


# Columns of the kernel's facts about each inference, and about each layer. It fills in the last two.
_NETWORK, _COLUMN, _IS_STEADY, _COVERED, _UNATTRIBUTED = range(5)
_NETWORK, _FIRST_CELL, _IS_OUTERMOST, _EXECUTIONS, _PRESENCE = range(5)


@kernel
def _fill_cells(
    inferences: Any,
    layers: Any,
    durations: Any,
    costs: Any,
    of_inference: Any,
    of_layer: Any,
    cells: Any,
    calls: Any,
) -> None:
    """Adds each span to its cell. The facts' last rows stand for an unknown inference and layer."""
    no_inference, no_layer = of_inference.shape[0] - 1, of_layer.shape[0] - 1
    counts_calls = len(calls) > 0
    for span in range(len(inferences)):
        inference, layer = min(inferences[span], no_inference), min(layers[span], no_layer)
        column, is_steady = of_inference[inference, _COLUMN], of_inference[inference, _IS_STEADY]
        if column == _ABSENT:
            continue
        if of_layer[layer, _IS_OUTERMOST]:
            of_inference[inference, _COVERED] += durations[span]
        if layer == no_layer:
            of_inference[inference, _UNATTRIBUTED] += durations[span]
        first_cell = of_layer[layer, _FIRST_CELL]
        if first_cell == _ABSENT or of_layer[layer, _NETWORK] != of_inference[inference, _NETWORK]:
            continue
        cell = first_cell + column
        if is_steady:
            of_layer[layer, _EXECUTIONS] += 1
        if counts_calls:
            calls[cell] += 1
        if cells[cell] == _ABSENT:
            cells[cell] = costs[span]
            if is_steady:
                of_layer[layer, _PRESENCE] += 1
        else:
            cells[cell] += costs[span]


def network_samples(trace: Trace, warmup: int | None = None) -> list[NetworkSamples]:
    """The default warm-up is a network's first inference, if a later one has the same label and shapes."""
    if warmup is not None and warmup < 0:
        raise InputError(f"the warm-up must be 0 or more inferences, not {warmup}")
    _refuse_overflow(trace)
    count = trace.networks.height
    groups = group_inferences(trace)
    starts, durations = (_read_only(trace.inferences[name], 0) for name in ("start_ns", "duration_ns"))
    layer_networks = _read_only(trace.layers["network"], count)
    members = list(zip(whole_inferences(trace), rows_by_network(layer_networks, count), strict=True))
    cell_count = sum(len(rows) * len(layers) for rows, layers in members)
    if cell_count > _CELLS_PER_SPAN * trace.spans.height + _SPARE_CELLS:
        spans = np.bincount(trace.spans["layer"].drop_nulls().to_numpy(), minlength=trace.layers.height)
        members = [(rows, layers[_CELLS_PER_SPAN * spans[layers] >= len(rows)]) for rows, layers in members]

    of_inference = np.zeros((trace.inferences.height + 1, 5), np.int64)
    of_layer = np.zeros((trace.layers.height + 1, 5), np.int64)
    of_inference[:, _COLUMN] = of_layer[:, _FIRST_CELL] = _ABSENT
    of_layer[:-1, _NETWORK] = layer_networks
    of_layer[:, _IS_OUTERMOST] = [*(parent is None for parent in trace.layers["parent"].to_list()), True]
    first_cells, warmups = [0], []
    for network, (rows, layers) in enumerate(members):
        warmups.append(_default_warmup(groups[network]) if warmup is None else min(warmup, len(rows)))
        of_inference[rows, _NETWORK] = network
        of_inference[rows, _COLUMN] = np.arange(len(rows))
        of_inference[rows[warmups[-1] :], _IS_STEADY] = 1
        of_layer[layers, _FIRST_CELL] = first_cells[-1] + len(rows) * np.arange(len(layers))
        first_cells.append(first_cells[-1] + len(rows) * len(layers))

    cells = np.full(first_cells[-1], _ABSENT, np.int64)
    counts_calls = any(len(each) > 1 for each in groups)
    calls = np.zeros(len(cells) if counts_calls else 0, np.int32)
    fill = _fill_cells.sized(trace.spans.height)
    for part in trace.spans.iter_slices(1 << 20):
        inference, layer = _read_only(part["inference"], _NULL_ID), _read_only(part["layer"], _NULL_ID)
        duration, cost = _read_only(part["duration_ns"], 0), _read_only(part["cost_ns"], 0)
        fill(inference, layer, duration, cost, of_inference, of_layer, cells, calls)
    np.maximum(cells, 0, out=cells)

    has_kernels = layers_with(trace, "timing", Timing.KERNELS)
    is_wait = layers_with(trace, "role", Role.WAIT)
    bases, lacks_layers = _bases(trace, groups), _lacks_layers(trace)
    started = np.bincount(trace.inferences["network"].to_numpy(), minlength=count).tolist()
    failed = Counter(trace.inferences["network"].filter(trace.inferences["failed"]))
    unprofiled = trace.unprofiled.partition_by("network", as_dict=True)
    found = []
    for network, (rows, layers) in enumerate(members):
        own_cells, shape = slice(first_cells[network], first_cells[network + 1]), (len(layers), len(rows))
        cost_ns, is_counted = cells[own_cells].reshape(shape), np.ones(len(layers), np.bool_)
        inside_ns, unattributed_ns = of_inference[rows, _COVERED], of_inference[rows, _UNATTRIBUTED]
        if has_kernels[layers].any():
            # The spans of such layers only hand the work to a device. What counts is their kernels' time.
            is_counted = ~is_wait[layers]
            inside_ns = cost_ns[is_counted].sum(axis=0) + unattributed_ns
        samples = NetworkSamples(
            network=network,
            basis=bases[network],
            has_all_layers=not lacks_layers[network],
            started=started[network],
            failed=failed[network],
            unprofiled=unprofiled.get((network,)),
            warmup=warmups[network],
            inferences=rows,
            start_ns=starts[rows],
            duration_ns=durations[rows],
            outside_ns=np.maximum(durations[rows] - inside_ns, 0),
            unattributed_ns=unattributed_ns,
            layers=layers,
            is_counted=is_counted,
            cost_ns=cost_ns,
            executions=of_layer[layers, _EXECUTIONS],
            presence=of_layer[layers, _PRESENCE],
            groups=groups[network],
            calls=calls[own_cells].reshape(shape) if counts_calls else None,
        )
        found.append(samples)
    return found


def layers_with(trace: Trace, column: str, value: StrEnum) -> NDArray[np.bool_]:
    """Returns, for each row of `Trace.layers`, whether it has that value."""
    return (trace.layers[column] == value.value).to_numpy().astype(np.bool_)


def _lacks_layers(trace: Trace) -> list[bool]:
    """A description of a network that is cut short can leave whole inferences that lack layers."""
    cut_short = {each.network for each in trace.problems if each.kind == ProblemKind.TRUNCATED}
    incomplete = [each for each in trace.problems if each.kind == ProblemKind.INCOMPLETE_STRUCTURE]
    cut_short.update(each.network for each in incomplete)
    processes = {each.process for each in incomplete if each.network is None}
    networks = trace.networks["network", "process"].rows()
    return [network in cut_short or process in processes for network, process in networks]


def _bases(trace: Trace, groups: list[list[InferenceGroup]]) -> list[Basis]:
    asynchronous = {each.process for each in trace.problems if each.kind == ProblemKind.ASYNCHRONOUS}
    unattributed = {each.network for each in trace.problems if each.kind == ProblemKind.UNATTRIBUTED}
    averaged = set(trace.network_totals["network"])
    bases = []
    for network, process in enumerate(trace.networks["process"]):
        if network in averaged:
            bases.append(Basis.AVERAGES)
        elif network in unattributed or (process in asynchronous and not groups[network]):
            bases.append(Basis.EXECUTIONS)
        else:
            bases.append(Basis.INFERENCES)
    return bases


def _default_warmup(groups: list[InferenceGroup]) -> int:
    return 1 if groups and len(groups[0].like_the_first()) else 0


def _refuse_overflow(trace: Trace) -> None:
    for column in (trace.inferences["duration_ns"], trace.spans["cost_ns"], trace.spans["duration_ns"]):
        if len(column) * LONGEST_NS >= _LARGEST_SUM and (column.mean() or 0) * len(column) >= _LARGEST_SUM:  # type: ignore[operator]
            raise InputError(f"{trace.metadata.source}: its times add up to more than 146 years")


def _read_only(column: pl.Series, for_null: int) -> NDArray[Any]:
    """Numba would compile the kernel once more for an array that can be written."""
    array = (column.fill_null(for_null) if column.has_nulls() else column).to_numpy()
    array.flags.writeable = False
    return array
