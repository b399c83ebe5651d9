"""The environment that the profiled command starts with."""

from __future__ import annotations

import os
import re
from pathlib import Path

from layerscope.errors import InputError
from layerscope.host import preload
from layerscope.host.plan import Plan


def command_environment(plan: Plan) -> dict[str, str]:
    environment = {**_original_environment(), **dict(plan.environment)}
    if plan.python_archive:
        folder = _joined("/", file_in_memory("layerscope.zip", plan.python_archive), plan.python_folder)
        environment["PYTHONPATH"] = _joined(":", folder, environment.get("PYTHONPATH"))
    if plan.preload:
        environment.update(_preloading(plan, environment))
    return environment


def _preloading(plan: Plan, environment: dict[str, str]) -> dict[str, str]:
    """The user's own libraries stay first. qemu's guest needs another build than qemu itself."""
    variables, own = {}, environment.get("LD_PRELOAD")
    native, emulated = preload.architecture_of(plan.command[0]), preload.emulated_architecture(plan.command)
    if native:
        variables["LD_PRELOAD"] = _joined(":", own, _library(native))
    if emulated:
        in_guest = "LD_PRELOAD=" + _joined(":", own, _library(emulated))
        variables["QEMU_SET_ENV"] = _joined(",", in_guest, environment.get("QEMU_SET_ENV"))
    return variables


def _library(architecture: str) -> str:
    path = preload.library_path(architecture)
    # A board has no such file, and some characters would split the path in LD_PRELOAD.
    if os.path.isabs(path) and os.path.isfile(path) and not re.search("[ :,$]", path):
        return path
    return file_in_memory("layerscope.so", preload.library_bytes(architecture))


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def file_in_memory(name: str, content: bytes) -> str:
    """Returns a path that other processes can open for as long as this one lives. No disk is written."""
    try:
        fd = os.memfd_create(name)
    except (AttributeError, OSError):  # before glibc 2.27 or Linux 3.17
        raise InputError("this Python cannot keep a file in memory. Record with --no-preload") from None
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/{os.getpid()}/fd/{fd}"


def _original_environment() -> dict[str, str]:
    """Returns our environment as it was before Python added its own locale variable."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
