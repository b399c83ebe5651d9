"""Starts the system's browsers and the viewer's server, for tests, benchmarks and screenshots."""

import shutil
import signal
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import LAYERSCOPE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
LAPTOP = {"width": 1366, "height": 768}
GUTTER, LAYERS_Y = 176, 125  # on the timeline: the width of the names, and the first thread's layers


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@contextmanager
def firefox():
    """This channel drives an ordinary Firefox, by WebDriver BiDi."""
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        yield browser
        browser.close()


@contextmanager
def view_command(*args, **options):
    """Runs `layerscope view`, and yields the address that it prints."""
    command = [*LAYERSCOPE, "view", *map(str, args)]
    # A job in a shell's background ignores Ctrl-C, and so would its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, **options
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def open_view(page, name):
    page.get_by_role("tab", name=name).click()
    page.get_by_role("tabpanel", name=name).wait_for()


def sharp_timeline(page):
    """Waits until the timeline shows its window at full resolution."""
    canvas = page.locator("canvas[aria-busy=false]")
    canvas.wait_for()
    return canvas


def window(page):
    """The stretch of time that the timeline shows, as its start and its length."""
    start, span = sharp_timeline(page).evaluate("canvas => [canvas.dataset.start, canvas.dataset.span]")
    return int(start), float(span)


def table_rows(page, within="main"):
    page.locator(f"{within} tbody tr").first.wait_for()
    titles, *rows = page.locator(f"{within} tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    return [dict(zip(titles, row, strict=True)) for row in rows]
