"""A host that a test drives by hand, and helpers that the target's tests share."""

import socket
import subprocess
import sys
import textwrap

from layerscope.wire.address import socket_address
from layerscope.wire.packets import Header, Packet, PacketReader
from tests.support import socket_name


def run_program(source, *args, **options):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result


def named_spans(trace):
    """The spans in order of their start, with the names of their layer and of the one that encloses it."""
    names = trace.layers["name"]
    layers = trace.layers.select("layer", "name", "network").with_columns(
        parent=names.gather(trace.layers["parent"])
    )
    return trace.spans.join(layers, on="layer").sort("start_ns").to_dicts()


def kinds(trace):
    return [problem.kind for problem in trace.problems]


class Host:
    def __init__(self, name=None):
        self.name = name or socket_name()
        self.data = b""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(socket_address(self.name))
        self._listener.listen()
        self._listener.settimeout(30)
        self._reader = PacketReader()
        self._connection = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.close()
        if self._connection:
            self._connection.close()

    def accept(self, *commands):
        """Takes the metadata and, if there are commands, sends them after the acknowledgement."""
        self._connection, _ = self._listener.accept()
        self._connection.settimeout(30)
        metadata = self.expect(Header.STREAM_METADATA)
        if commands:
            self.send(Header.CONNECTION_ACKNOWLEDGED, *commands)
        return metadata

    def send(self, *commands):
        self._connection.sendall(b"".join(map(_encoded, commands)))

    def expect(self, header):
        return next(packet for packet in self.packets() if packet.kind == header)

    def packets(self):
        yield from self._reader.feed(b"")
        while data := self._connection.recv(1 << 16):
            self.data += data
            yield from self._reader.feed(data)

    def save(self, path):
        """Reads to the end of the stream."""
        list(self.packets())
        path.write_bytes(self.data)
        return path


def _encoded(command):
    if isinstance(command, bytes):
        return command
    if isinstance(command, int):
        return Packet(command).encode()
    return (command if isinstance(command, Packet) else command.to_packet()).encode()
