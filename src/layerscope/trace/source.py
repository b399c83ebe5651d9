"""The bytes of an input: a mapped file, or all of a pipe."""

import mmap
import os
import stat
import sys

from layerscope.errors import InputError

PathLike = str | os.PathLike[str]
Data = bytes | mmap.mmap
STANDARD_INPUT = "-"
_HUGE_PAGE = 1 << 21


def source_name(path: PathLike) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")


def read_source(path: PathLike) -> Data:
    """A mapping is closed when its last reference goes."""
    try:
        with open(sys.stdin.fileno() if path == STANDARD_INPUT else path, "rb", closefd=path != "-") as file:
            status = os.fstat(file.fileno())
            mappable = stat.S_ISREG(status.st_mode) and status.st_size and not file.tell()
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mappable else file.read()
    except OSError as error:
        raise InputError(f"{source_name(path)}: {error.strerror}") from None
    if not len(data):
        raise InputError(f"{source_name(path)} is empty")
    return data


def release(data: Data, start: int, end: int) -> None:
    """Lets the system reclaim pages that were read, so that a capture can be larger than memory."""
    if end > start and isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        # Reading near `start` has mapped the whole of a huge page again.
        start -= start % _HUGE_PAGE
        data.madvise(mmap.MADV_DONTNEED, start, end - start)
