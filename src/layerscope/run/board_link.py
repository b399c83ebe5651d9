"""Runs passes on a board, through ssh. All files go into one temporary folder, removed at the end."""

import os
import subprocess
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.host.link import wait_for_greeting
from layerscope.host.remote import BOARD_PARTS, DEFAULT_PYTHON, Remote, board_files, start_on_board
from layerscope.run.device.board import receive, send
from layerscope.run.device.supervisor import PassProgress, Supervisor
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, PassResult, RunError, Task

_BLOCK = 8 << 20
_SECONDS_TO_CLEAN_UP = 10

# The drivers are child processes, which cannot import from their parent's memory.
_START = """
import os, signal, sys, tempfile
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, lambda *_: sys.exit(1))
with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
    for name, content in {files!r}.items():
        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
        with open(os.path.join(folder, name), "wb") as file:
            file.write(content)
    sys.path.insert(0, folder)
    from layerscope.run.device.board import serve
    serve(folder, sys.executable if {python_was_chosen} else None)
"""


class BoardLink:
    """Has the methods of a `Supervisor`, and passes them on to one on the board."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        files = board_files((*BOARD_PARTS, "run/__init__.py", "run/device"))
        source = _START.format(files=files, python_was_chosen=remote.python != DEFAULT_PYTHON)
        self._process = start_on_board(remote, source)
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            with suppress(EOFError):  # `_receive` says why
                wait_for_greeting(self._replies)
            self._folder = self._receive()[0]["folder"]
        except BaseException:
            self._process.kill()
            self.close()
            raise

    def add_file(self, path: str, name: str) -> str:
        with open(path, "rb") as file:
            # An empty file needs one message too.
            for _ in range(os.path.getsize(path) // _BLOCK + 1):
                self._send({"file": f"files/{name}"}, file.read(_BLOCK))
                self._receive()
        return f"{self._folder}/files/{name}"

    def run(self, task: Task, progress: PassProgress) -> PassResult:
        self._send({"task": task._asdict()})
        while True:
            message, blocks = self._receive()
            if "outcome" in message:
                return PassResult(PassOutcome(*message["outcome"]), *blocks)
            progress(message["done"])

    def close(self) -> None:
        """The end of its input tells the board to stop and to remove its folder."""
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        try:
            self._process.wait(_SECONDS_TO_CLEAN_UP)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send(self, message: dict[str, Any], *blocks: bytes) -> None:
        # The next `_receive` reports a link that has gone.
        with suppress(BrokenPipeError):
            send(self._requests, message, *blocks)

    def _receive(self) -> tuple[dict[str, Any], list[bytes]]:
        try:
            message, blocks = receive(self._replies)
        except EOFError:
            cause = self._remote.explain_failure(self._process.wait())
            raise LayerscopeError(f"cannot run on {self._remote.destination}: {cause}") from None
        if "error" in message:
            raise (MissingRuntimeError if message["missing"] else RunError)(message["error"])
        return message, blocks


def open_device(
    ssh: str | Remote | None, python: str | None
) -> AbstractContextManager[Supervisor | BoardLink]:
    if ssh is None:
        return nullcontext(Supervisor(python))
    remote = Remote(ssh) if isinstance(ssh, str) else ssh
    return closing(BoardLink(remote._replace(python=python or remote.python)))
