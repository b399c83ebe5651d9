"""Finds the model files that a profiled process names or opens."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Iterable

from layerscope.host.sensors import read_file

MODEL_LIMIT = 16
_SUFFIXES = (".tflite", ".onnx", ".pte")
_TFLITE_MAGIC = b"TFL3"


class ModelSearch:
    def __init__(self) -> None:
        self.paths: dict[str, str] = {}  # by their real paths, with the file names that the program used

    def look_at(self, pid: int) -> None:
        """Looks at the arguments, as in --model=a.tflite,b.tflite, and at the open and mapped files."""
        arguments = os.fsdecode(read_file(f"/proc/{pid}/cmdline", 1 << 16)).split("\0")
        self.add(pid, arguments)
        self.add(pid, (part for argument in arguments for part in re.split("[=,]", argument)))
        with suppress(OSError), open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
            self.add(pid, (line[line.find("/") : -1] for line in maps if line[:-1].endswith(_SUFFIXES)))
        with suppress(OSError):
            opened = (os.path.realpath(entry.path) for entry in list(os.scandir(f"/proc/{pid}/fd")))
            self.add(pid, (path for path in opened if path.endswith(_SUFFIXES)))

    def add(self, pid: int, names: Iterable[str]) -> None:
        for name in names:
            path = os.path.join(f"/proc/{pid}/cwd", name)
            if len(self.paths) < MODEL_LIMIT and _is_model(path):
                folder, file = os.path.split(path)
                self.paths.setdefault(os.path.realpath(path), os.path.join(os.path.realpath(folder), file))


def _is_model(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(_SUFFIXES) or read_file(path, 8)[4:] == _TFLITE_MAGIC)
