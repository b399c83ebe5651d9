"""What to record. A plan travels to the agent as JSON."""

from __future__ import annotations

import json
import os
from typing import NamedTuple, Sequence

from layerscope.errors import InputError
from layerscope.host.script import Step
from layerscope.wire.address import DEFAULT_SOCKET, socket_address
from layerscope.wire.counters import SHORTEST_PERIOD_US

ACCEPT = ("command", "user", "anyone")


class Plan(NamedTuple):
    """Times are in seconds, and count for each target from when it connects."""

    command: Sequence[str] = ()
    socket: str = DEFAULT_SOCKET
    accept: str | None = None  # one of ACCEPT; None is the command's processes, or without one our own user
    timeline: bool = True
    counters: Sequence[str] = ("*",)  # names, with shell wildcards
    period_us: int = SHORTEST_PERIOD_US
    delay: float = 0
    skip: int = 0
    duration: float | None = None
    inferences: int | None = None
    script: Sequence[Step] | None = None  # takes the place of the seven fields above
    leak_guard: bool = True
    priority: bool = True
    buffer_bytes: int = 64 << 20
    preload: bool = True  # without it, or where it has no effect, `leak_guard` and `priority` apply
    find_models: bool = False  # fills in `Recording.models`
    environment: Sequence[tuple[str, str]] = ()  # names and values to set for the command
    python_archive: bytes = b""  # a zip file
    python_folder: str = ""  # the folder in it that comes first on the command's PYTHONPATH

    @property
    def starts_timeline(self) -> bool:
        return self.timeline and self.script is None

    def check(self) -> None:
        socket_address(self.socket)
        if isinstance(self.command, str) or isinstance(self.counters, str):
            raise TypeError("command and counters are lists of strings")
        if self.accept not in (None, *ACCEPT):
            raise InputError(f"accept is one of {', '.join(ACCEPT)}, not {self.accept!r}")
        if self.accept == "command" and not self.command:
            raise InputError("there is no command whose processes could be accepted")
        if 0 in (self.duration, self.inferences):
            raise InputError("a duration or a number of inferences of 0 would record nothing")
        if not 0 < self.period_us < 1 << 32:
            raise InputError("the counters' period must be from 1 microsecond to 71 minutes")

    def encode(self) -> bytes:
        # Arguments travel as their bytes, because the board's locale need not be ours.
        command = [os.fsencode(argument).hex() for argument in self.command]
        fields = {**self._asdict(), "command": command, "python_archive": self.python_archive.hex()}
        return json.dumps(fields).encode()

    @classmethod
    def decode(cls, data: bytes) -> Plan:
        fields = json.loads(data)
        plan = cls(**{**fields, "python_archive": bytes.fromhex(fields["python_archive"])})
        return plan._replace(
            command=[os.fsdecode(bytes.fromhex(argument)) for argument in plan.command],
            script=None if plan.script is None else [Step(*step) for step in plan.script],
        )
