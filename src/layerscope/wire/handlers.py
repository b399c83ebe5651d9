"""Two ways to act on packets, shared by both ends of the pipe.

A `CommandRegistry` picks the one function that acts on a packet. A `PacketHandler` watches packets, and a
`HandlerGroup` calls any number of them.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Callable, Collection, Iterable, NamedTuple, Protocol

from layerscope.errors import DecodeError, EncodeError
from layerscope.wire.binary import ByteOrder, Version
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import FAMILY_SHIFT, KIND_MASK, Header, Packet

CommandHandler = Callable[[Packet], object]

FAILURES_KEPT = 16
_FIRST_VERSION = Version()
_log = logging.getLogger("layerscope")


def make_header(family: int, packet_id: int) -> int:
    if not (0 <= family < 64 and 0 <= packet_id < 1024):
        raise EncodeError(f"a family is 0 to 63 and an id 0 to 1023, not {family} and {packet_id}")
    return family << FAMILY_SHIFT | packet_id << 16


class CommandRegistry:
    """Picks a packet's handler by its family, its id, and the version that the stream's metadata gives it.

    A packet that the metadata does not list is at 1.0.0. It goes to the newest handler that has the same
    major version and is not newer than the packet. Versions belong to a stream, so each needs a registry.
    """

    def __init__(self) -> None:
        self.versions: dict[int, Version] = {}
        self._handlers: dict[int, dict[Version, CommandHandler]] = {}

    def register(self, header: int, handler: CommandHandler, version: Version = _FIRST_VERSION) -> None:
        """Replaces any earlier handler. `header` is a `Header`, or `make_header(family, packet_id)`."""
        if header & ~KIND_MASK:
            raise EncodeError(
                f"{header:#010x} is not a header: build one with make_header(family, packet_id)"
            )
        self._handlers.setdefault(header, {})[Version(*version)] = handler

    def update(self, other: CommandRegistry) -> None:
        """Takes over the handlers of `other`, which win over this registry's own."""
        for header, by_version in other._handlers.items():
            self._handlers.setdefault(header, {}).update(by_version)

    def packet_versions(self) -> tuple[tuple[int, Version], ...]:
        """Returns the newest version that is handled of each header, in the form that metadata lists them."""
        return tuple((int(header), max(by_version)) for header, by_version in self._handlers.items())

    def find(self, header: int) -> CommandHandler | None:
        kind = header & KIND_MASK
        by_version = self._handlers.get(kind, {})
        wanted = self.versions.get(kind, _FIRST_VERSION)
        if wanted in by_version:
            return by_version[wanted]
        older = [version for version in by_version if version.major == wanted.major and version < wanted]
        return by_version[max(older)] if older else None

    def dispatch(self, packet: Packet) -> bool:
        """Calls the packet's handler, and says whether there was one. Its exceptions pass through."""
        if packet.kind == Header.STREAM_METADATA:
            # Bad metadata is for its handler to report.
            with suppress(DecodeError):
                listed = StreamMetadata.from_packet(packet).packet_versions
                self.versions = {header & KIND_MASK: version for header, version in listed}
                # The magic number, not the table, says how to read the packet that holds the table.
                self.versions.pop(Header.STREAM_METADATA, None)
        handler = self.find(packet.header)
        if handler is not None:
            handler(packet)
        return handler is not None


class HandlerConnection(Protocol):
    """A handler's way back to the target. One hashable object for each stream, which never blocks."""

    def set_byte_order(self, order: ByteOrder) -> None:
        """Sets the order in which the headers of returned packets are written."""

    def return_packet(self, packet: Packet) -> None:
        """Hands a packet to the target, as if the host had sent it."""

    def close(self) -> None:
        """Ends the stream. Packets that were sent before still reach the handlers."""


class PacketHandler(Protocol):
    """Watches the packets that a target sends. Subclass it, or write any class with a `handle` method."""

    headers: Collection[int] = ()
    """The headers that it accepts, whatever their stream id. None at all means every packet."""

    def handle(self, packet: Packet, connection: HandlerConnection) -> None: ...

    def closed(self, connection: HandlerConnection) -> None:
        """Is called once, after the last packet of that connection."""
        return None


class CommandDispatcher(PacketHandler):
    """Runs a registry as a packet handler. Each stream gets its own copy, since it has its own versions."""

    def __init__(self, commands: CommandRegistry) -> None:
        self._commands = commands
        self._registries: dict[HandlerConnection, CommandRegistry] = {}

    def handle(self, packet: Packet, connection: HandlerConnection) -> None:
        if connection not in self._registries:
            self._registries[connection] = CommandRegistry()
            self._registries[connection].update(self._commands)
        self._registries[connection].dispatch(packet)

    def closed(self, connection: HandlerConnection) -> None:
        self._registries.pop(connection, None)


class HandlerFailure(NamedTuple):
    """`packet` is None where it was `closed` that raised."""

    handler: PacketHandler
    packet: Packet | None
    error: BaseException


class HandlerGroup:
    """Calls handlers on the caller's thread. One that raises is counted, and still gets the next packet.

    If the group is `interruptible`, a KeyboardInterrupt reaches the caller.
    """

    def __init__(
        self,
        handlers: Iterable[PacketHandler],
        commands: CommandRegistry | None = None,
        interruptible: bool = False,
    ) -> None:
        if commands:
            handlers = [*handlers, CommandDispatcher(commands)]
        self._interruptible = interruptible
        self.failure_count = 0
        self.failures: list[HandlerFailure] = []  # the first few
        self._logged: set[int] = set()
        self._handlers = [
            (handler, frozenset(header & KIND_MASK for header in getattr(handler, "headers", None) or ()))
            for handler in handlers
        ]
        for handler, _ in self._handlers:
            if isinstance(handler, type) or not callable(getattr(handler, "handle", None)):
                raise TypeError(f"{handler!r} is not an object with a handle(packet, connection) method")

    def accepts(self, packet: Packet) -> bool:
        return any(not kinds or packet.kind in kinds for _, kinds in self._handlers)

    def deliver(self, packet: Packet | None, connection: HandlerConnection) -> None:
        """A `packet` of None tells the handlers that the connection has closed."""
        for handler, kinds in self._handlers:
            try:
                if packet is None:
                    if hasattr(handler, "closed"):
                        handler.closed(connection)
                elif not kinds or packet.kind in kinds:
                    handler.handle(packet, connection)
            except BaseException as error:
                if self._interruptible and isinstance(error, KeyboardInterrupt):
                    raise
                self._note(HandlerFailure(handler, packet, error))

    def _note(self, failure: HandlerFailure) -> None:
        self.failure_count += 1
        if len(self.failures) < FAILURES_KEPT:
            self.failures.append(failure)
        if id(failure.handler) not in self._logged:
            self._logged.add(id(failure.handler))
            _log.error(
                "The packet handler %s failed on %s. Its later failures are only counted.",
                type(failure.handler).__name__,
                failure.packet.name if failure.packet else "the end of the stream",
                exc_info=failure.error,
            )
