"""The Trace: what every input becomes, and what every analysis and output starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from layerscope.display import ShownInNotebooks

ID = pl.UInt32
# Three days. A longer duration is a damaged time, and a few of them would overflow a sum.
LONGEST_NS = 1 << 48


class Role(StrEnum):
    COMPUTE = "compute"
    CONSTANT = "constant"
    INPUT = "input"
    OUTPUT = "output"
    COPY = "copy"  # between backends
    WAIT = "wait"  # for a GPU to finish: its time is already in the kernels


class Timing(StrEnum):
    """What a layer's `cost_ns` measures."""

    WALL = "wall"
    KERNELS = "kernels"
    QUEUE = "queue"  # only the time to hand the work to a GPU, which must not be ranked


# A column that bears a table's singular name holds row numbers of that table.
SCHEMAS: dict[str, dict[str, Any]] = {
    "networks": {"network": ID, "process": ID, "guid": pl.UInt64, "name": pl.String, "model": pl.String},
    "layers": {
        "layer": ID,
        "network": ID,  # null for the name of plain spans, which belong to no network
        "guid": pl.UInt64,
        "name": pl.String,
        "operator": pl.String,
        "backend": pl.String,
        "role": pl.String,
        "timing": pl.String,
        "parent": ID,  # the layer that encloses this one
        "workload_guid": pl.UInt64,  # joins a capture to an event log of the same run
        "input_shapes": pl.List(pl.List(pl.Int64)),
        "output_shapes": pl.List(pl.List(pl.Int64)),
        "data_type": pl.String,
        "macs": pl.Int64,
        "weight_bytes": pl.Int64,
        "activation_bytes": pl.Int64,  # of the inputs that are no constants, and of the outputs
        "model_index": ID,  # the operator's index in the model file
        "output_names": pl.List(pl.String),  # of the tensors that an operator of an ONNX model writes
        "is_unused": pl.Boolean,  # no output of its .tflite model depends on this operator
    },
    "connections": {"network": ID, "producer": ID, "consumer": ID},
    "threads": {"thread": ID, "process": ID, "tid": pl.UInt64},
    # Within a network, in order of their start.
    "inferences": {
        "inference": ID,
        "network": ID,
        "guid": pl.UInt64,
        "thread": ID,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,  # null where it is not known
        "whole": pl.Boolean,
        "failed": pl.Boolean,  # such an inference is never whole
        "label": pl.String,
        "input_shapes": pl.List(pl.List(pl.Int64)),
        "input_types": pl.List(pl.String),
    },
    # One finished execution each, in no promised order. `inference` and `layer` are null where unknown.
    "spans": {
        "inference": ID,
        "layer": ID,
        "thread": ID,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,
        "cost_ns": pl.Int64,  # charged to the layer: the duration less nested spans, or its GPU kernels' time
    },
    # Of an input that has only averages, and so no inferences or spans. Its warm-up is already left out.
    "network_totals": {
        "network": ID,
        "inferences": pl.Int64,
        "total_ns": pl.Int64,
        "is_sum_of_layers": pl.Boolean,  # the input has no latency, so the times are those of all its layers
        "min_ns": pl.Int64,
        "max_ns": pl.Int64,
        "stdev_ns": pl.Int64,
        "input_shapes": pl.List(pl.List(pl.Int64)),
    },
    "layer_totals": {"layer": ID, "executions": pl.Int64, "duration_ns": pl.Int64, "cost_ns": pl.Int64},
    # Inferences that were timed with the profiler off, after their warm-up. Each `round` is a new process.
    "unprofiled": {"network": ID, "round": ID, "start_ns": pl.Int64, "duration_ns": pl.Int64},
    "kernels": {"span": ID, "name": pl.String, "duration_ns": pl.Int64},
    "instants": {"thread": ID, "time_ns": pl.Int64, "name": pl.String},
    # Work outside inferences, such as optimising and loading.
    "phases": {"process": ID, "name": pl.String, "depth": ID, "start_ns": pl.Int64, "duration_ns": pl.Int64},
    "counter_tracks": {
        "track": ID,
        "process": ID,
        "uid": pl.UInt16,  # null for a counter from outside the pipe
        "name": pl.String,
        "units": pl.String,
        "delta": pl.Boolean,
        "is_total": pl.Boolean,  # its `raw` samples are running totals
    },
    # One sample each, with its track's columns repeated. `value` is a change wherever `delta` is true.
    "counters": {
        "process": ID,
        "uid": pl.UInt16,
        "name": pl.Categorical,
        "units": pl.Categorical,
        "delta": pl.Boolean,
        "time_ns": pl.Int64,
        "raw": pl.UInt32,
        "value": pl.Float64,
        "job": pl.UInt64,  # the object id of a per-job sample
        "track": ID,
    },
    # Samples that were added up, and are not in `counters`.
    "counter_totals": {
        "track": ID,
        "samples": pl.Int64,
        "total": pl.Float64,
        "min": pl.Float64,
        "max": pl.Float64,
        "raw_total": pl.Int64,
    },
}
# The column that numbers a table's own rows.
_ROW_NUMBERS = {name: name[:-1] for name in SCHEMAS} | {"counter_tracks": "track"}
_DEFAULTS = {"role": Role.COMPUTE.value, "timing": Timing.WALL.value}


