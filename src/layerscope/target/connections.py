"""Where a target's bytes go: to a host's socket, to a file, or to both."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from layerscope.target.threads import log
from layerscope.wire.address import socket_address

_SEND_TIMEOUT = struct.pack("ll", 0, 50_000)
_READ_LIMIT = 1 << 16
# Linux delivers a write of up to 32 KiB in one piece, and GatordMock cannot read a packet that comes in two.
_PACKETS_IN_ONE_PIECE = 8
# A longer queue is written at once: after each write, this thread waits milliseconds for the interpreter.
_LONG_QUEUE = 512


class Connection:
    """Takes every byte and keeps none, which is file-only mode without a file. Failures raise `OSError`."""

    has_host = False
    outlives_host = False

    def send(self, packets: list[bytes]) -> int:
        """Returns how many bytes were taken. Only a host may take fewer than all."""
        return sum(map(len, packets))

    def receive(self) -> bytes:
        """Returns the bytes that have arrived, without waiting."""
        return b""

    def stop_waiting(self) -> None:
        """Gives up waiting for the host, and makes room for the last packets."""

    def has_unread(self) -> bool:
        """Whether bytes that were sent still wait for the host."""
        return False

    def close(self) -> None:
        """Also releases a forked child's copy, without disturbing the parent's."""


class SocketConnection(Connection):
    has_host = True

    def __init__(self, name: str) -> None:
        address = socket_address(name)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            # A listener whose queue is full would make a blocking connect wait.
            self._socket.setblocking(False)
            self._socket.connect(address)
            self._socket.setblocking(True)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
        except OSError:
            self._socket.close()
            raise

    def send(self, packets: list[bytes]) -> int:
        count = len(packets) if len(packets) >= _LONG_QUEUE else _PACKETS_IN_ONE_PIECE
        try:
            return self._socket.sendmsg(packets[:count])
        except BlockingIOError:
            return 0

    def receive(self) -> bytes:
        try:
            data = self._socket.recv(_READ_LIMIT, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return b""
        if not data:
            raise ConnectionResetError("the collector has left")
        return data

    def stop_waiting(self) -> None:
        # The system allows twice its default buffer, and keeps the bytes for a host that wakes after we left.
        with suppress(OSError):
            size = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * size)

    def has_unread(self) -> bool:
        import fcntl
        import termios

        return any(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))

    def close(self) -> None:
        self._socket.close()


class FileConnection(Connection):
    def __init__(self, file: FileIO) -> None:
        self._file = file

    def send(self, packets: list[bytes]) -> int:
        return self._file.write(b"".join(packets)) or 0

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class CopyingConnection(Connection):
    """The file gets the same bytes as the host, and the rest of the stream once the host has gone."""

    def __init__(self, host: Connection, file: Connection) -> None:
        self.has_host = self.outlives_host = True
        self._host = host
        self._file: Connection | None = file

    def send(self, packets: list[bytes]) -> int:
        if self._file and not self.has_host:
            return self._file.send(packets)
        taken = 0
        with self._continuing_without_host():
            taken = self._host.send(packets)
        self._copy(b"".join(packets)[:taken] if taken else b"")
        return taken

    def receive(self) -> bytes:
        with self._continuing_without_host():
            return self._host.receive()
        return b""

    def stop_waiting(self) -> None:
        if self._file is None:
            self._host.stop_waiting()
        else:
            self._host.close()
            self._host, self.has_host = Connection(), False

    def has_unread(self) -> bool:
        return self._host.has_unread()

    def close(self) -> None:
        self._host.close()
        if self._file:
            self._file.close()

    @contextmanager
    def _continuing_without_host(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            if self._file is None:
                raise
            self.stop_waiting()

    def _copy(self, data: bytes) -> None:
        try:
            while data and self._file:
                data = data[self._file.send([data]) :]
        except OSError as error:
            log.warning("layerscope's copy of the capture stops here: %s", error)
            file, self._file, self.outlives_host = self._file, None, False
            if file:
                file.close()
