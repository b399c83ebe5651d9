"""The signals that ask a recording to end."""

from __future__ import annotations

import signal
import threading
from contextlib import contextmanager
from typing import Callable, Iterator

from layerscope.errors import InputError

# Windows, where `top` can still follow a file, has only the first two.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


def check_system() -> None:
    """Call this before importing the code that starts other programs, which Windows cannot import."""
    if not hasattr(signal, "SIGHUP"):
        raise InputError("recording needs Linux, and running a model Linux or macOS. On Windows, use WSL")


@contextmanager
def on_stop_signals(handle: Callable[[int], object]) -> Iterator[None]:
    """Calls `handle` with each signal's number. What nohup ignores stays ignored."""
    caught = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        caught = []  # only the main thread can set a handler
    before = {number: signal.signal(number, lambda received, _: handle(received)) for number in caught}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
