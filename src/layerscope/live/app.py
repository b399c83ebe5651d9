"""The terminal application: keys, and a thread that refreshes the screen."""

import threading
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Footer, Static

from layerscope.live.screen import pages, render
from layerscope.trace.readers.armnn.pipe.live.views import TargetView


class Snapshot(NamedTuple):
    targets: list[TargetView]
    status: str
    notices: list[str]


class Arrived(Message):
    def __init__(self, result: Snapshot | Exception) -> None:
        super().__init__()
        self.result = result


class Top(App[Exception | None]):
    """`look` may take a while, so it runs on a thread of its own. If it raises, `run` returns the error."""

    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden } Static { height: 1fr }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit", "quit", key_display="q", priority=True),
        Binding("space", "pause", "pause"),
        Binding("right,n,tab", "turn(1)", "next network", key_display="→", priority=True),
        Binding("left,shift+tab", "turn(-1)", "previous", show=False, priority=True),
        Binding("down,j", "scroll_layers(1)", "more layers", key_display="↓"),
        Binding("up,k", "scroll_layers(-1)", "back", show=False),
    ]

    def __init__(self, look: Callable[[], Snapshot], interval: float) -> None:
        super().__init__(ansi_color=True)
        self._look, self._interval = look, interval
        self._snapshot = Snapshot([], "starting", [])
        self._page = self._first_layer = 0
        self._is_paused = False
        self._leaving = threading.Event()

    def compose(self) -> ComposeResult:
        yield Static(markup=False)
        yield Footer()

    def on_mount(self) -> None:
        threading.Thread(target=self._keep_looking, name="layerscope-top", daemon=True).start()

    def on_unmount(self) -> None:
        self._leaving.set()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_arrived(self, message: Arrived) -> None:
        if isinstance(message.result, Exception):
            self.exit(message.result)
        elif not self._is_paused:
            self._snapshot = message.result
            self._draw()

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        self._draw()

    def action_turn(self, step: int) -> None:
        self._page, self._first_layer = self._page + step, 0
        self._draw()

    def action_scroll_layers(self, step: int) -> None:
        self._first_layer += step
        self._draw()

    def _keep_looking(self) -> None:
        while True:
            try:
                self.post_message(Arrived(self._look()))
            except Exception as error:
                self.post_message(Arrived(error))
            if self._leaving.wait(self._interval):
                return

    def _draw(self) -> None:
        targets, status, notices = self._snapshot
        shown = pages(targets)
        self._page %= max(len(shown), 1)
        layers = shown[self._page].network.layers if shown else []
        self._first_layer = max(0, min(self._first_layer, len(layers) - 1))
        status = f"PAUSED  {status}" if self._is_paused else status
        width, height = self.size
        lines = render(shown, self._page, status, notices, width, height - 1, self._first_layer)
        self.query_one(Static).update(lines)
