"""Connects the live screen to a growing file or to a recording."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from importlib.util import find_spec

from layerscope.cli import recording
from layerscope.cli.messages import say
from layerscope.errors import InputError, LayerscopeError, MissingExtraError
from layerscope.host.replay import read_capture
from layerscope.live.monitor import Monitor
from layerscope.live.screen import pages, render
from layerscope.reporters.terminal import console

_POLL_SECONDS = 0.1
_ONCE_HEIGHT = 40
_LEAVING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def watch_file(path: str, args: argparse.Namespace) -> int:
    monitor, status = Monitor(), f"following {path}"
    if not _is_interactive(args):
        for chunk in read_capture(path):
            monitor.feed(chunk)
        monitor.closed(None)
        _print(monitor, path)
        return 0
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
        return status

    os.stat(path)
    threading.Thread(target=follow, name="layerscope-follow", daemon=True).start()
    _show(monitor, describe, deque(), args.interval)
    return 0


def _until_replaced(path: str) -> Callable[[int, int], bool]:
    def wait(descriptor: int, position: int) -> bool:
        time.sleep(_POLL_SECONDS)
        try:
            now = os.stat(path)
        except FileNotFoundError:
            return True
        return os.path.samestat(now, os.fstat(descriptor)) and now.st_size >= position

    return wait


def watch_recording(args: argparse.Namespace) -> int:
    monitor, notices, interactive = Monitor(), deque[str](maxlen=100), _is_interactive(args)
    # The command's own output would tear the screen, so it is printed afterwards.
    with tempfile.TemporaryFile() as log:
        on_screen = {"notify": notices.append, "log": log} if interactive else {}
        collector = recording.collector_for(args, handlers=[monitor], **on_screen)

        def describe() -> str:
            if collector.finished:
                return "the recording has ended; q leaves"
            if not collector.captures:
                return f"waiting for a target on {collector.plan.socket}"
            return f"recording to {args.output}" if args.output else "watching; no capture is kept"

        with recording.stopped_by_signals(collector), collector:
            if interactive:
                _show(monitor, describe, notices, args.interval)
                collector.stop()
            result = collector.wait()
        log.seek(0)
        shutil.copyfileobj(log, sys.stdout.buffer)
        sys.stdout.flush()
    for notice in notices:
        say(notice)
    if result.handler_failures:
        raise LayerscopeError(f"the screen missed packets: {result.handler_failures[0].error!r}")
    if not interactive:
        _print(monitor, "the end of the recording")
    return recording.conclude(collector, result)


def _is_interactive(args: argparse.Namespace) -> bool:
    interactive = not args.once and sys.stdout.isatty() and sys.stdin.isatty()
    if interactive and not find_spec("textual"):
        raise MissingExtraError("layerscope top", "top")
    return interactive


def _show(monitor: Monitor, describe: Callable[[], str], notices: deque[str], interval: float) -> None:
    from layerscope.live.app import Snapshot, Top

    def look() -> Snapshot:
        # The status comes first, so that "ended" is never shown beside older figures.
        status = describe()
        return Snapshot(monitor.views(), status, list(notices))

    app = Top(look, interval)
    # Leaving in order restores the terminal, and completes the captures.
    before = {number: signal.signal(number, lambda *_: app.exit()) for number in _LEAVING_SIGNALS}
    try:
        if error := app.run(mouse=False):
            raise error
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print(monitor: Monitor, status: str) -> None:
    terminal, shown = console(), pages(monitor.views())
    for page in range(len(shown)):
        terminal.print(render(shown, page, status, [], terminal.width, _ONCE_HEIGHT), end="\n\n")
