"""Hands the packets that a target sends to its local packet handlers, and takes their answers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from layerscope.target.handler_runner import HandlerRunner
from layerscope.target.template import ORDER
from layerscope.wire.binary import ByteOrder
from layerscope.wire.handlers import PacketHandler
from layerscope.wire.packets import Packet, PacketReader

# For a handler that lags. Meanwhile spans wait in the backlog, and the application runs on.
_HANDLER_TIMEOUT = 10.0


class _Stream:
    """The `HandlerConnection` of one stream."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.reader = PacketReader(ORDER)
        self.returned: deque[Packet] = deque()
        self.is_closed = False
        self._order: ByteOrder | None = None
        self._wake = wake

    def set_byte_order(self, order: ByteOrder) -> None:
        self._order = order

    def return_packet(self, packet: Packet) -> None:
        self.returned.append(packet._replace(order=self._order or packet.order))
        self._wake()

    def close(self) -> None:
        self.is_closed = True
        self._wake()


class LocalHandlers:
    def __init__(self, handlers: Sequence[PacketHandler], wake: Callable[[], None]) -> None:
        self._runner = HandlerRunner(handlers)
        self._wake = wake
        self._stream = _Stream(wake)

    @property
    def wants_close(self) -> bool:
        return self._stream.is_closed

    def deliver(self, data: bytes) -> None:
        for packet in self._stream.reader.feed(data):
            self._runner.submit(packet, self._stream, 0 if self._runner.dropped else _HANDLER_TIMEOUT)

    def returned(self) -> Iterator[Packet]:
        for _ in range(len(self._stream.returned)):
            yield self._stream.returned.popleft()

    def end_stream(self) -> None:
        self._runner.end(self._stream)
        self._stream = _Stream(self._wake)

    def finish(self) -> None:
        self._runner.close(0 if self._runner.dropped else 6 * _HANDLER_TIMEOUT)
