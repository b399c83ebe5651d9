"""Finds a fleet's files, and reads tags from their paths."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from layerscope.fleet.dataset import DataSet, tag_column
from layerscope.side_files import is_side_file

_TAG = re.compile(r"([A-Za-z][\w.-]*)=(.+)", re.ASCII | re.DOTALL)


class Source(NamedTuple):
    """A file is taken to be unchanged while its size and its time are."""

    path: str
    size_bytes: int
    modified_ns: int


def find_sources(paths: Iterable[str], include: Sequence[str] = ()) -> list[Source]:
    """Takes absolute paths. What cannot be examined is kept, so that it is listed with its error."""
    sources = {}
    for path in paths:
        os.lstat(path)  # a mistyped path is an error, and not a bad file to list
        for found in _walk(path, include) if os.path.isdir(path) else [path]:
            if is_side_file(found):
                continue
            sources[found] = Source(found, 0, 0)
            with suppress(OSError):
                status = os.stat(found)
                if stat.S_ISREG(status.st_mode):
                    sources[found] = Source(found, status.st_size, status.st_mtime_ns)
    return sorted(sources.values())


def _walk(top: str, include: Sequence[str]) -> Iterator[str]:
    unlisted: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=unlisted.append):
        folders[:] = [name for name in folders if not name.startswith(".")]
        ours = DataSet.MARKER in names
        for name in names:
            if name.startswith(".") or (ours and DataSet.owns(name)):
                continue
            path = os.path.join(folder, name)
            if is_included(path, include):
                yield path
    yield from (error.filename for error in unlisted)


def is_included(path: str, include: Sequence[str]) -> bool:
    return not include or any(map(PurePath(path).match, include))


def path_tags(path: str) -> dict[str, str]:
    """Reads `device=pi4/build=17/run=2.pipe`. The keys are column names, and the innermost wins."""
    folder, name = os.path.split(path)
    stem, extension = os.path.splitext(name)
    parts = (*PurePath(folder).parts, stem if extension[1:].isalpha() else name)
    matches = filter(None, map(_TAG.fullmatch, parts))
    return {tag_column(match[1]): match[2] for match in matches}
