"""The signals that ask a recording to end."""

from __future__ import annotations

import signal
from contextlib import contextmanager
from typing import Callable, Iterator

# Windows, where `top` can still follow a file, has only the first two.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


@contextmanager
def on_stop_signals(handle: Callable[[int], object]) -> Iterator[None]:
    """Calls `handle` with each signal's number. What nohup ignores stays ignored. Main thread only."""
    caught = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda received, _: handle(received)) for number in caught}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
