"""Makes sure that our handler of SIGTERM runs.

Python runs a handler only when the main thread is awake. A signal that reaches another thread, or that comes
just before the main thread begins to wait, does not wake it. A worker of a pool would then never end.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from layerscope.target.threads import start_thread

_PAUSE_SECONDS = 0.1
_NO_FILE = -1
_CREDENTIALS = struct.Struct("iII")  # pid, user and group
_set_wakeup_fd = signal.set_wakeup_fd
_sockets: list[socket.socket] = []  # the end that we read, and the end that Python writes each signal to


def repeat_sigterm_while(is_unhandled: Callable[[], bool]) -> None:
    """A program that has a wakeup file of its own wakes up by itself."""
    if _sockets or threading.current_thread() is not threading.main_thread():
        return
    reader, writer = socket.socketpair()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    writer.setblocking(False)
    _sockets.extend([reader, writer])
    if (programs_own := _set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)) != _NO_FILE:
        _set_wakeup_fd(programs_own)
    else:
        main = threading.get_ident()
        start_thread("wakeup", lambda: _watch(reader, main, is_unhandled))


def _watch(reader: socket.socket, main: int, is_unhandled: Callable[[], bool]) -> None:
    with suppress(OSError, IndexError):  # the program has closed our sockets
        while True:
            number, details, *_ = reader.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
            # A child that was just forked still writes its own signals to this socket.
            if number[0] == signal.SIGTERM and _CREDENTIALS.unpack(details[0][2])[0] == os.getpid():
                time.sleep(_PAUSE_SECONDS)
                if is_unhandled():
                    signal.pthread_kill(main, signal.SIGTERM)


@wraps(_set_wakeup_fd)
def _hiding_our_file(*args: Any, **kwargs: Any) -> int:
    earlier = _set_wakeup_fd(*args, **kwargs)
    return _NO_FILE if _sockets and earlier == _sockets[1].fileno() else earlier


def _reset_in_child() -> None:
    if _sockets and (programs_own := _hiding_our_file(_NO_FILE)) != _NO_FILE:
        _set_wakeup_fd(programs_own)
    while _sockets:
        _sockets.pop().close()


signal.set_wakeup_fd = _hiding_our_file
os.register_at_fork(after_in_child=_reset_in_child)
