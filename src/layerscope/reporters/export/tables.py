"""The tables as users get them, and their Parquet and CSV forms."""

import io
import json
import mmap
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast, get_type_hints

import polars as pl

from layerscope.analysis.summary import Summary, summarise
from layerscope.text import printable
from layerscope.trace.model import ID, SCHEMAS, Fallback, Problem, Process, Trace

Value = TypeVar("Value")

VERSION = 1
CHUNK_ROWS = 1 << 16  # the text of more rows would get fresh memory from the system each time

# What a Trace holds as tuples.
_RECORDS = {"processes": Process, "fallbacks": Fallback, "problems": Problem}
# Polars takes the type of each other column from the record's annotation.
_RECORD_COLUMNS = {"process": ID, "network": ID, "kind": pl.String}
TABLE_NAMES = (*SCHEMAS, *_RECORDS)
REPORT = "report"  # the report's table of layers
EXPORTED_TABLES = (*TABLE_NAMES, REPORT)

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # all but tab and newline
_FORMULA = r"^\s*[=+\-@]"


def public_tables(trace: Trace) -> dict[str, pl.DataFrame]:
    # In SQL a row has no number of its own, and `kernels` refers to spans by it.
    tables = trace.tables | {"spans": trace.spans.with_row_index("span")}
    for name, record in _RECORDS.items():
        fields = {"process": int} | get_type_hints(record)
        schema = {field: _RECORD_COLUMNS.get(field, kind) for field, kind in fields.items()}
        rows = [{"process": index} | row._asdict() for index, row in enumerate(getattr(trace, name))]
        columns = {column: [storable(row[column]) for row in rows] for column in schema}
        tables[name] = pl.DataFrame(columns, schema=schema)
    return tables


def storable(value: Value) -> Value:
    """Spells out the bytes of a file's name that are not UTF-8, which no table can hold."""
    return cast(Value, value.encode(errors="backslashreplace").decode()) if isinstance(value, str) else value


def named_spans(trace: Trace) -> pl.DataFrame:
    """The spans with their layers' names, so that they make sense without the other tables."""
    layers = trace.layers.select("network", "name", "operator", "backend", "role")
    return trace.spans.with_row_index("span").with_columns(
        column.gather(trace.spans["layer"]) for column in layers
    )


def exported_table(source: Trace | Summary, name: str) -> pl.DataFrame:
    if name == REPORT:
        return summary_of(source).layer_table()
    trace = trace_of(source)
    return named_spans(trace) if name == "spans" else public_tables(trace)[name]


def trace_of(source: Trace | Summary) -> Trace:
    return source.trace if isinstance(source, Summary) else source


def summary_of(source: Trace | Summary) -> Summary:
    return source if isinstance(source, Summary) else summarise(source)


def is_our_parquet(content: mmap.mmap) -> bool:
    """The tables of a fleet's data set have the same key, but no problems under it."""
    if content[:4] != b"PAR1":
        return False
    footer_size = int.from_bytes(content[-8:-4], "little")
    footer = content[-8 - footer_size :]
    return b"layerscope" in footer and b'{"version": %d, "problems": [' % VERSION in footer


def is_our_csv(content: mmap.mmap) -> bool:
    """CSV has no place for a mark, so the header must be exactly that of one of our tables."""
    empty = Trace(processes=())
    headers = (",".join(exported_table(empty, name).columns).encode() + b"\n" for name in EXPORTED_TABLES)
    return any(content[: len(header)] == header for header in headers)


def write_parquet(frame: pl.DataFrame, file: BinaryIO, **about: object) -> None:
    sink = _Sink(file)
    try:
        frame.write_parquet(cast(BinaryIO, sink), metadata={"layerscope": json.dumps(about)})
    except (pl.exceptions.ComputeError, OSError) as error:
        raise sink.error or error from None


class _Sink(io.RawIOBase):
    """Remembers why a write failed. Polars would report a full disk as a broken Parquet file."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return self.file.write(data)
        except OSError as error:
            self.error = error
            raise


def write_csv(frame: pl.DataFrame, file: BinaryIO) -> None:
    header = _inert(pl.Series(frame.columns))
    file.write(header.to_frame().transpose().write_csv(include_header=False).encode())
    for chunk in frame.iter_slices(CHUNK_ROWS):
        file.write(pl.DataFrame(map(_csv_column, chunk)).write_csv(include_header=False).encode())


def _csv_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        column = as_json(column)
    return _inert(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical) else column


def as_json(column: pl.Series) -> pl.Series:
    wrapped = column.to_frame("v").select(pl.when(pl.col("v").is_not_null()).then(pl.struct("v")))
    text = wrapped.to_series().struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return text.set(column.is_null(), None).alias(column.name)


def _inert(texts: pl.Series) -> pl.Series:
    """Keeps a spreadsheet from running a name as a formula, and a terminal from obeying it."""
    texts = _rewrite(texts, _CONTROL, lambda text: "\n".join(map(printable, text.split("\n"))))
    return _rewrite(texts, _FORMULA, lambda text: f"'{text}")


def _rewrite(texts: pl.Series, pattern: str, change: Callable[[str], str]) -> pl.Series:
    found = texts.filter(texts.str.contains(pattern)).unique()
    return texts.replace({text: change(text) for text in found}) if len(found) else texts
