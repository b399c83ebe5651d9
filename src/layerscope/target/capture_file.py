"""Chooses the file that a profiler writes, so that no process of a run replaces what another has written."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from threading import current_thread, main_thread
from time import monotonic_ns

from layerscope.errors import DecodeError
from layerscope.target.threads import worker_parent
from layerscope.wire.conventions import RUN_PREFIX
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import PacketReader

_START_SIZE = 1 << 20


def open_capture(path: Path, forked: bool) -> tuple[FileIO, str | None]:
    """Returns the file, and the text of `Attribute.RUN` if it has one.

    Takes NAME.PID.pipe in place of `path` if that is in use, or another process of this run wrote it.
    """
    if path.exists() and not path.is_file():
        if forked:
            raise OSError(errno.EBUSY, "the parent process has it")
        return FileIO(path, "a"), None
    run = _run_text(_MAIN)
    # Appending, so that the file is emptied only once it is known to be ours.
    file = FileIO(path, "a")
    try:
        is_free = _lock(file)
        main, writer = _origin_of(path)
        is_of_this_run = main in (_MAIN, *_ancestors())
        # The jobs of a pool share a process or a thread, so only the main thread replaces its own file.
        is_own = writer == os.getpid() and _is_main() and current_thread() is main_thread()
        if is_free and not forked and (is_own or not is_of_this_run):
            file.truncate(0)
            return file, run
    except OSError:
        file.close()
        raise
    file.close()
    if not is_of_this_run:
        main = None if _is_main() else _MAIN  # an unrelated program has the name
    return _open_beside(path), _run_text(main) if main else None


def _run_text(main: str) -> str:
    return f"{RUN_PREFIX}{main}-{monotonic_ns()}"


def _open_beside(path: Path) -> FileIO:
    number = 1
    while True:
        ending = f"-{number}" if number > 1 else ""
        with suppress(FileExistsError):
            return FileIO(path.with_name(f"{path.stem}.{os.getpid()}{ending}{path.suffix}"), "x")
        number += 1


def _lock(file: FileIO) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        pass  # some systems and file systems have no locks
    return True


def _origin_of(path: Path) -> tuple[str | None, int | None]:
    """Returns the main process of the run that wrote a capture, and the pid of the writer."""
    with suppress(OSError, DecodeError), path.open("rb") as file:
        start = file.read(_START_SIZE)
        run = re.search(f"{RUN_PREFIX}([0-9]+-[0-9]+)-".encode(), start)
        if run and (first := next(PacketReader().feed(start), None)):
            return run[1].decode(), StreamMetadata.from_packet(first).pid
    return None, None


def _identify(pid: int) -> tuple[str, int]:
    """Returns a name for the process that no later one has, and its parent. Without /proc, a pid must do."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return f"{pid}-0", 0
    return f"{pid}-{int(fields[19])}", int(fields[1])


def _ancestors() -> Iterator[str]:
    pid = os.getppid()
    while pid:
        name, pid = _identify(pid)
        yield name


def _is_main() -> bool:
    return _identify(os.getpid())[0] == _MAIN


# A forked child inherits it.
_MAIN = _identify(worker_parent() or os.getpid())[0]
