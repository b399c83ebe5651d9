"""Writes a file whole, or leaves things as they were."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from layerscope.errors import LayerscopeError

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


def refuse_to_overwrite(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """An event log and a Chrome trace both end in .json, so one slip could destroy a measurement."""
    if os.path.exists(path) and any(os.path.exists(each) and os.path.samefile(path, each) for each in inputs):
        raise LayerscopeError(f"{os.fspath(path)} is an input: choose another name for the output")
