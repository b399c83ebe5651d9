"""Writes a file whole or not at all, and keeps outputs from replacing the user's files."""

import mmap
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from layerscope.errors import InputError, LayerscopeError

PARTIAL_FILES = ".layerscope-*.partial"


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device cannot be replaced, and a folder fails here with the right message.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(PARTIAL_FILES.replace("*", os.urandom(8).hex()))
    try:
        with open(partial, "xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    except OSError as error:
        if error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
        raise
    finally:
        if os.path.exists(partial):
            partial.unlink()


def protect_inputs(output: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuses an output that is one of the inputs, under any name."""
    for path in inputs:
        if os.path.exists(output) and os.path.exists(path) and os.path.samefile(output, path):
            raise LayerscopeError(f"{os.fspath(output)} is an input: choose another name for the output")


def protect_new_file(output: str | os.PathLike[str], force: bool) -> None:
    """Refuses, before a measurement begins, a file that cannot be written or that may hold an earlier one."""
    name = os.fspath(output)
    if name == "-" or os.path.isdir(output):
        raise InputError(f"the output needs the name of a file, not {name}")
    if not os.path.exists(output) and not os.access(Path(os.path.realpath(output)).parent, os.W_OK):
        raise InputError(f"cannot write {name}: its folder is missing or not writable")
    if not force and os.path.isfile(output) and os.path.getsize(output):
        raise InputError(f"{name} already exists. Choose another name, or replace it with --force")


def protect_foreign_file(output: str | os.PathLike[str], is_ours: Callable[[mmap.mmap], bool]) -> None:
    """Refuses to replace a file, unless it is empty or `is_ours` recognises an earlier output in it."""
    if not os.path.isfile(output) or not os.path.getsize(output):
        return
    with open(output, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not is_ours(content):
            raise LayerscopeError(
                f"{os.fspath(output)} already exists, and is not an earlier output of this command: "
                "choose another name, or replace it with --force (force=True in Python)"
            )
