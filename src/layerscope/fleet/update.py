"""Brings a data set up to date with a fleet's files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from layerscope.errors import InputError
from layerscope.files import PARTIAL_FILES
from layerscope.fleet.dataset import SCHEMAS, DataSet, Status
from layerscope.fleet.journal import open_journal
from layerscope.fleet.rows import decode_file_row, decode_rows, failure_rows, made_with, summary_rows
from layerscope.fleet.sources import Source, find_sources, path_tags
from layerscope.fleet.workers import run_locally, run_on_dask
from layerscope.reporters.export.tables import storable
from layerscope.trace.readers.armnn.pipe.scan import USABLE_CORES

_FILES_DECODED_AT_ONCE = 500


class Update(NamedTuple):
    """How many files this run read, found already done, and dropped because they are gone."""

    data_set: DataSet
    read: int
    unchanged: int
    removed: int


def batch(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    *,
    include: Sequence[str] = (),
    warmup: int | None = None,
    keep_missing: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    say: Callable[[str], None] = lambda message: None,
) -> Update:
    """Summarises the files in `paths` that are new or changed into the data set in `folder`.

    The work runs on `jobs` new processes, so a script must call this under `if __name__ == "__main__"`,
    or on the Dask cluster at `scheduler`, whose workers must see the files at the same paths.
    """
    # A string is also a sequence, of letters such as / and *.
    roots = [os.path.abspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    include = [include] if isinstance(include, str) else include
    sources = {storable(source.path): source for source in find_sources(roots, include)}
    if not sources:
        raise InputError(f"found no files in {', '.join(roots)}")
    data_set = DataSet.create(folder)
    with open_journal(data_set.folder / DataSet.JOURNAL) as journal:
        for leftover in data_set.folder.glob(PARTIAL_FILES):
            leftover.unlink()
        tables = _earlier_tables(data_set, say)
        known = {row["path"]: row for row in tables["files"].iter_rows(named=True)}
        known |= {row["path"]: row for row in map(decode_file_row, journal)}
        todo = [source for path, source in sources.items() if not _is_done(source, known.get(path), warmup)]

        job = partial(summary_rows, warmup=warmup)
        if scheduler and todo:
            results = run_on_dask(job, todo, scheduler, say)
        else:
            results = run_locally(job, todo, min(jobs or USABLE_CORES, len(todo)))
        with closing(results):
            for done, (source, rows) in enumerate(results, 1):
                died = "the process that read it died, as when memory runs out"
                journal.add(storable(source.path), rows or failure_rows(source, warmup, Status.FAILED, died))
                progress(done, len(todo))

        gone = set() if keep_missing else _gone(known, sources, roots)
        tags = {path: path_tags(path) for path in (known.keys() | sources.keys()) - gone}
        # `files` goes first: it then never lists a file whose other rows a crash has lost.
        for name, frame in _merged(tables, journal).items():
            data_set.write(name, frame, tags)
    return Update(data_set, len(todo), len(sources) - len(todo), len(gone))


def _earlier_tables(data_set: DataSet, say: Callable[[str], None]) -> dict[str, pl.DataFrame]:
    try:
        return {name: data_set.read(name, schema) for name, schema in SCHEMAS.items()}
    except InputError:
        if any(data_set.path_of(name).exists() for name in SCHEMAS):
            say(f"{data_set.folder} has a table that is missing or damaged, so all its tables are made again")
        return {name: pl.DataFrame(schema=schema) for name, schema in SCHEMAS.items()}


def _is_done(source: Source, row: dict[str, object] | None, warmup: int | None) -> bool:
    return (
        row is not None
        and row["status"] != Status.FAILED
        and (row["size_bytes"], row["modified_ns"]) == (source.size_bytes, source.modified_ns)
        and row["made_with"] == made_with(warmup)
    )


def _gone(known: dict[str, dict[str, object]], sources: dict[str, Source], roots: list[str]) -> set[str]:
    """Files that were deleted from the paths of this run, or moved into them. Other files are left alone."""

    def identity(path: str, size_bytes: object) -> object:
        return os.path.basename(path), size_bytes, *path_tags(path).items()

    searched = {PurePath(storable(root)) for root in roots}
    present = {identity(path, source.size_bytes) for path, source in sources.items()}
    gone = set()
    for path in known.keys() - sources.keys():
        if identity(path, known[path]["size_bytes"]) in present or searched & set(PurePath(path).parents):
            # A folder that cannot be read today does not show that its files are gone.
            with suppress(PermissionError):
                try:
                    os.lstat(path)
                except (FileNotFoundError, NotADirectoryError):
                    gone.add(path)
    return gone


def _merged(tables: dict[str, pl.DataFrame], journal: Iterable[bytes]) -> dict[str, pl.DataFrame]:
    summaries = iter(journal)
    parts = [decode_rows([])]
    while some := list(islice(summaries, _FILES_DECODED_AT_ONCE)):
        parts.append(decode_rows(some))
    new = {name: pl.concat(part[name] for part in parts) for name in SCHEMAS}
    replaced = pl.col("path").is_in(new["files"]["path"].implode())
    return {name: pl.concat([tables[name].filter(~replaced), new[name]]) for name in SCHEMAS}
