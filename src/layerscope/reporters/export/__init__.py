"""Writes a Trace in the formats that other tools read."""

import mmap
import os
from pathlib import Path
from typing import BinaryIO

from layerscope.analysis.summary import Summary
from layerscope.errors import LayerscopeError
from layerscope.files import protect_foreign_file, whole_file
from layerscope.reporters.export import tables
from layerscope.reporters.export.chrome import is_our_chrome, write_chrome
from layerscope.reporters.export.dot import is_our_dot, write_dot
from layerscope.reporters.export.perfetto import is_our_perfetto, write_perfetto
from layerscope.trace.model import Trace
from layerscope.trace.model_files import is_model

_TIMELINES = {"pftrace": write_perfetto, "json": write_chrome}
_ONE_TABLE = ("parquet", "csv")
_FORMATS = (*_TIMELINES, "dot", *_ONE_TABLE)


def export(
    trace: Trace | Summary,
    path: str | os.PathLike[str],
    *,
    table: str | None = None,
    format: str | None = None,
    force: bool = False,
) -> None:
    """Writes .pftrace, .json, .dot, .parquet or .csv, by the extension unless `format` names one of them.

    The last two hold one table. Unless `table` names it, that is the spans of a Trace, and the report's
    table of layers of a Summary or of a Trace that has no timeline. A failure leaves `path` as it was.
    An existing file is replaced only if it is an earlier export, or with `force`.
    """
    format = choose_format(path, table, format)
    if not force:
        protect_foreign_file(path, is_our_export)
    with whole_file(path) as file:
        write(trace, file, format, table)


def is_our_export(content: mmap.mmap) -> bool:
    checks = is_our_perfetto, is_our_chrome, is_our_dot, tables.is_our_parquet, tables.is_our_csv
    return any(check(content) for check in checks)


def choose_format(path: str | os.PathLike[str], table: str | None, format: str | None) -> str:
    format = format or Path(path).suffix[1:].lower()
    if format not in _FORMATS:
        known = ", ".join(f".{each}" for each in _FORMATS)
        raise LayerscopeError(f"{os.fspath(path)}: name the format, or end the file's name in one of {known}")
    if table is not None and table not in tables.EXPORTED_TABLES:
        raise LayerscopeError(f"there is no table '{table}': choose from {', '.join(tables.EXPORTED_TABLES)}")
    if table is not None and format not in _ONE_TABLE:
        raise LayerscopeError(f"only .parquet and .csv hold a single table, and this is .{format}")
    return format


def has_no_timeline(trace: Trace) -> bool:
    """Whether it is a model alone, or holds only averages."""
    return trace.spans.is_empty() and (is_model(trace) or not trace.layer_totals.is_empty())


def write(source: Trace | Summary, file: BinaryIO, format: str, table: str | None) -> None:
    trace = tables.trace_of(source)
    if format in _TIMELINES:
        _TIMELINES[format](trace, file)
    elif format == "dot":
        write_dot(tables.summary_of(source), file)
    else:
        wants_report = isinstance(source, Summary) or has_no_timeline(trace)
        frame = tables.exported_table(source, table or (tables.REPORT if wants_report else "spans"))
        if format == "csv":
            tables.write_csv(frame, file)
        else:
            problems = [each._asdict() for each in trace.problems]
            tables.write_parquet(frame, file, version=tables.VERSION, problems=problems)
