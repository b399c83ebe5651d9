"""Connects the live screen to a growing file or to a recording."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from layerscope.errors import InputError, LayerscopeError
from layerscope.host.replay import read_capture
from layerscope.host.signals import on_stop_signals
from layerscope.live.monitor import Monitor
from layerscope.live.screen import pages, render
from layerscope.reporters.terminal import console
from layerscope.system_counters import CPU_TIME, CPU_WAIT, RESIDENT_MEMORY
from layerscope.text import byte_size, duration

# These do not import on Windows, where a file can still be followed.
if TYPE_CHECKING:
    from layerscope.host.collector import Collector
    from layerscope.host.outcome import Recording

_POLL_SECONDS = 0.1
_ONCE_HEIGHT = 40


def print_file(path: str) -> None:
    """Prints the screen as it is at the end of a capture."""
    monitor = Monitor()
    for chunk in read_capture(path):
        monitor.feed(chunk)
    monitor.closed(None)
    _print(monitor, path)


def watch_file(path: str, interval: float) -> None:
    monitor = Monitor()
    if path == "-":
        raise InputError("the screen needs standard input for its keys: name a file, or add --once")
    failures: list[Exception] = []

    def follow() -> None:
        try:
            while True:
                for chunk in read_capture(path, _until_replaced(path)):
                    monitor.feed(chunk)
                monitor.closed(None)
        except Exception as error:
            failures.append(error)

    def describe() -> str:
        if failures:
            raise failures[0]
        return f"following {path}"

    os.stat(path)
    threading.Thread(target=follow, name="layerscope-follow", daemon=True).start()
    _show(monitor, describe, deque(), interval)


def _until_replaced(path: str) -> Callable[[int, int], bool]:
    def wait(descriptor: int, position: int) -> bool:
        time.sleep(_POLL_SECONDS)
        try:
            now = os.stat(path)
        except FileNotFoundError:
            return True
        return os.path.samestat(now, os.fstat(descriptor)) and now.st_size >= position

    return wait


def print_recording(make_collector: Callable[..., Collector]) -> Recording:
    """Records to the end, and prints the last screen. `make_collector` takes the options of `Collector`."""
    monitor = Monitor()
    collector = make_collector(handlers=[monitor])
    with on_stop_signals(collector.stop_on_signal), collector:
        recording = collector.wait()
    _print(monitor, "the end of the recording" + _system_state(collector))
    return _checked(recording)


def watch_recording(make_collector: Callable[..., Collector], interval: float) -> Recording:
    monitor, notices = Monitor(), deque[str](maxlen=100)
    # The command's own output would tear the screen, so it is printed afterwards.
    with tempfile.TemporaryFile() as log:
        collector = make_collector(handlers=[monitor], notify=notices.append, log=log)

        def describe() -> str:
            if collector.finished:
                return "the recording has ended; press q to quit"
            if not collector.captures:
                return f"waiting for a target on {collector.plan.socket}"
            state = f"recording to {collector.output}" if collector.output else "watching; no capture is kept"
            return state + _system_state(collector)

        with on_stop_signals(collector.stop_on_signal), collector:
            _show(monitor, describe, notices, interval)
        log.seek(0)
        shutil.copyfileobj(log, sys.stdout.buffer)
        sys.stdout.flush()
    recording = collector.wait()
    recording.remarks = [*notices, *recording.remarks]
    return _checked(recording)


def _system_state(collector: Collector) -> str:
    """Describes the process that connected last."""
    values = collector.captures[-1].system.values if collector.captures else {}
    formats = {RESIDENT_MEMORY: byte_size, CPU_TIME: duration, CPU_WAIT: duration}
    figures = [f"{name} {show(values[name])}" for name, show in formats.items() if name in values]
    return f". {', '.join(figures)}" if figures else ""


def _checked(recording: Recording) -> Recording:
    if recording.handler_failures:
        raise LayerscopeError(f"the screen missed packets: {recording.handler_failures[0].error!r}")
    return recording


def _show(monitor: Monitor, describe: Callable[[], str], notices: deque[str], interval: float) -> None:
    from layerscope.live.app import Top

    app = Top(monitor, describe, notices, interval)
    # Leaving in order restores the terminal, and completes the captures.
    with on_stop_signals(lambda _: app.exit()):
        if error := app.run(mouse=False):
            raise error


def _print(monitor: Monitor, status: str) -> None:
    terminal, shown = console(), pages(monitor.views())
    for page in range(len(shown)):
        terminal.print(render(shown, page, status, [], terminal.width, _ONCE_HEIGHT), end="\n\n")
