"""Hands the packets that a target sends to its local packet handlers, and takes their answers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from layerscope.target.handler_runner import HandlerRunner
from layerscope.target.template import ORDER
from layerscope.wire.binary import ByteOrder
from layerscope.wire.packets import Packet, PacketReader

# For a handler that lags. Meanwhile spans wait in the backlog, and the application runs on.
_HANDLER_TIMEOUT = 10.0


class LocalStream:
    """The `HandlerConnection` of one stream."""

    def __init__(self, runner: HandlerRunner, wake: Callable[[], None]) -> None:
        self.returned: deque[Packet] = deque()
        self.is_closed = False
        self._runner, self._wake = runner, wake
        self._reader = PacketReader(ORDER)
        self._order: ByteOrder | None = None

    def deliver(self, data: bytes) -> None:
        for packet in self._reader.feed(data):
            self._runner.submit(packet, self, 0 if self._runner.dropped else _HANDLER_TIMEOUT)

    def set_byte_order(self, order: ByteOrder) -> None:
        self._order = order

    def return_packet(self, packet: Packet) -> None:
        self.returned.append(packet._replace(order=self._order or packet.order))
        self._wake()

    def close(self) -> None:
        self.is_closed = True
        self._wake()
