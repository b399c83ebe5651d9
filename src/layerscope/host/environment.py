"""The environment that the profiled command starts with."""

from __future__ import annotations

import os
from pathlib import Path

from layerscope.host.plan import Plan


def command_environment(plan: Plan) -> dict[str, str]:
    environment = {**_original_environment(), **dict(plan.environment)}
    if plan.python_archive:
        folders = [file_in_memory("layerscope.zip", plan.python_archive), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = ":".join(filter(None, folders))
    return environment


def file_in_memory(name: str, content: bytes) -> str:
    """Returns a path that other processes can open for as long as this one lives. No disk is written."""
    fd = os.memfd_create(name)
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/{os.getpid()}/fd/{fd}"


def _original_environment() -> dict[str, str]:
    """Returns our environment as it was before Python added its own locale variable."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
