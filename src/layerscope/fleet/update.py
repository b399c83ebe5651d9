"""Brings a data set up to date with a fleet's files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

import polars as pl

from layerscope.errors import InputError
from layerscope.files import PARTIAL_FILES
from layerscope.fleet.dataset import JOINED, RUN, SCHEMAS, STATISTICS, DataSet, Status
from layerscope.fleet.journal import open_journal
from layerscope.fleet.rows import BatchOptions, decode_file_row, decode_rows, failure_rows, summary_rows
from layerscope.fleet.sources import Source, find_sources, is_included, path_tags
from layerscope.fleet.workers import run_locally, run_on_dask
from layerscope.machine import usable_cores
from layerscope.reporters.export.tables import storable
from layerscope.text import counted
from layerscope.trace.folders import MODEL_FORMATS, group_files

Tables = dict[str, pl.DataFrame]
Row = dict[str, Any]

_FILES_DECODED_AT_ONCE = 500
_WORKER_DIED = "the process that read it died, as when memory runs out"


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
    cycles_per_second: float | None = None,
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
    options = BatchOptions(warmup, cycles_per_second)
    data_set = DataSet.create(folder)
    was_cut_short = data_set.unfinished
    with open_journal(data_set.folder / DataSet.JOURNAL) as journal:
        if was_cut_short:
            for leftover in data_set.folder.glob(PARTIAL_FILES):
                leftover.unlink()
        saved = {row["path"]: row for row in map(decode_file_row, journal)}
        tables = _earlier_tables(data_set, sources.keys() | saved.keys(), say)
        known = {row["path"]: row for row in tables["files"].iter_rows(named=True)} | saved
        groups = _groups_to_read(sources, known, options, keep_missing)
        total = len({source for group in groups for source in group})
        job = partial(summary_rows, options=options)
        if scheduler and groups:
            results = run_on_dask(job, groups, scheduler, say)
        else:
            results = run_locally(job, groups, min(jobs or usable_cores(), len(groups)))
        with closing(results):
            for done, (row, summary) in enumerate(_summaries(results, options), 1):
                if _would_lose_a_summary(known.get(row["path"]), row):
                    say(f"{row['path']} keeps its earlier rows, as it cannot be read now: {row['error']}")
                else:
                    journal.add(row["path"], summary)
                progress(done, total)

        tables = _merged(tables, journal)
        gone = set() if keep_missing else _gone(tables, sources.keys(), roots, include)
        tags = {path: path_tags(path) for path in tables["files"]["path"] if path not in gone}
        # `files` goes first: it then never lists a file whose other rows a crash has lost.
        for name, frame in tables.items():
            data_set.write(name, frame, tags)
    return Update(data_set, total, len(sources) - total, len(gone))


def _groups_to_read(
    sources: dict[str, Source], known: dict[str, Row], options: BatchOptions, keep_missing: bool
) -> list[list[Source]]:
    """A new or changed file is read together with the others of its run. The rest are not opened."""
    stale = {
        source.path for path, source in sources.items() if not _is_done(source, known.get(path), options)
    }
    done = {source.path: known[path] for path, source in sources.items() if source.path not in stale}
    if not keep_missing:
        # A file that was joined to a deleted one may now be a run of its own.
        lost_a_file = {os.path.dirname(path) for path in known.keys() - sources.keys()}
        for path, row in done.items():
            is_joined = row.get("used_as") == JOINED and row["format"] not in MODEL_FORMATS
            if is_joined and os.path.dirname(path) in lost_a_file:
                stale.add(path)
    if not stale:
        return []
    by_path = {source.path: source for source in sources.values()}
    groups = group_files(by_path, {path: row.get("format") for path, row in done.items()})
    grouped = {path for group in groups for path in group}
    groups += [(path,) for path in by_path if path not in grouped]
    return [[by_path[path] for path in group] for group in groups if stale.intersection(group)]


def _summaries(
    results: Iterable[tuple[list[Source], list[bytes] | None]], options: BatchOptions
) -> Iterator[tuple[Row, bytes]]:
    """A file can be joined to many runs. It then comes last, as it is done only when all of them are."""
    shared = {}
    for group, summaries in results:
        failures = (failure_rows(source, options, Status.FAILED, _WORKER_DIED) for source in group)
        for summary in summaries or failures:
            row = decode_file_row(summary)
            if len(group) == 1 or (row.get("used_as") == RUN and row["format"] not in MODEL_FORMATS):
                yield row, summary
            else:
                shared[row["path"]] = row, summary
    yield from shared.values()


def _earlier_tables(data_set: DataSet, at_hand: Set[str], say: Callable[[str], None]) -> Tables:
    """A data set with a damaged table is made again, but only if all of its files are `at_hand`."""
    tables, damaged = {}, []
    for name, schema in SCHEMAS.items():
        try:
            tables[name] = data_set[name].select(*schema)
        except InputError:
            damaged.append(data_set.path_of(name))
    if not damaged:
        return tables
    if others := {path for table in tables.values() for path in table["path"]} - at_hand:
        raise InputError(
            f"{damaged[0]} is missing or damaged, and making the tables again would lose the rows of "
            f"{counted(len(others), 'file')}, such as {min(others)}. Restore that table, give those "
            "files too, or write to another folder"
        )
    if tables or any(path.exists() for path in damaged):
        say(f"{damaged[0]} is missing or damaged, so all the tables are made again")
    return {name: pl.DataFrame(schema=schema) for name, schema in SCHEMAS.items()}


def _would_lose_a_summary(old: Row | None, new: Row) -> bool:
    """Only a change to a file's content may replace its rows with an error."""
    if old is None or old["status"] != Status.OK or new["status"] == Status.OK:
        return False
    return new["status"] == Status.FAILED or all(old[key] == new[key] for key in Source._fields)


