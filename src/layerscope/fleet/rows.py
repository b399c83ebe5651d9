"""The work for one file: its rows of every table, as bytes for the way back and for the journal."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import polars as pl

from layerscope import __version__
from layerscope.analysis.summary import summarise
from layerscope.errors import LayerscopeError
from layerscope.fleet.dataset import JOINED, RUN, SCHEMAS, Status
from layerscope.fleet.sources import Source
from layerscope.reporters.export.tables import storable
from layerscope.trace.load import join, read
from layerscope.trace.model import Process, Trace
from layerscope.trace.source import open_file, source_name

Rows = dict[str, list[dict[str, Any]]]


class _FilesOnly(msgspec.Struct):
    files: list[dict[str, Any]]


def made_with(warmup: int | None) -> str:
    return f"layerscope {__version__}" + ("" if warmup is None else f" --warmup {warmup}")


def summary_rows(group: Sequence[Source], warmup: int | None) -> list[bytes]:
    """Reads files that may be of one run. Each run's rows stand under the file that the others joined."""
    summaries: dict[Source, bytes] = {}
    traces: dict[Source, Trace] = {}

    @contextmanager
    def failing(*sources: Source) -> Iterator[None]:
        try:
            yield
        except (Exception, pl.exceptions.PanicException) as error:  # even a fault of ours stops no other file
            summaries.update({each: failure_rows(each, warmup, *_cause(each, error)) for each in sources})

    for source in group:
        with failing(source):
            traces[source] = _read(source.path)
    with failing(*traces):
        runs = {trace.metadata.source: trace for trace in join(list(traces.values()))}
        for source, trace in traces.items():
            with failing(source):
                run = runs.get(trace.metadata.source)
                rows = _rows(run, warmup) if run else {}
                rows["files"] = [{"status": Status.OK, "used_as": RUN if run else JOINED}]
                rows["files"][0] |= _metadata(trace.metadata)
                summaries[source] = _encode(source, warmup, rows)
    return [summaries[source] for source in group]


def _read(path: str) -> Trace:
    # Opening a named pipe would wait for ever.
    if stat.S_ISFIFO(mode := os.stat(path).st_mode) or stat.S_ISCHR(mode):
        raise OSError("not a regular file")
    return read(open_file(path))


def _cause(source: Source, error: BaseException) -> tuple[Status, str]:
    if isinstance(error, OSError):
        return Status.FAILED, error.strerror or str(error)
    if not isinstance(error, LayerscopeError):
        return Status.FAILED, repr(error)
    # A file that could not be opened is reported as bad input, but the next try may succeed.
    status = Status.FAILED if isinstance(error.__context__, OSError) else Status.UNREADABLE
    return status, str(error).removeprefix(source_name(source.path)).lstrip(": ")


def failure_rows(source: Source, warmup: int | None, status: Status, error: str) -> bytes:
    return _encode(source, warmup, {"files": [{"status": status, "error": storable(error)}]})


def _encode(source: Source, warmup: int | None, rows: Rows) -> bytes:
    rows["files"][0] |= source._asdict() | {"path": storable(source.path), "made_with": made_with(warmup)}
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
    return hashlib.sha256(msgspec.msgpack.encode(described)).hexdigest()[:16]


def _rows(trace: Trace, warmup: int | None) -> Rows:
    summary = summarise(trace, warmup)
    described = trace.layers.with_columns(pl.col("guid").cast(pl.String)).to_dicts()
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
        whole = len(network.samples.inferences)
        counts = {
            "inferences": whole,
            "warmup": network.samples.warmup,
            "damaged": network.inferences - whole,
        }
        rows["networks"].append(shared | counts | network.stats._asdict() | {"name": network.name})
        rows["layers"] += ({key: row.get(key) for key in SCHEMAS["layers"]} | shared for row in layers)
    return rows
