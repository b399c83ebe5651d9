"""The work for one file: its rows of every table, as bytes for the way back and for the journal."""

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import polars as pl

from layerscope import __version__
from layerscope.analysis.data_types import data_types
from layerscope.analysis.summary import summarise
from layerscope.errors import LayerscopeError
from layerscope.fleet.dataset import JOINED, RUN, SCHEMAS, Status
from layerscope.fleet.sources import Source
from layerscope.reporters.export.tables import storable
from layerscope.trace.folders import format_of
from layerscope.trace.load import load_separately
from layerscope.trace.model import ProblemKind, Process, Trace
from layerscope.trace.model_files import is_model
from layerscope.trace.source import ReadOptions, source_name

Rows = dict[str, list[dict[str, Any]]]
# The last two are not stored, but tell one structure from another.
_LAYER_COLUMNS = "layer name operator backend role timing macs model_index output_shapes data_type".split()
# Even a fault of ours stops no other file.
_ANY_ERROR = Exception, pl.exceptions.PanicException


class _FilesOnly(msgspec.Struct):
    files: list[dict[str, Any]]


class BatchOptions(NamedTuple):
    """The options that change a file's rows."""

    warmup: int | None
    cycles_per_second: float | None

    @property
    def made_with(self) -> str:
        warmup = "" if self.warmup is None else f" --warmup {self.warmup}"
        cycles = "" if self.cycles_per_second is None else f" --cycles {self.cycles_per_second:.0f}Hz"
        return f"layerscope {__version__}{warmup}{cycles}"


def summary_rows(group: Sequence[Source], options: BatchOptions) -> list[bytes]:
    """Reads files that may be of one run. Each run's rows stand under the file that the others joined."""
    try:
        return _summaries(group, options)
    except _ANY_ERROR as error:
        if len(group) == 1:
            return [failure_rows(group[0], options, *_cause(group[0], error))]
    # One bad file must not take the others with it.
    alone = {source: summary_rows([source], options)[0] for source in group}
    good = [source for source in group if decode_file_row(alone[source])["status"] == Status.OK]
    if 1 < len(good) < len(group):
        alone.update(zip(good, summary_rows(good, options), strict=True))
    return list(alone.values())


def _summaries(group: Sequence[Source], options: BatchOptions) -> list[bytes]:
    for source in group:
        # Opening a named pipe would wait for ever.
        if stat.S_ISFIFO(mode := os.stat(source.path).st_mode) or stat.S_ISCHR(mode):
            raise OSError("not a regular file")
    paths = [source.path for source in group]
    traces = load_separately(paths, ReadOptions(options.cycles_per_second), models_must_fit=False)
    runs = {trace.metadata.source: trace for trace in traces if not is_model(trace) or len(group) == 1}
    summaries = []
    for source in group:
        if run := runs.get(source_name(source.path)):
            # A farm holds many models, and most are not of this run.
            problems = tuple(each for each in run.problems if each.kind != ProblemKind.OTHER_MODEL)
            rows = _rows(replace(run, problems=problems), options.warmup)
            rows["files"] = [{"status": Status.OK, "used_as": RUN, **_metadata(run.metadata)}]
        else:
            rows = {"files": [{"status": Status.OK, "used_as": JOINED, "format": format_of(source.path)}]}
        summaries.append(_encode(source, options, rows))
    return summaries


def _cause(source: Source, error: BaseException) -> tuple[Status, str]:
    if isinstance(error, OSError):
        return Status.FAILED, error.strerror or str(error)
    if not isinstance(error, LayerscopeError):
        return Status.FAILED, repr(error)
    # A file that could not be opened is reported as bad input, but the next try may succeed.
    status = Status.FAILED if isinstance(error.__context__, OSError) else Status.UNREADABLE
    return status, str(error).removeprefix(source_name(source.path)).lstrip(": ")


def failure_rows(source: Source, options: BatchOptions, status: Status, error: str) -> bytes:
    return _encode(source, options, {"files": [{"status": status, "error": storable(error)}]})


def _encode(source: Source, options: BatchOptions, rows: Rows) -> bytes:
    rows["files"][0] |= source._asdict() | {"path": storable(source.path), "made_with": options.made_with}
    return msgspec.msgpack.encode(rows)


def decode_file_row(summary: bytes) -> dict[str, Any]:
    return msgspec.msgpack.decode(summary, type=_FilesOnly).files[0]


def decode_rows(summaries: Iterable[bytes]) -> dict[str, pl.DataFrame]:
    tables: Rows = {name: [] for name in SCHEMAS}
    for rows in map(msgspec.msgpack.decode, summaries):
        path = rows["files"][0]["path"]
        for name, some in rows.items():
            tables[name] += (row | {"path": path} for row in some)
    return {name: pl.from_dicts(rows, SCHEMAS[name]) for name, rows in tables.items()}


def _metadata(process: Process) -> dict[str, str | None]:
    return {
        "format": process.format,
        "process_name": process.name or None,
        "software_version": process.software_version or None,
        "hardware_version": process.hardware_version or None,
    }


def _structure(name: str | None, layers: list[dict[str, Any]]) -> str:
    described = [
        name,
        *([layer[key] for key in ("name", "operator", "role", "output_shapes")] for layer in layers),
    ]
    if types := data_types(layers):
        described.append(types)
    return hashlib.sha256(msgspec.msgpack.encode(described)).hexdigest()[:16]


def _rows(trace: Trace, warmup: int | None) -> Rows:
    summary = summarise(trace, warmup)
    described = trace.layers.select(pl.col("guid").cast(pl.String), *_LAYER_COLUMNS).to_dicts()
    rows: Rows = {
        "networks": [],
        "layers": [],
        "findings": [{"kind": finding.kind, "message": finding.message} for finding in summary.findings],
        "problems": [problem._asdict() for problem in trace.problems],
    }
    for network in summary.networks:
        layers = [
            described[layer.layer] | layer.stats._asdict() | {"self_ns": layer.self_ns, "share": layer.share}
            for layer in network.layers
        ]
        structure = _structure(trace.networks["name"][network.network], layers)
        shared = {"network": network.network, "structure": structure}
        shared |= _metadata(trace.processes[network.process])
        whole = len(network.samples.inferences) or network.stats.count
        shapes = sorted(each.group.name for each in network.groups if each.group.name != "all")
        facts = {
            "name": network.name,
            "layer_data_types": data_types(layers),
            "input_groups": ", ".join(shapes) or None,
            "unprofiled_median_ns": network.unprofiled.median_ns,
            "failed_inferences": network.failed,
            "inferences": whole,
            "warmup": network.samples.warmup,
            "damaged": max(network.inferences - whole, 0),
        }
        rows["networks"].append(shared | facts | network.stats._asdict())
        rows["layers"] += (layer | shared for layer in layers)
    return rows
