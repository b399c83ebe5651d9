"""Carries a remote command's input and output over the link."""

from __future__ import annotations

import os
import subprocess

from layerscope.host.link import Kind, Outbox

_READ_SIZE = 1 << 16
# Past this the command waits, as it would under plain ssh, so its output never crowds out the capture.
_HELD_LIMIT = 1 << 20


class Relay:
    def __init__(self, process: subprocess.Popen[bytes], outbox: Outbox) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._stdin = process.stdin
        self._outputs = {process.stdout.fileno(): Kind.STDOUT, process.stderr.fileno(): Kind.STDERR}
        self._outbox = outbox
        self._input = b""
        for fd in (self._stdin.fileno(), *self._outputs):
            os.set_blocking(fd, False)
        outbox.put(Kind.WANT_STDIN)

    def readable(self) -> list[int]:
        return list(self._outputs) if self._outbox.held[0] < _HELD_LIMIT else []

    def writable(self) -> list[int]:
        return [self._stdin.fileno()] if self._input else []

    def give_input(self, data: bytes) -> None:
        self._input = data
        if not data:
            self._stdin.close()

    def serve(self, fd: int) -> None:
        if fd in self._outputs:
            self._read(fd, _READ_SIZE)
        elif self._input:
            self._write()

    def drain(self) -> None:
        for fd in list(self._outputs):
            self._read(fd, _HELD_LIMIT)

    def _read(self, fd: int, size: int) -> None:
        try:
            data = os.read(fd, size)
        except BlockingIOError:
            return
        if data:
            self._outbox.put(self._outputs[fd], 0, data)
        else:
            del self._outputs[fd]

    def _write(self) -> None:
        try:
            self._input = self._input[os.write(self._stdin.fileno(), self._input) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._input = b""
            return
        if not self._input:
            self._outbox.put(Kind.WANT_STDIN)
