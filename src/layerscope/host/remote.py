"""Runs our Python code on a board, through the user's own ssh. Nothing is installed or written there."""

from __future__ import annotations

import shlex
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Sequence

from layerscope.errors import InputError

PACKAGE = Path(__file__).parent.parent
DEFAULT_PYTHON = "python3"
BOARD_PARTS = ("wire", "host", "errors.py", "text.py", "machine.py", "side_files.py", "system_counters.py")

# On one line and without quotes or `!`, for any login shell. Python 2 can parse it, and so reach the check.
_BOOTSTRAP = (
    "import sys, zlib; "
    'sys.version_info < (3, 8) and sys.exit("layerscope needs Python 3.8 or later on the board"); '
    'exec(zlib.decompress(open(0, "rb", closefd=False).read({size})))'
)

# With `get_data` and `__file__`, `pkgutil.get_data` finds the files that are not Python.
_IMPORTER = """
import importlib.machinery, sys

class ImporterFromMemory:
    files = {files!r}

    def find_spec(self, name, path=None, target=None):
        stem = name.replace(".", "/")
        for origin, is_package in ((stem + "/__init__.py", True), (stem + ".py", False)):
            if origin in self.files:
                return importlib.machinery.ModuleSpec(name, self, origin=origin, is_package=is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__file__ = module.__spec__.origin
        exec(compile(self.files[module.__file__], module.__file__, "exec"), module.__dict__)

    def get_data(self, path):
        return self.files[path]

sys.meta_path.insert(0, ImporterFromMemory())
"""


class Remote(NamedTuple):
    """`destination` is what ssh takes, such as user@board. `python` is a command for the board's shell."""

    destination: str
    ssh: Sequence[str] = ("ssh",)
    python: str = DEFAULT_PYTHON

    def explain_failure(self, status: int) -> str:
        if status == 127:
            return f"{self.ssh[0]} here, or {self.python} there, was not found"
        return f"ssh ended with status {status}"


def board_files(parts: Sequence[str] = BOARD_PARTS) -> dict[str, bytes]:
    """Returns these files and folders of our package, at any depth, under names like `layerscope/text.py`."""
    files = {"layerscope/__init__.py": b""}
    for part in parts:
        for path in (PACKAGE / part, *(PACKAGE / part).rglob("*")):
            if path.suffix in (".py", ".so"):
                files[path.relative_to(PACKAGE.parent).as_posix()] = path.read_bytes()
    return files


def importer_source(files: dict[str, bytes]) -> str:
    """Returns Python source that makes `files` importable from memory."""
    return _IMPORTER.format(files=files)


def start_on_board(remote: Remote, source: str) -> subprocess.Popen[bytes]:
    """Runs `source` on the board, with pipes for its input and output.

    A login script may print first. Wait for a greeting from `source` before you write to its input.
    """
    if not remote.ssh or not remote.destination or remote.destination.startswith("-"):
        raise InputError(f"{remote.destination!r} is not an ssh destination. Put options in --ssh-command")
    packed = zlib.compress(source.encode())
    start = f"{remote.python} -I -B -c {shlex.quote(_BOOTSTRAP.format(size=len(packed)))}"
    ssh = [*remote.ssh, "-T", "-o", "ServerAliveInterval=15", remote.destination, start]
    # ssh stays on our terminal, to ask for a password, but Ctrl-C must not cut the link under the capture.
    command = ["/bin/sh", "-c", 'trap "" INT QUIT TERM HUP; exec "$@"', "layerscope", *ssh]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin
    try:
        # If ssh has failed, the caller finds the end of its output.
        with suppress(BrokenPipeError):
            process.stdin.write(packed)
            process.stdin.flush()
    except BaseException:
        process.kill()
        raise
    return process
