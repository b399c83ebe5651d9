"""SQL over a Trace or a batch data set, on DuckDB."""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl

from layerscope.errors import LayerscopeError, MissingExtraError
from layerscope.fleet.dataset import DataSet
from layerscope.reporters.export.tables import CHUNK_ROWS, as_json, public_tables
from layerscope.text import aligned
from layerscope.trace.model import Trace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation
    from duckdb.sqltypes import DuckDBPyType

# DuckDB's types that Polars holds and prints as they are. Others come back as DuckDB's own text.
_NATIVE = {
    *("boolean", "varchar", "float", "double"),
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
}
_NAMED_SPANS = """
    CREATE VIEW named_spans AS
    SELECT spans.*, network, name, operator, backend, role FROM spans LEFT JOIN layers USING (layer)
"""


def query(source: Trace | DataSet | Sequence[DataSet], sql: str) -> pl.DataFrame:
    """Runs SQL on the tables of a Trace or of data sets, and returns the last statement's rows."""
    try:
        import duckdb
    except ImportError:
        raise MissingExtraError("query", "query") from None

    # By default DuckDB spills into the working folder, downloads extensions and reads our Python variables.
    with tempfile.TemporaryDirectory(prefix="layerscope-") as spill:
        config = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        with duckdb.connect(config={"temp_directory": spill, **config}) as database:
            tables: list[str] = []
            try:
                # In a notebook without ipywidgets there is no progress bar, and DuckDB refuses the setting.
                with suppress(duckdb.InvalidInputException):
                    database.execute("SET enable_progress_bar = false")
                tables += _attach(database, source)
                relation = database.sql(sql)
                if relation is None:
                    raise LayerscopeError("the SQL gives no rows: end it with a SELECT")
                return _fetch(relation)
            except (duckdb.Error, pl.exceptions.ComputeError) as error:
                cause = " ".join(str(error).split("\n\nLINE")[0].split())
                hint = f" The tables are {', '.join(tables)}." if "Table with name" in cause else ""
                raise LayerscopeError(f"SQL: {cause}{hint}") from None


class _ArrowStream:
    """Hides a frame's type, for which DuckDB would want PyArrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self.frame.__arrow_c_stream__(requested_schema)


def _attach(database: "DuckDBPyConnection", source: Trace | DataSet | Sequence[DataSet]) -> Iterator[str]:
    if isinstance(source, Trace):
        for name, frame in public_tables(source).items():
            database.register(name, _ArrowStream(frame))
            yield name
        database.execute(_NAMED_SPANS)
        yield "named_spans"
        return
    data_sets = [source] if isinstance(source, DataSet) else source
    for name in DataSet.TABLES:
        files = [glob.escape(str(each.path_of(name))) for each in data_sets]
        database.read_parquet(files, hive_partitioning=False, union_by_name=True).create_view(name)
        yield name


def _fetch(relation: "DuckDBPyRelation") -> pl.DataFrame:
    casts = (f"#{at}::{_printable_type(kind)} AS c{at}" for at, kind in enumerate(relation.types, 1))
    frame = pl.DataFrame(relation.project(", ".join(casts)))
    series = []
    names: set[str] = set()
    for column, kind, name in zip(frame, relation.types, relation.columns, strict=True):
        if kind.id == "hugeint":  # as every sum of integers is
            narrow = column.cast(pl.Int64, strict=False)
            column = narrow if narrow.null_count() == column.null_count() else column
        while name in names:
            name += "_"
        names.add(name)
        series.append(column.alias(name))
    return pl.DataFrame(series)


def _printable_type(kind: "DuckDBPyType") -> str:
    """The SQL name of the nearest type that Polars can print, whatever is nested in it."""
    members: list[tuple[str, Any]] = kind.children if kind.id in ("list", "array", "struct") else []
    if kind.id in ("list", "array"):
        return f"{_printable_type(members[0][1])}[]"
    if members and all(name for name, _ in members):
        fields = ('"{}" {}'.format(name.replace('"', '""'), _printable_type(each)) for name, each in members)
        return f"STRUCT({', '.join(fields)})"
    if kind.id == "decimal":
        return "DOUBLE"
    return kind.id if kind.id in _NATIVE else "VARCHAR"


def write_json(frame: pl.DataFrame, file: BinaryIO) -> None:
    """Writes an array of objects. GUIDs become strings, because JSON readers round large numbers."""
    frame = frame.cast({name: _for_json(dtype) for name, dtype in frame.schema.items()})
    file.write(b"[")
    for index, chunk in enumerate(frame.iter_slices(CHUNK_ROWS)):
        rows = chunk.write_ndjson().rstrip("\n").replace("\n", ",\n")
        file.write(f"{',' if index else ''}\n{rows}".encode())
    file.write(b"\n]\n")


def _for_json(dtype: Any) -> Any:
    if isinstance(dtype, pl.List):
        return pl.List(_for_json(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _for_json(field.dtype) for field in dtype.fields})
    return pl.String if dtype == pl.UInt64 else dtype


def write_text(frame: pl.DataFrame, file: BinaryIO) -> None:
    """Writes every row and every character, in aligned columns."""
    columns = [as_json(each) if each.dtype.is_nested() else each.cast(pl.String) for each in frame]
    rows = [frame.columns, *zip(*(each.fill_null("NULL").to_list() for each in columns), strict=True)]
    numbers = {index for index, dtype in enumerate(frame.dtypes) if dtype.is_numeric()}
    file.writelines(f"{line}\n".encode() for line in aligned(rows, right=numbers, rule=True))
