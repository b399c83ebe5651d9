"""Serves passes over standard input and output, for a layerscope at the other end of ssh.

A message is one line of JSON. If it has `sizes`, that many blocks of bytes follow it.
"""

from __future__ import annotations

import json
import select
import sys
from pathlib import Path
from typing import IO, Any

from layerscope.host.link import GREETING
from layerscope.run.device.supervisor import Supervisor
from layerscope.run.device.task import MissingRuntimeError, RunError, Task


def send(stream: IO[bytes], message: dict[str, Any], *blocks: bytes) -> None:
    stream.write(json.dumps({**message, "sizes": [len(block) for block in blocks]}).encode() + b"\n")
    stream.writelines(blocks)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message = json.loads(line)
    blocks = [stream.read(size) for size in message["sizes"]]
    if [len(block) for block in blocks] != message["sizes"]:
        raise EOFError
    return message, blocks


def serve(folder: str, python: str | None) -> None:
    """Returns when the other end has gone. The caller then removes `folder`."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    supervisor = Supervisor(python)

    def progress(done: float) -> None:
        # Nothing is sent during a pass, so input that can be read is the end of the link.
        if select.select([requests], [], [], 0)[0]:
            raise EOFError
        send(replies, {"done": done})

    replies.write(GREETING)
    send(replies, {"folder": folder})
    while True:
        try:
            message, blocks = receive(requests)
            if "task" in message:
                outcome, profile, system = supervisor.run(Task(**message["task"]), progress)
                send(replies, {"outcome": outcome}, profile, system)
            else:
                path = Path(folder, message["file"])
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "ab") as file:
                    file.writelines(blocks)
                send(replies, {})
        except (EOFError, BrokenPipeError):
            return
        except (RunError, OSError) as error:
            send(replies, {"error": str(error), "missing": isinstance(error, MissingRuntimeError)})
