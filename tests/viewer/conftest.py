import threading
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from layerscope.reporters.viewer.server import ViewerServer
from layerscope.reporters.viewer.single_file import single_file
from layerscope.reporters.viewer.subject import ViewerSubject
from tests.support import require
from tests.viewer.browser import CHROMIUM, LAPTOP, chromium

# Other tests may be using every core.
expect.set_options(timeout=30_000)


@contextmanager
def _serving(traces, limits):
    with ViewerServer(ViewerSubject(traces, limits=limits)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *traces, limits=None: stack.enter_context(_serving(traces, limits))


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM, "Chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def faults():
    """Console errors, dialogs and requests to somewhere else. The test fails on any that is left here."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def visit(browser, faults):
    def visit(url, fragment=""):
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent.url))
        page.goto(url + fragment)
        return page

    with browser.new_context(viewport=LAPTOP) as context:
        yield visit


@pytest.fixture
def show_file(visit, tmp_path):
    def show_file(*traces):
        (tmp_path / "page.html").write_text(single_file(ViewerSubject(traces)), "utf-8")
        return visit((tmp_path / "page.html").as_uri())

    return show_file


@pytest.fixture(params=["served", "file"])
def show(request, visit, serve, show_file):
    """Opens traces in each of the two ways."""
    return show_file if request.param == "file" else lambda *traces: visit(serve(*traces).url)
