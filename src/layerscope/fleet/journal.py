"""Keeps each file's summary from the moment it arrives until the tables hold it, so a crash costs nothing."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from layerscope.errors import LayerscopeError


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, path: str, rows: bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO summaries VALUES (?, ?)", (path, rows))

    def __iter__(self) -> Iterator[bytes]:
        return (rows for (rows,) in self._database.execute("SELECT rows FROM summaries"))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Also locks the data set. The journal is deleted if the block ends without an error."""
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS summaries (path TEXT PRIMARY KEY, rows BLOB);
            """)
            yield Journal(database)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise LayerscopeError(f"another batch is writing to {path.parent}") from None
        raise LayerscopeError(f"{path}: {error}") from None
    path.unlink(missing_ok=True)
