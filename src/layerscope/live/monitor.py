"""Takes the packets of any number of targets on one thread, and gives views of them to another."""

import threading
from collections import defaultdict
from collections.abc import Iterable

from layerscope.trace.readers.armnn.pipe.live.reader import LiveReader
from layerscope.trace.readers.armnn.pipe.live.views import TargetView
from layerscope.trace.readers.armnn.pipe.live.window import WINDOW_BYTES
from layerscope.wire.handlers import PacketHandler
from layerscope.wire.packets import Packet
from layerscope.wire.streams import StreamItem, StreamTracker

ENDED_KEPT = 32


class Monitor(PacketHandler):
    """A packet handler. It reads each full window at once, so that memory stays bounded."""

    def __init__(self, window_bytes: int = WINDOW_BYTES) -> None:
        self._window_bytes = window_bytes
        self._lock = threading.Lock()
        self._trackers: dict[object, StreamTracker] = defaultdict(StreamTracker)
        self._open: dict[object, tuple[int, LiveReader]] = {}
        self._ended: list[TargetView] = []

    def feed(self, data: bytes, connection: object = None) -> None:
        self._take(self._trackers[connection].feed(data), connection)

    def handle(self, packet: Packet, connection: object) -> None:
        self._take(self._trackers[connection].take(packet), connection)

    def closed(self, connection: object) -> None:
        self._take(self._trackers[connection].finish(), connection)
        with self._lock:
            del self._trackers[connection]
            self._end(connection)

    def views(self) -> list[TargetView]:
        """Returns the targets that are connected, and then those that have ended, the latest first."""
        with self._lock:
            return [target.view() for _, target in self._open.values()] + self._ended

    def _take(self, ready: Iterable[StreamItem], connection: object) -> None:
        with self._lock:
            for taken in ready:
                stream, target = self._open.get(connection, (None, None))
                if target is None or stream != taken.stream:
                    self._end(connection)
                    target = LiveReader(self._window_bytes)
                    self._open[connection] = taken.stream, target
                target.take(taken)

    def _end(self, connection: object) -> None:
        if connection in self._open:
            self._ended = [self._open.pop(connection)[1].view(ended=True), *self._ended][:ENDED_KEPT]
