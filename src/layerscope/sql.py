"""SQL over a Trace or a batch data set, on DuckDB."""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl

from layerscope.errors import LayerscopeError, MissingExtraError
from layerscope.fleet.dataset import DataSet
from layerscope.reporters.export.tables import CHUNK_ROWS, as_json, public_tables
from layerscope.text import printable
from layerscope.trace.model import Trace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation
    from duckdb.sqltypes import DuckDBPyType

# DuckDB's types that Polars holds and prints as they are. Others come back as DuckDB's own text.
_NATIVE = {
    *("boolean", "varchar", "float", "double"),
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
}
_SEQUENCES = ("list", "array")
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
    kinds = [kind.id for kind in relation.types]
    casts = ("" if _is_native(kind) else f"::{_native(kind)}" for kind in relation.types)
    columns = ", ".join(f"#{index + 1}{cast} AS c{index}" for index, cast in enumerate(casts))
    frame = pl.DataFrame(relation.project(columns))
    series = []
    names: set[str] = set()
    for column, kind, name in zip(frame, kinds, relation.columns, strict=True):
        if kind == "hugeint":  # as every sum of integers is
            narrow = column.cast(pl.Int64, strict=False)
            column = narrow if narrow.null_count() == column.null_count() else column
        while name in names:
            name += "_"
        names.add(name)
        series.append(column.alias(name))
    return pl.DataFrame(series)


def _members(kind: "DuckDBPyType") -> list[tuple[str, Any]]:
    return kind.children if kind.id == "struct" else kind.children[:1] if kind.id in _SEQUENCES else []


def _is_native(kind: "DuckDBPyType") -> bool:
    members = _members(kind)
    return all(_is_native(member) for _, member in members) if members else kind.id in _NATIVE


def _native(kind: "DuckDBPyType") -> str:
    """The SQL name of the nearest type that Polars can print, whatever is nested in it."""
    members = [(name.replace('"', '""'), _native(member)) for name, member in _members(kind)]
    if kind.id in _SEQUENCES:
        return f"{members[0][1]}[]"
    if members and all(name for name, _ in members):
        return "STRUCT({})".format(", ".join(f'"{name}" {member}' for name, member in members))
    return kind.id if kind.id in _NATIVE else "DOUBLE" if kind.id == "decimal" else "VARCHAR"


def write_json(frame: pl.DataFrame, file: BinaryIO) -> None:
    """Writes an array of objects. GUIDs become strings, because JSON readers round large numbers."""
    frame = frame.cast({name: _for_json(dtype) for name, dtype in frame.schema.items()})
    file.write(b"[")
    for index, chunk in enumerate(frame.iter_slices(CHUNK_ROWS)):
        rows = chunk.write_ndjson().rstrip("\n").replace("\n", ",\n")
        file.write(f"{',' if index else ''}\n{rows}".encode())
    file.write(b"\n]\n")


def _for_json(dtype: Any) -> Any:
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_for_json(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _for_json(field.dtype) for field in dtype.fields})
    return pl.String if dtype == pl.UInt64 else dtype


def write_text(frame: pl.DataFrame, file: BinaryIO) -> None:
    """Writes every row and every character, in aligned columns."""
    cells = []
    for index, column in enumerate(frame):
        texts = (as_json(column) if column.dtype.is_nested() else column.cast(pl.String)).fill_null("NULL")
        if not column.dtype.is_numeric():
            texts = texts.replace(
                {text: shown for text in texts.unique() if (shown := printable(text)) != text}
            )
        title = printable(column.name)
        width = int(texts.str.len_chars().to_numpy().max(initial=len(title)))
        texts = pl.concat([pl.Series([title, "-" * width]), texts.alias("")]).alias(str(index))
        cells.append((texts, width, column.dtype.is_numeric()))
    for first in range(0, frame.height + 2, CHUNK_ROWS):
        padded = (
            part.str.pad_start(width) if right else part.str.pad_end(width)
            for texts, width, right in cells
            for part in [texts.slice(first, CHUNK_ROWS)]
        )
        lines = pl.DataFrame(padded).select(pl.concat_str(pl.all(), separator="  ").str.strip_chars_end(" "))
        file.write(lines.write_csv(include_header=False, quote_style="never").encode())
