"""Where a target's bytes go: to a host's socket, to a file, or to both."""

from __future__ import annotations

import socket
import struct
from contextlib import suppress
from io import FileIO

from layerscope.target.threads import log
from layerscope.wire.address import socket_address

_SEND_TIMEOUT = struct.pack("ll", 0, 50_000)
_READ_LIMIT = 1 << 16
# Linux delivers a write of up to 32 KiB in one piece, and GatordMock cannot read a packet that comes in two.
_PACKETS_IN_ONE_PIECE = 8
# A longer queue is written at once: after each write, this thread waits milliseconds for the interpreter.
_LONG_QUEUE = 512


def connect_to_host(name: str) -> socket.socket:
    address = socket_address(name)
    host = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        # A listener whose queue is full would make a blocking connect wait.
        host.setblocking(False)
        host.connect(address)
        host.setblocking(True)
        host.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
    except OSError:
        host.close()
        raise
    return host


class Connection:
    """The file gets the same bytes as the host. If one of them fails, the other gets the rest of the stream.

    A failure of the only one raises `OSError`. With neither, it takes every byte and keeps none.
    """

    def __init__(self, host: socket.socket | None = None, file: FileIO | None = None) -> None:
        self.host = host
        self.file = file

    def send(self, packets: list[bytes]) -> int:
        """Returns how many bytes were taken."""
        if self.host is None:
            return (self.file.write(b"".join(packets)) or 0) if self.file else sum(map(len, packets))
        count = len(packets) if len(packets) >= _LONG_QUEUE else _PACKETS_IN_ONE_PIECE
        try:
            taken = self.host.sendmsg(packets[:count])
        except OSError as error:
            self._on_host_error(error)
            return 0
        if self.file:
            self._copy(self.file, b"".join(packets[:count])[:taken])
        return taken

    def receive(self) -> bytes:
        """Returns the bytes that have arrived, without waiting."""
        if self.host is None:
            return b""
        try:
            if data := self.host.recv(_READ_LIMIT, socket.MSG_DONTWAIT):
                return data
            raise ConnectionResetError("the collector has left")
        except OSError as error:
            self._on_host_error(error)
            return b""

    def stop_waiting(self) -> None:
        """Leaves the host if there is a file. Otherwise it makes room for the last packets."""
        if self.host and self.file:
            self.host.close()
            self.host = None
        elif self.host:
            # The system allows twice its default buffer, and keeps the bytes for a host that wakes later.
            with suppress(OSError):
                size = self.host.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
                self.host.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * size)

    def has_unread(self) -> bool:
        """Whether bytes that were sent still wait for the host."""
        if self.host is None:
            return False
        import fcntl
        import termios

        return any(fcntl.ioctl(self.host, termios.TIOCOUTQ, bytes(4)))

    def close(self) -> None:
        """Also releases a forked child's copy, without disturbing the parent's."""
        if self.host:
            self.host.close()
        if self.file:
            with suppress(OSError):
                self.file.close()

    def _on_host_error(self, error: OSError) -> None:
        if isinstance(error, BlockingIOError):
            return  # it is only not ready
        if self.file is None:
            raise error
        self.stop_waiting()

    def _copy(self, file: FileIO, data: bytes) -> None:
        try:
            while data:
                data = data[file.write(data) or 0 :]
        except OSError as error:
            log.warning("layerscope's copy of the capture stops here: %s", error)
            self.file = None
            with suppress(OSError):
                file.close()
