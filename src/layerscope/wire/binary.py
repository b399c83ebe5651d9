"""The protocol's basic values: numbers in either byte order, strings and versions."""

from __future__ import annotations

import re
import struct
from enum import Enum
from typing import Any, NamedTuple

from layerscope.errors import DecodeError, EncodeError


class ByteOrder(str, Enum):
    """Each value is its prefix in a `struct` format."""

    LITTLE = "<"
    BIG = ">"

    def pack(self, layout: str, *values: object) -> bytes:
        try:
            return struct.pack(self.value + layout, *values)
        except struct.error as error:
            raise EncodeError(f"a value of {values} does not fit its field: {error}") from None


class Version(NamedTuple):
    major: int = 1
    minor: int = 0
    patch: int = 0

    @classmethod
    def from_word(cls, word: int) -> Version:
        return cls(word >> 22, word >> 12 & 0x3FF, word & 0xFFF)

    @property
    def word(self) -> int:
        if not (0 <= self.major < 1 << 10 and 0 <= self.minor < 1 << 10 and 0 <= self.patch < 1 << 12):
            raise EncodeError(f"version {self} does not fit: the most is 1023.1023.4095")
        return self.major << 22 | self.minor << 12 | self.patch

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


def padded(size: int) -> int:
    return (size + 3) & ~3


def halves(upper: int, lower: int) -> int:
    if not (0 <= upper <= 0xFFFF and 0 <= lower <= 0xFFFF):
        raise EncodeError(f"{upper} and {lower} must each fit 16 bits")
    return upper << 16 | lower


def encode_text(text: str) -> bytes:
    """Returns the text and its NUL."""
    if not text.isascii() or "\0" in text:
        raise EncodeError(f"{text!r} must be 7-bit ASCII without NUL")
    return text.encode() + b"\0"


def encode_string(text: str, order: ByteOrder) -> bytes:
    raw = encode_text(text)
    return order.pack("I", len(raw)) + raw.ljust(padded(len(raw)), b"\0")


def encode_name(text: str, order: ByteOrder) -> bytes:
    if not re.fullmatch(r"[A-Za-z0-9_]*", text):
        raise EncodeError(f"{text!r} may hold only letters, digits and _")
    return encode_string(text, order)


def decode_text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


class Body(NamedTuple):
    """A packet's body, read with every length checked."""

    data: bytes
    order: ByteOrder
    offset: int
    what: str

    def error(self, cause: str, at: int = 0) -> DecodeError:
        return DecodeError(f"{self.what}: {cause}", self.offset + min(at, len(self.data)))

    def unpack(self, layout: str, at: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(self.order.value + layout, self.data, at)
        except struct.error:
            raise self.error("a field lies past the end of the packet", at) from None

    def string(self, at: int, may_lack: int = 0) -> tuple[str, int]:
        """Returns the string at `at`, and where it ends. Its last `may_lack` bytes can be missing."""
        (length,) = self.unpack("I", at)
        end = at + 4 + padded(length)
        if length == 0 or end - may_lack > len(self.data):
            raise self.error(f"a string announces {length:,} bytes", at)
        return decode_text(self.data[at + 4 : at + 4 + length]), end
