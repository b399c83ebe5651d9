"""The terminal application: keys, and a thread that refreshes the screen."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Static

from layerscope.live.monitor import Monitor
from layerscope.live.screen import Page, pages, render


class Top(App[Exception | None]):
    """`describe` gives the status line. If it or the monitor raises, `run` returns the error."""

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

    def __init__(
        self, monitor: Monitor, describe: Callable[[], str], notices: Iterable[str], interval: float
    ) -> None:
        super().__init__(ansi_color=True)
        self._monitor, self._describe, self._notices, self._interval = monitor, describe, notices, interval
        self._snapshot: tuple[str, list[Page], list[str]] = "starting", [], []
        self._page = self._first_layer = 0
        self._is_paused = False

    def compose(self) -> ComposeResult:
        yield Static(markup=False)
        yield Footer()

    def on_mount(self) -> None:
        threading.Thread(target=self._keep_looking, name="layerscope-top", daemon=True).start()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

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
        """Runs on its own thread, because it may be slow. `call_later` hands each result to the screen."""
        try:
            while True:
                # The status comes first, so that "ended" is never shown beside older figures.
                status = self._describe()
                if not self.call_later(self._show, status, pages(self._monitor.views()), list(self._notices)):
                    return  # the application has closed
                time.sleep(self._interval)
        except Exception as error:
            self.call_later(self.exit, error)

    def _show(self, status: str, shown: list[Page], notices: list[str]) -> None:
        if not self._is_paused:
            self._snapshot = status, shown, notices
            self._draw()

    def _draw(self) -> None:
        status, shown, notices = self._snapshot
        self._page %= max(len(shown), 1)
        layers = shown[self._page].network.layers if shown else []
        self._first_layer = max(0, min(self._first_layer, len(layers) - 1))
        status = f"PAUSED  {status}" if self._is_paused else status
        width, height = self.size
        lines = render(shown, self._page, status, notices, width, height - 1, self._first_layer)
        self.query_one(Static).update(lines)
