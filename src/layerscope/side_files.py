"""The files that `record` keeps beside a capture, such as run.pipe.system and run.pipe.model."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress
from typing import BinaryIO, Iterator

SYSTEM_SUFFIX, MODEL_SUFFIX = ".system", ".model"
# The `info` of a system file's stream metadata is this mark and then the version.
SYSTEM_MARK, SYSTEM_VERSION = "layerscope system counters ", "1"
_MODEL_START = b'{"layerscope_model"'
_START_SIZE = 128


def suffix_of(start: bytes) -> str | None:
    """Tells the kind of a side file by its first bytes. It is None for any other file."""
    if start[:4] == bytes(4) and SYSTEM_MARK.encode() in start[:_START_SIZE]:
        return SYSTEM_SUFFIX
    return MODEL_SUFFIX if start.startswith(_MODEL_START) else None


def is_side_file(path: str) -> bool:
    """Goes by both the name and the content."""
    if path.endswith((SYSTEM_SUFFIX, MODEL_SUFFIX)) and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return suffix_of(file.read(_START_SIZE)) == os.path.splitext(path)[1]
    return False


def find_side_files(capture: str, suffix: str) -> list[str]:
    """Returns the newest first. Some may be from earlier captures of that name."""
    return list(itertools.takewhile(os.path.isfile, _names(capture, suffix)))[::-1]


def create_side_file(capture: str, suffix: str, overwrite: bool) -> BinaryIO:
    """Opens the first free name, without a buffer. `overwrite` replaces only a side file of the same kind."""
    names = _names(capture, suffix)
    while True:
        name = next(names)
        if overwrite and is_side_file(name):
            os.unlink(name)
        with suppress(FileExistsError):
            return open(name, "xb", buffering=0)


def _names(capture: str, suffix: str) -> Iterator[str]:
    yield capture + suffix
    for number in itertools.count(2):
        yield f"{capture}.{number}{suffix}"
