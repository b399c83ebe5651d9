"""The Parquet data set that `batch` writes: a folder with one file for each table, and a version."""

import json
import os
import re
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

import polars as pl

from layerscope.errors import InputError
from layerscope.files import whole_file
from layerscope.reporters.export.tables import write_parquet

VERSION = 1
# A file is used as a run, or is joined to the run of another file.
RUN, JOINED = "run", "joined"

# Spark has no unsigned integers, so numbers are signed and GUIDs are text.
_TEXT, _INTEGER, _REAL = pl.String(), pl.Int64(), pl.Float64()
METADATA = dict.fromkeys(("format", "process_name", "software_version", "hardware_version"), _TEXT)
STATISTICS = dict.fromkeys(("median_ns", "mean_ns", "min_ns", "p90_ns", "p99_ns", "max_ns"), _INTEGER)

# Every table also has a column for each tag.
SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    "files": {
        **dict.fromkeys(("path", "status", "error"), _TEXT),
        **METADATA,
        **dict.fromkeys(("size_bytes", "modified_ns"), _INTEGER),
        **dict.fromkeys(("made_with", "used_as"), _TEXT),
    },
    "networks": {
        "path": _TEXT,
        "network": _INTEGER,
        "name": _TEXT,
        "structure": _TEXT,
        **METADATA,
        **dict.fromkeys(("inferences", "warmup", "damaged"), _INTEGER),
        **STATISTICS,
        **dict.fromkeys(("failed_inferences", "unprofiled_median_ns"), _INTEGER),
        **dict.fromkeys(("layer_data_types", "input_groups"), _TEXT),
    },
    "layers": {
        "path": _TEXT,
        "network": _INTEGER,
        "layer": _INTEGER,
        **dict.fromkeys(("name", "structure", "guid", "operator", "backend", "role", "timing"), _TEXT),
        **METADATA,
        **dict.fromkeys(("macs", "model_index", "total_ns", "self_ns"), _INTEGER),
        "share": _REAL,
        **STATISTICS,
    },
    "findings": {"path": _TEXT, "kind": _TEXT, "message": _TEXT},
    "problems": {"path": _TEXT, "kind": _TEXT, "message": _TEXT, "offset": _INTEGER},
}
_OUR_COLUMNS = {column for schema in SCHEMAS.values() for column in schema}


class Status(StrEnum):
    OK = "ok"
    UNREADABLE = "unreadable"  # the content is bad, so it is read again only if it changes
    FAILED = "failed"  # the cause is in the machine, so every run tries again


def tag_column(key: str) -> str:
    key = re.sub(r"\W", "_", key.lower())
    return f"tag_{key}" if key in _OUR_COLUMNS else key


class DataSet:
    """An existing data set. `data_set["layers"]` reads a table."""

    TABLES = tuple(SCHEMAS)
    MARKER = "_layerscope.json"
    JOURNAL = "_unfinished.sqlite"

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        marker = self.folder / self.MARKER
        if not marker.exists():
            raise InputError(f"{folder} is not a data set: make one with 'layerscope batch PATH -o DIR'")
        try:
            version = json.loads(marker.read_bytes())["version"]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{marker} is damaged: it gives no version") from None
        if version != VERSION:
            raise InputError(f"{folder} is a data set of version {version}; this layerscope reads {VERSION}")

    @classmethod
    def create(cls, folder: str | os.PathLike[str]) -> "DataSet":
        """Opens the data set in `folder`, after starting one if there is none."""
        os.makedirs(folder, exist_ok=True)
        if cls.MARKER not in (names := os.listdir(folder)):
            if taken := next(filter(cls.owns, names), None):
                raise InputError(f"{folder} is not a data set, and its {taken} would be overwritten")
            with whole_file(Path(folder, cls.MARKER)) as file:
                file.write(json.dumps({"format": "layerscope-batch", "version": VERSION}).encode() + b"\n")
        return cls(folder)

    @classmethod
    def owns(cls, name: str) -> bool:
        return name.startswith((cls.MARKER, cls.JOURNAL)) or name in (
            f"{each}.parquet" for each in cls.TABLES
        )

    @property
    def unfinished(self) -> bool:
        """True while a run is under way, and after one was cut short."""
        return (self.folder / self.JOURNAL).exists()

    @property
    def tags(self) -> list[str]:
        return [column for column in self["files"].columns if column not in _OUR_COLUMNS]

    def path_of(self, table: str) -> Path:
        return self.folder / f"{table}.parquet"

    def __getitem__(self, table: str) -> pl.DataFrame:
        """Columns that are newer than the data set are null."""
        try:
            with self.path_of(table).open("rb") as file:
                frame = pl.read_parquet(file)
        except (FileNotFoundError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{self.path_of(table)} cannot be read, so run batch again: {error}") from None
        newer = {name: pl.lit(None, dtype) for name, dtype in SCHEMAS[table].items() if name not in frame}
        return frame.with_columns(**newer)

    def write(self, table: str, frame: pl.DataFrame, tags: Mapping[str, Mapping[str, str]]) -> None:
        """`tags` gives the tags of every path in the data set."""
        columns = {"path": list(tags)} | {
            key: [each.get(key) for each in tags.values()] for key in sorted(set().union(*tags.values()))
        }
        tagged = frame.sort("path", maintain_order=True).join(
            pl.DataFrame(columns, dict.fromkeys(columns, _TEXT)), on="path", maintain_order="left"
        )
        with whole_file(self.path_of(table)) as file:
            write_parquet(tagged, file, version=VERSION)
            # The journal, which is the only other copy, is deleted next.
            file.flush()
            os.fsync(file.fileno())

    def __repr__(self) -> str:
        return f"<DataSet {self.folder}>"
