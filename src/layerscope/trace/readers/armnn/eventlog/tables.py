"""Turns one network's columns into the rows of a Trace's tables."""

from collections import defaultdict
from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.model import LONGEST_NS, Role, Timing, table, table_of_rows
from layerscope.trace.readers.armnn.eventlog.details import detail_columns
from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, UnreadableError, Values, nanoseconds
from layerscope.trace.readers.armnn.eventlog.keys import Node
from layerscope.trace.readers.armnn.eventlog.network import Workloads
from layerscope.trace.readers.armnn.runtime import GPU_BACKENDS
from layerscope.trace.self_time import NO_PARENT, self_times

Times = NDArray[np.float64]


class Tables:
    """Collects the networks of a log. A log can hold thousands, so each table is built once, at the end."""

    def __init__(self) -> None:
        self.networks = 0
        self._inferences = 0
        self._spans = 0
        self._layers: dict[str, list[Any]] = defaultdict(list)
        self._details: list[dict[str, Any]] = []
        self._kernel_keys: list[str] = []
        self._arrays: dict[str, dict[str, list[NDArray[Any]]]] = defaultdict(lambda: defaultdict(list))

    def add(self, inference: TimedEvent, workloads: Workloads, details: dict[int, Node]) -> int:
        """Adds a network, and returns how many of its inferences are not whole."""
        count = len(inference.wall)
        duration = nanoseconds(inference.wall)
        events = workloads.events
        wall = _matrix([event.wall for event in events], count)
        kernels = _matrix([times for event in events for times in event.kernel_times], count)
        kernels[kernels >= LONGEST_NS] = nan
        began = nanoseconds(inference.start)
        start = _matrix([event.start for event in events], count) if len(began) else wall
        # A layer that seems to outlast its inference by far has a time of day in place of its duration.
        ran = (wall >= 0) & (wall < np.fmin(LONGEST_NS, np.abs(duration) * 2 + 1e9))
        timed = (duration >= 0) & (duration < LONGEST_NS)
        whole = timed & ran.all(axis=0)
        if len(began) != count or np.isnan(began).any() or (np.isnan(start) & ran).any():
            wall[~ran] = 0
            began, start = _made_up_starts(np.where(timed, duration, 0), wall, workloads.parent)
        kernel_layer = np.repeat(np.arange(len(events)), [len(event.kernel_keys) for event in events])
        cost = _without_waits(workloads.parent, ran, start, wall) if workloads.parent else wall
        timing, cost = _with_gpu_times(workloads, cost, kernel_layer, kernels)

        first_layer = len(self._layers["name"])
        inferences = np.arange(self._inferences, self._inferences + count, dtype=np.uint32)
        layer = np.repeat(np.arange(first_layer, first_layer + len(events), dtype=np.uint32), ran.sum(axis=1))
        duration_ns = _span_times(wall, ran)
        self._extend(
            "spans",
            inference=np.broadcast_to(inferences, ran.shape)[ran],
            layer=layer,
            thread=np.full(len(layer), self.networks, np.uint32),
            start_ns=_span_times(start, ran),
            duration_ns=duration_ns,
            cost_ns=duration_ns if cost is wall else _span_times(cost, ran),
        )
        if len(kernels):
            # A kernel's 0 means that it did not run, or that GPU timing was off.
            seen = (kernels > 0) & ran[kernel_layer]
            name = np.nonzero(seen)[0] + len(self._kernel_keys)
            spans = _span_rows(ran)[kernel_layer][seen] + self._spans
            self._extend("kernels", span=spans, name=name, duration_ns=kernels[seen])
            self._kernel_keys += [name for event in events for name in event.kernel_keys]
        network = np.full(count, self.networks)
        self._extend(
            "inferences",
            network=network,
            thread=network,
            start_ns=began,
            duration_ns=np.where(timed, duration, np.nan),
            whole=whole,
        )
        self._add_layers(workloads, timing, details)
        self._spans += len(layer)
        self._inferences += count
        self.networks += 1
        return count - int(whole.sum())

    def build(self) -> dict[str, pl.DataFrame]:
        process = {"process": [0] * self.networks}
        tables = {"networks": table("networks", process), "threads": table("threads", process)}
        for name, parts in self._arrays.items():
            series = {
                column: pl.Series(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), nan_to_null=True)
                for column, arrays in parts.items()
            }
            if name == "kernels":
                series["name"] = _kernel_names(self._kernel_keys).gather(series["name"])
            tables[name] = table(name, pl.DataFrame(series))
        layers = table("layers", self._layers)
        if self._details:
            details = table_of_rows("layers", self._details).select(list(self._details[0]))
            layers = layers.update(details, on="layer")
        return tables | {"layers": layers}

    def _extend(self, table_name: str, **columns: NDArray[Any]) -> None:
        for column, values in columns.items():
            self._arrays[table_name][column].append(values)

    def _add_layers(self, workloads: Workloads, timing: Sequence[str], details: dict[int, Node]) -> None:
        first, count = len(self._layers["name"]), len(timing)
        for column in ("name", "operator", "backend", "role", "workload_guid"):
            self._layers[column] += getattr(workloads, column)
        self._layers["network"] += [self.networks] * count
        self._layers["timing"] += timing
        self._layers["parent"] += [None] * count
        for layer, parent in workloads.parent.items():
            self._layers["parent"][first + layer] = first + parent
        for layer, guid in enumerate(workloads.workload_guid if details else ()):
            if guid in details:
                sizes = detail_columns(details[guid], workloads.operator[layer])
                self._details.append({"layer": first + layer, **sizes})


