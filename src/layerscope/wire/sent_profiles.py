"""The packets in which an unedited Python program sends a runtime's own profile to `layerscope record`."""

from __future__ import annotations

import json
import mmap
import zlib
from pathlib import Path
from typing import IO, Iterator, NamedTuple

from layerscope.wire.handlers import make_header
from layerscope.wire.packets import Packet, PacketReader

SOCKET_VARIABLE = "LAYERSCOPE_PYTHON_SOCKET"
TIMELINE_VARIABLE = "LAYERSCOPE_PYTHON_TIMELINE"  # "on" or "off", until the recorder's first command arrives
# Ends the name of the network that has a session's runs after its profile is full.
WITHOUT_LAYERS = ", later runs without layers"
# Each profile starts with this, so that a capture can be searched for one without being decoded.
_MAGIC = b"layerscope sent profile\0"
_FIRST, _NEXT = make_header(60, 0), make_header(60, 1)
_PIECE = 1 << 19


class ProfileHeader(NamedTuple):
    """Times are on the monotonic clock."""

    network: str  # whose inferences the profile replaces
    version: str  # of the runtime
    origin_ns: int  # the profile's time 0
    switches_ns: list[int]  # when the timeline was switched on, off, on again and so on


def profile_packets(header: ProfileHeader, file: IO[bytes]) -> Iterator[Packet]:
    yield Packet(_FIRST, _MAGIC + json.dumps(header).encode())
    while piece := file.read(_PIECE):
        yield Packet(_NEXT, zlib.compress(piece, 1))


def has_profiles(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(_MAGIC) >= 0


def split_profiles(capture: bytes) -> tuple[bytes, Iterator[tuple[ProfileHeader, bytes]]]:
    """Returns the stream without its profiles, and the profiles, which are unpacked one at a time."""
    stream = []
    profiles: list[tuple[ProfileHeader, list[bytes]]] = []
    for packet in PacketReader().feed(capture):
        if packet.kind == _FIRST:
            profiles.append((ProfileHeader(*json.loads(packet.body[len(_MAGIC) :])), []))
        elif packet.kind == _NEXT and profiles:
            profiles[-1][1].append(packet.body)
        else:
            stream.append(packet.encode())
    return b"".join(stream), ((header, b"".join(map(zlib.decompress, parts))) for header, parts in profiles)
