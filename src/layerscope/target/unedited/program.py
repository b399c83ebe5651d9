"""The one profiler of an unedited program. It connects at the first inference, and ends with the program."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from layerscope.errors import InputError
from layerscope.target.profiler import Profiler
from layerscope.target.unedited.wakeup import repeat_sigterm_while
from layerscope.wire.address import DEFAULT_SOCKET, socket_address
from layerscope.wire.sent_profiles import SOCKET_VARIABLE, TIMELINE_VARIABLE

_SOCKET = os.environ.get(SOCKET_VARIABLE, DEFAULT_SOCKET)
_TIMELINE = os.environ.get(TIMELINE_VARIABLE) != "off"
before_close: list[Callable[[], None]] = []
_profiler: ProgramProfiler | None = None
_lock = threading.RLock()
_get_handler, _set_handler = signal.getsignal, signal.signal


class ProgramProfiler(Profiler):
    is_closing = False
    was_terminated = False

    def close(self) -> None:
        """SIGTERM can come during the close. It then takes effect when the close is complete."""
        if self.is_closing:
            return
        self.is_closing = True
        try:
            for function in before_close:
                function()
            super().close()
        finally:
            self.is_closing = False
            if self.was_terminated:
                os.kill(os.getpid(), signal.SIGTERM)


def profiles_itself() -> bool:
    """The code in this package has another name, so `layerscope` is the program's own import."""
    return "layerscope" in sys.modules


def profiler() -> Profiler:
    global _profiler
    with _lock:
        if _profiler is None:
            _profiler = ProgramProfiler(collector=_SOCKET, timeline=_TIMELINE)
        return _profiler


def name_model(path: str) -> None:
    """Tells `record` of a model file, so that it keeps the model's sizes and connections."""
    with suppress(OSError, InputError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notes:
        note = b"model " + os.fsencode(os.path.abspath(path))
        notes.sendto(note, socket.MSG_DONTWAIT, socket_address(f"{_SOCKET}.notes"))


def close_on_sigterm() -> None:
    """`record --duration` and pools of workers end a process with SIGTERM, which would lose its data."""
    if _get_handler(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError, OSError):  # only the main thread can set a handler
            repeat_sigterm_while(lambda: _get_handler(signal.SIGTERM) is _close_and_die)
            _set_handler(signal.SIGTERM, _close_and_die)


def _close_and_die(number: int, frame: object) -> None:
    _set_handler(number, signal.SIG_DFL)
    if _profiler is None:
        os.kill(os.getpid(), number)
    else:
        _profiler.was_terminated = True
        _profiler.close()


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    if _get_handler(signal.SIGTERM) is _close_and_die:
        _set_handler(signal.SIGTERM, signal.SIG_DFL)


def _hiding_our_handler(function: Callable[..., Any]) -> Any:
    """A program may call the handler that it replaces, or set its own only if there is none."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        handler = function(*args, **kwargs)
        return signal.SIG_DFL if handler is _close_and_die else handler

    return wrapper


signal.getsignal, signal.signal = _hiding_our_handler(_get_handler), _hiding_our_handler(_set_handler)
os.register_at_fork(after_in_child=_reset_in_child)