def _kernel_names(keys: list[str]) -> pl.Series:
    """`NeonKernelTimer/0: NEIm2ColKernel_#8` is the key of `NEIm2ColKernel`."""
    return pl.Series(keys, dtype=pl.String).str.replace(r"^[^:]*: ?", "").str.replace(r"_#\d+$", "")


def _matrix(rows: list[Values], inferences: int) -> Times:
    """Returns nanoseconds with a column for each inference. NaN stands for times that are missing."""
    lengths = set(map(len, rows)) or {inferences}
    if lengths != {inferences}:
        if len(rows) * inferences > 100 * (len(rows) + sum(map(len, rows))) + 10**6:
            raise UnreadableError(f"has {inferences:,} inferences, but its layers have times for very few")
        rows = [row if len(row) <= inferences else [] for row in rows]
        rows = [row + [nan] * (inferences - len(row)) for row in rows]
    return nanoseconds(*rows).reshape(-1, inferences)


def _span_times(times: Times, ran: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Returns the times of the executions that took place, in the order of the spans."""
    return (times.ravel() if ran.all() else times[ran]).astype(np.int64)


def _span_rows(ran: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Returns the row of each execution among its network's spans."""
    return np.cumsum(ran).reshape(ran.shape) - 1


def _made_up_starts(duration: Times, wall: Times, parent: dict[int, int]) -> tuple[Times, Times]:
    """Gives start times to a log that has none: each inference and each layer follows the one before."""
    if duration.sum() + wall.sum() >= 2.0**62:
        raise UnreadableError("has times that add up to more than 146 years")
    began = np.cumsum(duration) - duration
    start = np.vstack([began, wall[:-1]])
    np.cumsum(start, axis=0, out=start)
    start[list(parent)] = start[list(parent.values())]
    return began, start


def _without_waits(parent: dict[int, int], ran: NDArray[np.bool_], start: Times, wall: Times) -> Times:
    """Takes the time of each wait out of the copy around it."""
    waits, copies = list(parent), list(parent.values())
    parents = np.full(ran.shape, NO_PARENT)
    parents[waits] = np.where(ran[copies], _span_rows(ran)[copies], NO_PARENT)
    cost = wall.copy()
    cost[ran] = self_times(_span_times(start, ran), _span_times(wall, ran), parents[ran])
    return cost


def _with_gpu_times(
    workloads: Workloads, cost: Times, kernel_layer: NDArray[np.intp], kernels: Times
) -> tuple[list[str], Times]:
    """Returns each layer's timing, and the costs in which a GPU layer has the time of its kernels."""
    timing: list[str] = [Timing.WALL.value] * len(cost)
    if not workloads.uses_gpu:
        return timing, cost
    total = np.zeros_like(cost)
    np.add.at(total, kernel_layer, np.fmax(kernels, 0))
    on_gpu = np.array([backend in GPU_BACKENDS for backend in workloads.backend])
    measured = on_gpu & total.any(axis=1)
    # Where timing is on, a workload that launched no kernel did its work on the CPU.
    kind, layers = (Timing.KERNELS, measured) if measured.any() else (Timing.QUEUE, on_gpu)
    for layer in np.flatnonzero(layers).tolist():
        if kind is Timing.KERNELS or workloads.role[layer] != Role.CONSTANT:
            timing[layer] = kind
    return timing, np.where(measured[:, None], total, cost)
