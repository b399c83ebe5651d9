"""The library that switches Arm NN's profiling on from outside, and how a command comes to load it."""

from __future__ import annotations

import os
import pkgutil
import re
import shutil
import stat
import struct
from typing import Sequence

from layerscope.errors import InputError

# By the word size and the machine in an ELF header.
ARCHITECTURES = {(2, 62): "x86_64", (2, 183): "aarch64", (1, 40): "armv7"}
_START_SIZE = 1 << 12
_LOADER_SEGMENT = b"\3\0\0\0"  # PT_INTERP


def library_bytes(architecture: str) -> bytes:
    return pkgutil.get_data(__name__, f"{architecture}.so") or b""


def library_path(architecture: str = "") -> str:
    """Returns the file of a build, by default the one for this machine."""
    architecture = architecture or architecture_of("/bin/sh") or os.uname().machine
    if architecture not in ARCHITECTURES.values():
        raise InputError(f"the library is built for x86_64, aarch64 and armv7, not for {architecture}")
    return os.path.join(os.path.dirname(__file__), f"{architecture}.so")


def architecture_of(program: str) -> str | None:
    """Returns the build that fits a program, if one does. A script gets the shell's."""
    start = _start_of(program)
    if not start.startswith(b"\x7fELF"):
        start = _start_of("/bin/sh")
    return ARCHITECTURES.get((int.from_bytes(start[4:5], "little"), int.from_bytes(start[18:20], "little")))


def emulated_architecture(command: Sequence[str]) -> str | None:
    """Returns the build for qemu's guest, if the command or the script that it runs names qemu."""
    text = b" ".join([*map(os.fsencode, command), _start_of(command[0])])
    emulator = re.search(rb"qemu-(aarch64|arm)\b", text)
    return emulator and ("aarch64" if emulator[1] == b"aarch64" else "armv7")


def obstacle(program: str) -> str | None:
    """Says why the library cannot take effect in a program, where its file shows that."""
    path, start = shutil.which(program), _start_of(program)
    if not path or not start.startswith(b"\x7fELF"):
        return None
    if os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
        return f"{program} is a set-uid or set-gid program, so it ignores preloaded libraries"
    if not architecture_of(program):
        return f"{program} is not a program for x86-64, aarch64 or armv7, so the library cannot be preloaded"
    if not _names_a_loader(start):
        return f"{program} is linked statically, so it ignores preloaded libraries"
    return None


def _names_a_loader(elf: bytes) -> bool:
    """Looks for its segment in the table of segments. A table that lies further on may well have it."""
    layout = "<32xQ14xHH" if elf[4] == 2 else "<28xI10xHH"
    offset, entry_size, count = struct.unpack_from(layout, elf.ljust(64, b"\0"))
    places = (offset + entry * entry_size for entry in range(count))
    return any(elf[at : at + 4] in (_LOADER_SEGMENT, b"") for at in places)


def _start_of(program: str) -> bytes:
    try:
        with open(shutil.which(program) or "", "rb") as file:
            return file.read(_START_SIZE)
    except OSError:
        return b""
