"""Finds a fleet's files, and reads tags from their paths."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from layerscope.output.batch.dataset import DataSet, tag_column

_TAG = re.compile(r"([A-Za-z][\w.-]*)=(.+)", re.ASCII | re.DOTALL)


class Source(NamedTuple):
    """A file is taken to be unchanged while its size and its time are."""

    path: str
    size_bytes: int
    modified_ns: int


def find_sources(paths: Sequence[str], include: Sequence[str] = ()) -> list[Source]:
    """Takes absolute paths. What cannot be examined is kept, so that it is listed with its error."""
    for path in paths:
        os.lstat(path)  # a mistyped path is the user's slip, not a bad file
    folders = [path for path in paths if os.path.isdir(path)]
    found = set(paths).difference(folders).union(_search(folders, include))
    return sorted(map(_source, found))


def _source(path: str) -> Source:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return Source(path, status.st_size, status.st_mtime_ns)
    return Source(path, 0, 0)


def _search(roots: Sequence[str], include: Sequence[str]) -> Iterator[str]:
    """Links to folders come last, so that one such as `latest` gives no file a second time, or other tags."""
    links: deque[str] = deque()
    seen: set[str] = set()
    for root in roots:
        yield from _walk(root, include, links, seen)
    # A link back up would bring in all that lies beside the fleet.
    seen.update(str(parent) for root in roots for parent in Path(root).resolve().parents)
    while links:
        yield from _walk(links.popleft(), include, links, seen)


def _walk(top: str, include: Sequence[str], links: deque[str], seen: set[str]) -> Iterator[str]:
    unlisted: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=unlisted.append):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links += filter(os.path.islink, (os.path.join(folder, name) for name in folders))
        ours = DataSet.MARKER in names
        for name in names:
            if name.startswith(".") or (ours and DataSet.owns(name)):
                continue
            path = os.path.join(folder, name)
            if not include or any(map(PurePath(path).match, include)):
                yield path
    yield from (error.filename for error in unlisted)


def path_tags(path: str) -> dict[str, str]:
    """Reads `device=pi4/build=17/run=2.pipe`. The keys are column names, and the innermost wins."""
    folder, name = os.path.split(path)
    stem, extension = os.path.splitext(name)
    parts = (*PurePath(folder).parts, stem if extension[1:].isalpha() else name)
    matches = filter(None, map(_TAG.fullmatch, parts))
    return {tag_column(match[1]): match[2] for match in matches}
