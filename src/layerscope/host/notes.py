"""The socket on which the preloaded library asks whether to record, and says what happened.

It is separate from the pipe, so that a capture holds only Arm NN's own bytes.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import Iterator, NamedTuple

from layerscope.host.processes import CREDENTIALS
from layerscope.wire.address import socket_address

# The words of preload.c.
READY, LOST, MODEL = "ready", "lost", "model"
RECORD_TIMELINE, RECORD_COUNTERS, DO_NOT_RECORD = b"t", b"c", b"n"
EXPLANATIONS = {
    "file-only": "uses Arm NN's file-only mode. It writes its own capture, which `layerscope report` reads",
    "unknown": "has a release or a build of Arm NN that the preloaded library does not know",
    "forked": "was forked after its Arm NN runtime was created, so what it does there is not recorded",
    LOST: "dropped profiling data, because the recorder stopped reading for too long",
}
_LONGEST_NOTE = 4096
_NOTES_IN_A_TURN = 1024


class Note(NamedTuple):
    pid: int
    uid: int
    word: str
    detail: str
    sender: bytes


class NoteSocket:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.socket.setblocking(False)

    def listen(self, pipe_socket: str) -> None:
        self.socket.bind(socket_address(f"{pipe_socket}.notes"))

    def receive(self) -> Iterator[Note]:
        """Yields the notes that wait."""
        with suppress(OSError):
            for _ in range(_NOTES_IN_A_TURN):
                room = socket.CMSG_SPACE(CREDENTIALS.size)
                data, extras, _, sender = self.socket.recvmsg(_LONGEST_NOTE, room)
                pid, uid, _ = CREDENTIALS.unpack(extras[0][2])
                word, _, detail = os.fsdecode(data).partition(" ")
                yield Note(pid, uid, word, detail, sender)

    def answer(self, note: Note, answer: bytes) -> bool:
        """Returns False if the program has stopped waiting."""
        try:
            return bool(self.socket.sendto(answer, note.sender or b""))
        except OSError:
            return False
