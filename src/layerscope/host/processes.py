"""What Linux tells about processes: who is on a socket, who started whom, and which thread sent what."""

from __future__ import annotations

import os
import socket
import struct

from layerscope.host.sensors import read_file

CREDENTIALS = struct.Struct("iII")
_DEEPEST_TREE = 1024


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Returns the pid and the uid at the other end. The pid is 0 for a process that we cannot see."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    pid, uid, _ = CREDENTIALS.unpack(raw)
    return pid, uid


def _parent_of(pid: int) -> int:
    # The name, in brackets before these fields, can hold anything.
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[1]) if fields else 0


def is_descendant(pid: int) -> bool:
    for _ in range(_DEEPEST_TREE):
        pid = _parent_of(pid)
        if pid in (0, os.getpid()):
            break
    return pid == os.getpid()


def descendants() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and is_descendant(int(name))]


def threads_that_wrote(pid: int, size: int, writes: int) -> list[int] | None:
    """Returns the threads, the main one aside, that have written just that. None if Linux does not tell."""
    if not os.access(f"/proc/{pid}/task/{pid}/io", os.R_OK):
        return None
    wanted = {b"wchar: %d" % size, b"syscw: %d" % writes}
    try:
        threads = [int(name) for name in os.listdir(f"/proc/{pid}/task") if int(name) != pid]
    except OSError:
        return []
    return [tid for tid in threads if wanted <= set(read_file(f"/proc/{pid}/task/{tid}/io").splitlines())]
