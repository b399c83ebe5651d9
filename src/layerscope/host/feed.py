"""Hands recorded packets to the user's handlers, on a thread of their own."""

from __future__ import annotations

import os
import tempfile
import threading
from contextlib import suppress
from typing import Callable

from layerscope.errors import DecodeError, EncodeError
from layerscope.host import link
from layerscope.host.captures import Capture
from layerscope.host.link import Kind
from layerscope.wire.binary import ByteOrder
from layerscope.wire.handlers import HandlerGroup
from layerscope.wire.packets import Packet, PacketReader

LAG_LIMIT = 1 << 30
Echo = Callable[[Capture, bool, Packet], object]  # the flag is true for a packet that the target was sent
Send = Callable[[Kind, int, bytes], None]


class TargetConnection:
    """A handler's way back to one target. `capture` says which."""

    def __init__(self, capture: Capture, send: Send) -> None:
        self.capture = capture
        self.reader = PacketReader()
        self._send = send
        self._order: ByteOrder | None = None

    def set_byte_order(self, order: ByteOrder) -> None:
        self._order = order

    def return_packet(self, packet: Packet) -> None:
        with suppress(EncodeError):
            data = packet._replace(order=self._order or self.reader.order).encode()
            self._send(Kind.SEND, self.capture.number, data)

    def close(self) -> None:
        self._send(Kind.DETACH, self.capture.number, b"")


class Feed:
    """Packets wait in a temporary file, so slow handlers miss none, cost no memory and hold nothing up."""

    def __init__(self, handlers: HandlerGroup, echo: Echo | None, send: Send) -> None:
        self._handlers = handlers
        self._echo = echo
        self._send = send
        self._connections: dict[int, TargetConnection] = {}
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._written = self._read = 0
        self._ended = self._skipping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="layerscope-handlers", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def open(self, capture: Capture) -> None:
        self._connections[capture.number] = TargetConnection(capture, self._send)

    def put(self, kind: Kind, number: int, payload: bytes) -> None:
        """Raises `OSError` once if it cannot be kept. Then the handlers' streams end there."""
        with self._changed:
            if self._ended:
                return
            if self._written == self._read:
                self._written = self._read = 0
            self._changed.notify()
            try:
                self._append(link.encode(kind, number, payload))
            except OSError:
                self._ended = True
                raise

    def skip_the_rest(self) -> None:
        self._skipping = True

    def close(self) -> None:
        """Waits until the handlers have had every packet."""
        with self._changed:
            self._ended = True
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join()
        self._spool.close()
        for connection in self._connections.values():
            self._handlers.deliver(None, connection)

    def _append(self, message: bytes) -> None:
        if self._written > LAG_LIMIT:
            raise OSError(0, f"they have been behind for {LAG_LIMIT >> 20} MiB")
        if os.pwrite(self._spool.fileno(), message, self._written) < len(message):
            raise OSError(0, "the temporary folder is full")
        self._written += len(message)

    def _run(self) -> None:
        while not self._skipping:
            with self._changed:
                self._changed.wait_for(lambda: self._read < self._written or self._ended)
                if self._read == self._written:
                    return
                self._spool.seek(self._read)
                kind, number, payload = link.read_message(self._spool)
                self._read = self._spool.tell()
            if kind == Kind.CLOSED:
                self._handlers.deliver(None, self._connections.pop(number))
            else:
                self._deliver(self._connections[number], kind == Kind.SENT, payload)

    def _deliver(self, connection: TargetConnection, sent: bool, data: bytes) -> None:
        reader = PacketReader(connection.reader.order) if sent else connection.reader
        # The agent has already said where a stream broke.
        with suppress(DecodeError):
            for packet in reader.feed(data):
                if self._skipping:
                    return
                if self._echo:
                    self._echo(connection.capture, sent, packet)
                if not sent:
                    self._handlers.deliver(packet, connection)
