"""Starts the agent: as a child of this process, or on a board."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from typing import IO, Any, NamedTuple

from layerscope.errors import InputError
from layerscope.host.remote import PACKAGE, Remote, board_files, importer_source, start_on_board

_LINK_BUFFER = 1 << 20
_LOCAL_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from layerscope.host.agent import main; main(int(sys.argv[2]), int(sys.argv[3]), remote=False)"
)
_REMOTE_START = "from layerscope.host.agent import main; main(0, 1, remote=True)"


class AgentProcess(NamedTuple):
    """The agent, and our ends of the link to it."""

    process: subprocess.Popen[bytes]
    reader: IO[bytes]
    writer: IO[bytes]


def start_local(log: IO[Any] | None) -> AgentProcess:
    if sys.platform != "linux":
        raise InputError("Arm NN's socket exists only on Linux. Record on a Linux machine with --ssh")
    # A socket moves bulk data with less work than a pipe.
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LINK_BUFFER)
    link_in, writer = os.pipe()
    with theirs, open(link_in, "rb"):
        os.set_inheritable(link_in, True)
        theirs.set_inheritable(True)
        arguments = [str(PACKAGE.parent), str(link_in), str(theirs.fileno())]
        command = [sys.executable, "-I", "-S", "-c", _LOCAL_START, *arguments]
        stdin = None if log is None else subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=stdin, stdout=log, stderr=log, close_fds=False)
    return AgentProcess(process, open(ours.detach(), "rb"), open(writer, "wb"))


def start_remote(remote: Remote) -> AgentProcess:
    process = start_on_board(remote, importer_source(board_files()) + _REMOTE_START)
    assert process.stdout and process.stdin
    return AgentProcess(process, process.stdout, process.stdin)
