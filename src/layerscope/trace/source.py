"""Opens an input once for all readers: a mapped file, standard input, or either of them under gzip."""

import codecs
import mmap
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from layerscope.errors import EmptyProfileError, InputError

PathLike = str | os.PathLike[str]
Data = bytes | mmap.mmap
Progress = Callable[[int], None]
STANDARD_INPUT = "-"
UNPACKED_LIMIT = 16 << 30
_GZIP_MAGIC = b"\x1f\x8b\x08"
_HUGE_PAGE = 1 << 21
# What a profile can be wrapped in, by how the file begins.
_WRAPPERS = {
    rb"PK\x03\x04": "a zip archive: unpack it with unzip",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it with zstd -d",
    rb"\xfd7zXZ\x00": "compressed with xz: unpack it with xz -d",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2: unpack it with bzip2 -d",
    rb"7z\xbc\xaf": "a 7-Zip archive: unpack it with 7z x",
    rb"(?s).{257}ustar": "a tar archive: unpack it with tar xf",
    rb'\{"log": ?".*", ?"stream":': "a JSON log of Docker: save the output of docker logs CONTAINER instead",
}


class ReadOptions(NamedTuple):
    """How to read an input. Each reader uses the options that apply to its format."""

    cycles_per_second: float | None = None  # of a profile whose times are CPU cycles
    input_shapes: Mapping[str, Sequence[int]] = {}  # of a model that leaves them open
    keep_all_samples: bool = True  # false lets a long capture of counters alone give `counter_totals`
    progress: Progress | None = None  # a slow reader calls it with the bytes that each step has read
    infer_shapes: bool = True  # false for a model beside a profile, which has the true ones


_USUAL_OPTIONS = ReadOptions()


class OpenFile(NamedTuple):
    """`data` is unpacked, and text is in UTF-8. A mapping is closed when its last reference goes."""

    name: str
    data: Data
    options: ReadOptions = _USUAL_OPTIONS
    damage: str | None = None  # why `data` is only the start of a compressed file
    path: str | None = None  # `name` is for messages, and lacks any bytes that are not UTF-8


def source_name(path: PathLike) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")


def open_file(path: PathLike, options: ReadOptions = _USUAL_OPTIONS) -> OpenFile:
    name = source_name(path)
    try:
        with open(sys.stdin.fileno() if path == STANDARD_INPUT else path, "rb", closefd=path != "-") as file:
            status = os.fstat(file.fileno())
            mappable = stat.S_ISREG(status.st_mode) and status.st_size and not file.tell()
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mappable else file.read()
        return open_bytes(data, name, options)._replace(path=os.fspath(path))
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None


def open_bytes(data: Data, name: str, options: ReadOptions = _USUAL_OPTIONS) -> OpenFile:
    damage = None
    if data[:3] == _GZIP_MAGIC:
        data, damage = _unpacked(data, name)
    # PowerShell saves a program's output as UTF-16.
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and data[:256].count(0) > 1:
        data = str(data, "utf-16", "replace").encode()
    for start, cause in _WRAPPERS.items():
        if re.match(start, data[: 1 << 17]):
            raise InputError(f"{name}: the file is {cause}")
    if not len(data) and name.endswith(".json"):
        cause = "ONNX Runtime writes its profile only when you call end_profiling() or close the session"
        raise EmptyProfileError(f"{name} is empty. {cause}")
    if not len(data):
        raise InputError(f"{name}: {damage or 'the file is empty'}")
    return OpenFile(name, data, options, damage)


def _unpacked(packed: Data, name: str) -> tuple[Data, str | None]:
    """Unpacks into a temporary file, so that the result can be larger than memory, as any input can."""
    import gzip
    import io
    import tempfile

    damage = None
    stream = io.BytesIO(packed) if isinstance(packed, bytes) else packed
    with gzip.GzipFile(fileobj=stream) as reader, tempfile.TemporaryFile() as unpacked:
        try:
            while block := reader.read1(1 << 20):
                unpacked.write(block)
                if unpacked.tell() > UNPACKED_LIMIT:
                    raise InputError(f"{name} holds more than {UNPACKED_LIMIT >> 30} GiB: unpack it first")
        except EOFError:
            damage = f"the gzip file is cut short, after {unpacked.tell():,} unpacked bytes"
        except (gzip.BadGzipFile, zlib.error) as error:
            damage = f"the gzip file is damaged, after {unpacked.tell():,} unpacked bytes: {error}"
        unpacked.flush()
        return mmap.mmap(unpacked.fileno(), 0, access=mmap.ACCESS_READ) if unpacked.tell() else b"", damage


def release(data: Data, start: int, end: int) -> None:
    """Lets the system reclaim pages that were read, so that a capture can be larger than memory."""
    if end > start and isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        # Reading near `start` has mapped the whole of a huge page again.
        start -= start % _HUGE_PAGE
        data.madvise(mmap.MADV_DONTNEED, start, end - start)
