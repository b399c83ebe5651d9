"""Reads a number at any place in a buffer. `jit_numba` gives kernels a compiled form of it."""

import struct
from typing import Any

_UNPACKERS = {
    (size, order == ">"): struct.Struct(order + code).unpack_from
    for size, code in ((2, "H"), (4, "I"), (8, "q"))
    for order in "<>"
}


def number_at(data: Any, at: int, size: int, big_endian: bool) -> int:
    """Reads 0, 2, 4 or 8 bytes, whose bounds the caller has checked. Only 8 bytes are signed."""
    return _UNPACKERS[size, big_endian](data, at)[0] if size else 0
