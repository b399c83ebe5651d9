"""Writes a Trace in the formats that other tools read."""

import mmap
import os
from pathlib import Path
from typing import BinaryIO

from layerscope.errors import LayerscopeError
from layerscope.files import protect_foreign_file, whole_file
from layerscope.reporters.export.chrome import is_our_chrome, write_chrome
from layerscope.reporters.export.dot import is_our_dot, write_dot
from layerscope.reporters.export.perfetto import is_our_perfetto, write_perfetto
from layerscope.reporters.export.tables import (
    TABLE_NAMES,
    VERSION,
    exported_table,
    is_our_csv,
    is_our_parquet,
    write_csv,
    write_parquet,
)
from layerscope.trace.model import Trace

_WHOLE_TRACE = {"pftrace": write_perfetto, "json": write_chrome, "dot": write_dot}
_ONE_TABLE = ("parquet", "csv")


def export(
    trace: Trace,
    path: str | os.PathLike[str],
    *,
    table: str | None = None,
    format: str | None = None,
    force: bool = False,
) -> None:
    """Writes .pftrace, .json, .dot, .parquet or .csv, by the extension unless `format` names one of them.

    The last two hold one table: the spans, unless `table` names another. A failure leaves `path` as it was.
    An existing file is replaced only if it is an earlier export, or with `force`.
    """
    format = choose_format(path, table, format)
    if not force:
        protect_foreign_file(path, is_our_export)
    with whole_file(path) as file:
        write(trace, file, format, table)


def is_our_export(content: mmap.mmap) -> bool:
    checks = is_our_perfetto, is_our_chrome, is_our_dot, is_our_parquet, is_our_csv
    return any(check(content) for check in checks)


def choose_format(path: str | os.PathLike[str], table: str | None, format: str | None) -> str:
    format = format or Path(path).suffix[1:].lower()
    if format not in (*_WHOLE_TRACE, *_ONE_TABLE):
        known = ", ".join(f".{each}" for each in (*_WHOLE_TRACE, *_ONE_TABLE))
        raise LayerscopeError(f"{os.fspath(path)}: name the format, or end the file's name in one of {known}")
    if table is not None and table not in TABLE_NAMES:
        raise LayerscopeError(f"there is no table '{table}': choose from {', '.join(TABLE_NAMES)}")
    if table is not None and format not in _ONE_TABLE:
        raise LayerscopeError(f"only .parquet and .csv hold a single table, and this is .{format}")
    return format


def write(trace: Trace, file: BinaryIO, format: str, table: str | None) -> None:
    if format in _WHOLE_TRACE:
        _WHOLE_TRACE[format](trace, file)
        return
    frame = exported_table(trace, table or "spans")
    if format == "csv":
        write_csv(frame, file)
    else:
        write_parquet(frame, file, version=VERSION, problems=[each._asdict() for each in trace.problems])
