"""A capture file for each target: run.pipe, then run.2.pipe, run.3.pipe and so on.

The profiled program may write files of the same names. Those are never removed or replaced.
"""

from __future__ import annotations

import fcntl
import itertools
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from layerscope.errors import InputError
from layerscope.host.scheduling import ORDINARY
from layerscope.host.system_file import SystemFile, SystemTotals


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
    is_preloaded: bool = False  # our library took effect in it
    has_timeline: bool = False
    early_inferences: int = 0  # in the file, but from before the delay or the skip had passed
    dropped_bytes: int = 0  # by the agent
    has_lost_data: bool = False  # the agent or our library dropped some, or it broke the protocol
    system: SystemTotals = field(default_factory=SystemTotals, repr=False)
    system_file: SystemFile | None = field(default=None, repr=False)
    fd: int | None = field(default=None, repr=False)

    @property
    def is_readable(self) -> bool:
        return self.size > 0 and self.path is not None and self.path.is_file()

    def write(self, data: bytes) -> None:
        """Writes without a buffer, so that the data survives if we are killed."""
        rest = memoryview(data)
        while rest and self.fd is not None:
            written = os.write(self.fd, rest)
            self.size += written
            if self.system_file:
                self.system_file.check(rest[:written])
            rest = rest[written:]

    def write_system_counters(self, packets: bytes) -> None:
        self.system.add(packets)
        if self.system_file:
            self.system_file.write(packets)

    def close_file(self) -> None:
        if self.system_file:
            self.system_file.close()
        fd, self.fd = self.fd, None
        if fd is not None:
            os.close(fd)


class CaptureFiles:
    """Opens the first file at once, to fail before the command starts. It is emptied only for a target."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.is_file() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or overwrite it with --force")
        self._path = path
        self._overwrite = overwrite
        self._names = _numbered_names(path)
        self._is_new = not path.exists()
        try:
            self._first = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        self._is_regular = path.is_file()
        self._earlier = {each: _version(each) for each in (path, *_numbered_files(path))}
        self._replaceable = self._earlier if overwrite else {path: self._earlier[path]}
        self._inodes: dict[Path, int] = {}

    def open(self, capture: Capture) -> None:
        if self._is_regular:
            while capture.fd is None:
                capture.path = next(self._names)
                capture.fd = self._claim(capture.path)
            capture.system_file = SystemFile(str(capture.path), self._overwrite)
        elif capture.number == 1:
            capture.path, capture.fd = self._path, os.dup(self._first)
        elif str(self._path) != os.devnull:
            raise OSError(0, f"{self._path} is not a regular file, and can take only one target")

    def close(self, captures: list[Capture]) -> list[str]:
        """Checks that each capture is still ours. Returns what the user should know about the other files."""
        for capture in captures:
            if capture.path in self._inodes:
                capture.error = capture.error or self._damage(capture.path, capture.size)
        remarks = self._leave_other_files() if self._is_regular else []
        os.close(self._first)
        return remarks

    def _claim(self, path: Path) -> int | None:
        """Opens a file for us alone, unless somebody else has written it. `Profiler` takes the same lock."""
        try:
            if path not in self._replaceable:
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            elif not path.exists():
                fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            elif _version(path) != self._replaceable[path]:
                return None
            else:
                # The first file stays locked until the whole recording ends.
                fd = os.dup(self._first) if path == self._path else os.open(path, os.O_WRONLY)
        except FileExistsError:
            return None
        if not _lock(fd):
            os.close(fd)
            return None
        os.ftruncate(fd, 0)
        self._inodes[path] = os.fstat(fd).st_ino
        return fd

    def _damage(self, path: Path, size: int) -> str | None:
        version = _version(path)
        if version is None:
            return f"{path} was removed or renamed during the recording"
        if version[:2] != (self._inodes[path], size):
            return f"another program wrote to {path} during the recording, so it does not hold our capture"
        return None

    def _leave_other_files(self) -> list[str]:
        remarks = []
        unchanged = [path for path, old in self._earlier.items() if old == _version(path)]
        if self._path in unchanged and self._is_new:
            unchanged.remove(self._path)
            if self._path not in self._inodes and _lock(self._first):
                with suppress(OSError):
                    self._path.resolve().unlink()
        elif self._path.exists() and self._path not in (*unchanged, *self._inodes):
            remarks.append(f"the command, or another program, wrote {self._path} itself. That file is kept")
        if unchanged:
            remarks.append(f"these files are from before this recording: {', '.join(map(str, unchanged))}")
        return remarks


def _numbered_names(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}.{number}{path.suffix}")


def _numbered_files(path: Path) -> list[Path]:
    """An earlier recording of more targets leaves files that `report run*.pipe` would mix in."""
    numbered = re.compile(rf"{re.escape(path.stem)}\.[0-9]{{1,3}}{re.escape(path.suffix)}")
    return sorted(each for each in path.parent.glob("*") if numbered.fullmatch(each.name) and each.is_file())


def _version(path: Path) -> tuple[int, int, int] | None:
    """Changes when the file is written or replaced."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _lock(fd: int) -> bool:
    """Returns False if another program holds the file. A file system without locks cannot tell."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
