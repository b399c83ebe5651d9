"""Starts the agent: as a child of this process, or on a board through the user's own ssh."""

from __future__ import annotations

import json
import os
import shlex
import socket
import subprocess
import sys
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple, Sequence

from layerscope.errors import InputError

_PACKAGE = Path(__file__).parent.parent
_LINK_BUFFER = 1 << 20

_LOCAL = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from layerscope.host.agent import main; main(*map(int, sys.argv[2:]))"
)

# On one line and without quotes or `!`, for any login shell. Python 2 can parse it, and so reach the check.
_REMOTE = (
    "import sys, zlib; "
    'sys.version_info < (3, 8) and sys.exit("layerscope needs Python 3.8 or later on the board"); '
    'exec(zlib.decompress(open(0, "rb", closefd=False).read({size})))'
)

# Imports our modules from memory, so that nothing is written on the board.
_LOADER = """
import importlib.machinery, json, sys
SOURCES = json.loads({sources!r})

class FromMemory:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), module.__dict__)

sys.meta_path.insert(0, FromMemory())
from layerscope.host.agent import main
main(0, 1, True)
"""


class Remote(NamedTuple):
    """`destination` is what ssh takes, such as user@board. `python` is a command for the board's shell."""

    destination: str
    ssh: Sequence[str] = ("ssh",)
    python: str = "python3"


class AgentProcess(NamedTuple):
    """`preamble` must be written first, and the plan only after the agent's greeting."""

    process: subprocess.Popen[bytes]
    reader: IO[bytes]
    writer: IO[bytes]
    preamble: bytes = b""


def start_local(log: IO[Any] | None) -> AgentProcess:
    if sys.platform != "linux":
        raise InputError("Arm NN's socket exists only on Linux; record on a Linux machine with --ssh")
    # A socket moves bulk data with less work than a pipe.
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LINK_BUFFER)
    (link_in, writer), reader, link_out = os.pipe(), ours.detach(), theirs.detach()
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        _LOCAL,
        str(_PACKAGE.parent),
        str(link_in),
        str(link_out),
        "0",
    ]
    try:
        for fd in (link_in, link_out):
            os.set_inheritable(fd, True)
        stdin = None if log is None else subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=stdin, stdout=log, stderr=log, close_fds=False)
    finally:
        os.close(link_in)
        os.close(link_out)
    return AgentProcess(process, open(reader, "rb"), open(writer, "wb"))


def start_remote(remote: Remote) -> AgentProcess:
    if not remote.ssh or not remote.destination or remote.destination.startswith("-"):
        raise InputError(f"{remote.destination!r} is no ssh destination; ssh's options go in --ssh-command")
    bundle = zlib.compress(_LOADER.format(sources=json.dumps(_sources())).encode())
    start = f"{remote.python} -I -B -c {shlex.quote(_REMOTE.format(size=len(bundle)))}"
    ssh = [*remote.ssh, "-T", "-o", "ServerAliveInterval=15", remote.destination, start]
    # ssh stays on our terminal, to ask for a password, but Ctrl-C must not cut the link under the capture.
    command = ["/bin/sh", "-c", 'trap "" INT QUIT TERM HUP; exec "$@"', "layerscope", *ssh]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout and process.stdin
    return AgentProcess(process, process.stdout, process.stdin, bundle)


def _sources() -> dict[str, str]:
    paths = [*_PACKAGE.glob("wire/*.py"), *_PACKAGE.glob("host/*.py"), _PACKAGE / "errors.py"]
    paths.append(_PACKAGE / "text.py")
    sources = {"layerscope": ""}
    for path in paths:
        parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
        sources[".".join(part for part in parts if part != "__init__")] = path.read_text(encoding="utf-8")
    return sources
