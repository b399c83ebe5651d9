"""A capture file for each target: run.pipe, then run.2.pipe, run.3.pipe and so on."""

from __future__ import annotations

import itertools
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from layerscope.errors import InputError
from layerscope.host.scheduling import ORDINARY


@dataclass
class Capture:
    """One target. The fields from `priority` on are known once it has `closed`."""

    number: int
    pid: int
    process_name: str
    is_arm_nn: bool
    path: Path | None = None
    size: int = 0
    error: str | None = None  # why the file is not complete
    closed: bool = False
    priority: str = ORDINARY  # what its send thread was given
    has_timeline: bool = False
    early_inferences: int = 0  # in the file, but from before the delay or the skip had passed
    dropped_bytes: int = 0
    _fd: int | None = field(default=None, repr=False)

    @property
    def is_readable(self) -> bool:
        return self.size > 0 and self.path is not None and self.path.is_file()

    def write(self, data: bytes) -> None:
        """Unbuffered, so that what has been written survives our death."""
        rest = memoryview(data)
        while rest and self._fd is not None:
            written = os.write(self._fd, rest)
            self.size += written
            rest = rest[written:]

    def close_file(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)


class CaptureFiles:
    """Opens the first file at once, to fail before the command starts. It is emptied only for a target."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self._overwrite = overwrite
        self._suffixes = itertools.count(2)
        self._created = not path.exists()
        if path.is_file() and not overwrite:
            raise InputError(f"{path} exists; choose another name, or overwrite it with --force")
        try:
            exclusive = os.O_EXCL if self._created and not overwrite else 0
            self._first: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | exclusive, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        self._regular = stat.S_ISREG(os.fstat(self._first).st_mode)

    def open(self, capture: Capture) -> None:
        if self._first is not None:
            capture.path, capture._fd, self._first = self._path, self._first, None
            if self._regular and not self._created:
                os.ftruncate(capture._fd, 0)
        elif not self._regular and str(self._path) != os.devnull:
            raise OSError(0, f"{self._path} is no regular file, and can take only one target")
        while capture._fd is None and self._regular:
            capture.path = self._path.with_name(
                f"{self._path.stem}.{next(self._suffixes)}{self._path.suffix}"
            )
            with suppress(FileExistsError):
                flags = os.O_TRUNC if self._overwrite else os.O_EXCL
                capture._fd = os.open(capture.path, os.O_WRONLY | os.O_CREAT | flags, 0o666)

    def close(self) -> None:
        """Leaves no empty file behind if nothing connected."""
        if self._first is not None:
            os.close(self._first)
            self._first = None
            if self._created:
                with suppress(OSError):
                    self._path.resolve().unlink()