def _is_done(source: Source, row: Row | None, options: BatchOptions) -> bool:
    return (
        row is not None
        and row["status"] != Status.FAILED
        and (row["size_bytes"], row["modified_ns"]) == (source.size_bytes, source.modified_ns)
        and row["made_with"] == options.made_with
    )


def _gone(tables: Tables, found: Set[str], roots: list[str], include: Sequence[str]) -> set[str]:
    """Finds the files that were deleted from the paths of this run, or moved into them."""
    searched = {PurePath(storable(root)) for root in roots}
    identities = _identities(tables)
    present = {identities[path] for path in found}
    gone = set()
    for path in identities.keys() - found:
        was_searched = searched & set(PurePath(path).parents) and is_included(path, include)
        if was_searched or identities[path] in present:
            # A folder that cannot be read today does not show that its files are gone.
            with suppress(OSError):
                try:
                    os.lstat(path)
                except (FileNotFoundError, NotADirectoryError):
                    gone.add(path)
    return gone


def _identities(tables: Tables) -> dict[str, object]:
    """What a file keeps when it is moved. Two runs often share a name and a size, but not their latencies."""
    latencies: dict[str, list[int]] = defaultdict(list)
    for path, *statistics in tables["networks"].select("path", *STATISTICS).iter_rows():
        latencies[path] += statistics
    return {
        path: (os.path.basename(path), size, modified, *path_tags(path).items(), *latencies[path])
        for path, size, modified in tables["files"].select(Source._fields).iter_rows()
    }


def _merged(tables: Tables, journal: Iterable[bytes]) -> Tables:
    summaries = iter(journal)
    parts = [decode_rows([])]
    while some := list(islice(summaries, _FILES_DECODED_AT_ONCE)):
        parts.append(decode_rows(some))
    new = {name: pl.concat(part[name] for part in parts) for name in SCHEMAS}
    replaced = pl.col("path").is_in(new["files"]["path"].implode())
    return {name: pl.concat([tables[name].filter(~replaced), new[name]]) for name in SCHEMAS}
