"""What `record` prints about packets as they pass."""

from collections.abc import Callable
from contextlib import suppress

from layerscope.errors import DecodeError
from layerscope.host.captures import Capture
from layerscope.text import aligned
from layerscope.wire.counter_directory import Counter, CounterDirectory
from layerscope.wire.handlers import HandlerConnection, PacketHandler
from layerscope.wire.messages import decode_message
from layerscope.wire.packets import Header, Packet

_BYTES_PER_LINE = 32


def echo(capture: Capture, sent: bool, packet: Packet) -> None:
    """Prints the packet's name and its bytes, and for a selection or a sample its values."""
    direction = "TX" if sent else "RX"
    head = f"{direction} {capture.number} {packet.header:08x} {packet.name}, {len(packet.body)} bytes"
    if packet.kind in (Header.PERIODIC_COUNTER_SELECTION, Header.PERIODIC_COUNTER_CAPTURE):
        with suppress(DecodeError):
            head += f": {decode_message(packet)}"
    starts = range(0, len(packet.body), _BYTES_PER_LINE)
    _print([head, *("    " + packet.body[at : at + _BYTES_PER_LINE].hex(" ", -4) for at in starts)])


class CounterLister(PacketHandler):
    """Prints the directories that a script asks for. The one that comes unasked, only if `wanted`."""

    headers = (Header.COUNTER_DIRECTORY,)

    def __init__(self, wanted: bool) -> None:
        self.when_listed: Callable[[], object] = lambda: None
        self._wanted = wanted
        self._known: set[HandlerConnection] = set()

    def handle(self, packet: Packet, connection: HandlerConnection) -> None:
        if self._wanted or connection in self._known:
            try:
                _print(_table(CounterDirectory.from_packet(packet)))
            except DecodeError as error:
                _print([f"the counters cannot be read: {error}"])
            self.when_listed()
        self._known.add(connection)

    def closed(self, connection: HandlerConnection) -> None:
        self._known.discard(connection)


def _table(directory: CounterDirectory) -> list[str]:
    rows = [("uid", "name", "class", "units", "category", "description")]
    rows += [_row(counter, group.name) for group in directory.categories for counter in group.counters]
    return aligned(rows)


def _row(counter: Counter, category: str) -> tuple[str, str, str, str, str, str]:
    uids = str(counter.uid) if counter.uid == counter.last_uid else f"{counter.uid}-{counter.last_uid}"
    counter_class = counter.counter_class.name.lower()
    return uids, counter.name, counter_class, counter.units or "-", category, counter.description


def _print(lines: list[str]) -> None:
    # As with `| head`: the capture matters more than the print.
    with suppress(OSError):
        print("\n".join(lines), flush=True)