def table(name: str, columns: pl.DataFrame | Mapping[str, Any] | None = None, /, **same: Any) -> pl.DataFrame:
    """Builds a table in its schema. `same` has the columns that have one value in every row.

    A missing id column counts the rows. Layers compute and have wall times by default, and the rest is null.
    """
    same = _DEFAULTS | same
    if columns is None:
        return _empty_table(name).clone()
    if isinstance(columns, pl.DataFrame):
        return columns.select(_into_schema(name, tuple(columns.columns), **same))
    # A query takes several times as long as putting a small table together.
    given = {column: pl.Series(column, each, SCHEMAS[name][column]) for column, each in columns.items()}
    height = max(map(len, given.values()), default=0)
    constants = _one_row(name, **same)
    frame = pl.DataFrame([given.get(each.name, each.new_from_index(0, height)) for each in constants])
    if (numbers := _ROW_NUMBERS[name]) in frame and numbers not in given:
        frame.drop_in_place(numbers)
        return frame.with_row_index(numbers)
    return frame


# These are cached, since for a small file it takes longer to describe a table than to fill it.
@cache
def _empty_table(name: str) -> pl.DataFrame:
    return pl.DataFrame(schema=SCHEMAS[name])


@cache
def _one_row(name: str, /, **same: Any) -> list[pl.Series]:
    return [pl.Series(column, [same.get(column)], kind) for column, kind in SCHEMAS[name].items()]


@cache
def _into_schema(name: str, given: tuple[str, ...], /, **same: Any) -> list[pl.Expr]:
    # A constant column takes no memory.
    values = {column: pl.lit(same.get(column)) for column in SCHEMAS[name]}
    values[_ROW_NUMBERS[name]] = pl.int_range(pl.len())
    values |= {column: pl.col(column) for column in given}
    return [values[column].cast(kind).alias(column) for column, kind in SCHEMAS[name].items()]


def table_of_rows(name: str, rows: Sequence[Mapping[str, Any]], /, **same: Any) -> pl.DataFrame:
    """A row need not have every column, and may have others too."""
    if not rows:
        return table(name)
    given = set().union(*rows)
    schema = {column: kind for column, kind in SCHEMAS[name].items() if column in given}
    return table(name, pl.DataFrame(rows, schema), **same)


class ProblemKind(StrEnum):
    """docs/tables.md explains each."""

    ASSUMED = "assumed"
    ASYNCHRONOUS = "asynchronous"
    DAMAGED = "damaged"
    DROPPED = "dropped"
    EMPTY = "empty"
    INCOMPLETE_INFERENCES = "incomplete-inferences"
    INCOMPLETE_STRUCTURE = "incomplete-structure"
    JOIN = "join"
    LIMIT = "limit"
    LOSS = "loss"
    NO_TIMELINE = "no-timeline"
    NOT_CLOSED = "not-closed"
    NOT_RUN = "not-run"
    OTHER_MODEL = "other-model"
    REUSED_GUID = "reused-guid"
    SETTING = "setting"
    TRUNCATED = "truncated"
    UNATTRIBUTED = "unattributed"
    UNREADABLE = "unreadable"
    VERSION = "version"


class Problem(NamedTuple):
    """Something that a reader could not use, or that makes the numbers less than they seem."""

    kind: ProblemKind
    message: str
    offset: int | None = None
    process: int = 0
    network: int | None = None  # if it concerns only one


class Fallback(NamedTuple):
    """A logged warning that a backend refused a layer."""

    operator: str
    backend: str
    reason: str
    process: int = 0


class Process(NamedTuple):
    """One profiled runtime. `format` names its reader in the registry, and `runtime` its runtime."""

    source: str
    format: str
    pid: int | None = None
    name: str = ""
    software_version: str = ""
    hardware_version: str = ""
    info: str = ""
    skipped_packets: int = 0
    skipped_records: int = 0
    runtime: str = ""
    machine: str = ""  # where it ran, in the words of `this_machine()`
    threads: int | None = None  # that the runtime was allowed to use
    clock_resolution_ns: int | None = None  # of the layers' times, if it is coarse
    run: str = ""  # tells a Python program's workers from those of an earlier run


@dataclass(frozen=True, eq=False, repr=False)
class Trace(ShownInNotebooks):
    """The tables of one or more profiled processes. Times are integer nanoseconds on each process's clock."""

    processes: tuple[Process, ...]
    networks: pl.DataFrame = field(default_factory=lambda: table("networks"))
    layers: pl.DataFrame = field(default_factory=lambda: table("layers"))
    connections: pl.DataFrame = field(default_factory=lambda: table("connections"))
    threads: pl.DataFrame = field(default_factory=lambda: table("threads"))
    inferences: pl.DataFrame = field(default_factory=lambda: table("inferences"))
    spans: pl.DataFrame = field(default_factory=lambda: table("spans"))
    network_totals: pl.DataFrame = field(default_factory=lambda: table("network_totals"))
    layer_totals: pl.DataFrame = field(default_factory=lambda: table("layer_totals"))
    unprofiled: pl.DataFrame = field(default_factory=lambda: table("unprofiled"))
    kernels: pl.DataFrame = field(default_factory=lambda: table("kernels"))
    instants: pl.DataFrame = field(default_factory=lambda: table("instants"))
    phases: pl.DataFrame = field(default_factory=lambda: table("phases"))
    counter_tracks: pl.DataFrame = field(default_factory=lambda: table("counter_tracks"))
    counters: pl.DataFrame = field(default_factory=lambda: table("counters"))
    counter_totals: pl.DataFrame = field(default_factory=lambda: table("counter_totals"))
    fallbacks: tuple[Fallback, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def metadata(self) -> Process:
        """The first process, which is the only one in most files."""
        return self.processes[0]

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in SCHEMAS}

    def with_problems(self, *more: Problem) -> "Trace":
        return replace(self, problems=(*self.problems, *more))

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={frame.height}" for name, frame in self.tables.items() if frame.height)
        return f"<Trace processes={len(self.processes)}{sizes}, problems={len(self.problems)}>"
