"""Makes the pictures in docs/images from real runs: python -m tests.viewer.screenshots

It needs the package huggingface_hub, and a quiet machine.
"""

import os
import tempfile
from contextlib import contextmanager

from huggingface_hub import hf_hub_download

from tests.support import CAPTURES, ROOT, layerscope
from tests.viewer.browser import LAPTOP, chromium, sharp_timeline, view_command
from tests.viewer.traces import MINILM

KWS = CAPTURES / "23.08-kws-counters.pipe"


@contextmanager
def picture(browser, name, address, *files, theme="light", part="body"):
    with (
        view_command(*files, "--no-browser") as url,
        browser.new_context(viewport=LAPTOP, device_scale_factor=1.5, color_scheme=theme) as context,
    ):
        page = context.new_page()
        page.goto(url + address)
        page.get_by_role("tabpanel").wait_for()
        yield page
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        page.locator(part).screenshot(path=ROOT / f"docs/images/{name}.png")


if __name__ == "__main__":
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        example = f"{folder}/example.pipe"
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        layerscope("calibrate", check=True)
        layerscope("run", "--example", "--threads", 1, "-o", example, check=True)
        with picture(browser, "overview", "", KWS):
            pass
        with picture(browser, "roofline", "", example, part=".card:has([aria-label=Roofline])"):
            pass
        with picture(browser, "layers", "#layers", example) as page:
            page.locator("tbody tr").first.click()
        with picture(
            browser, "timeline", "#timeline?network=2", CAPTURES / "23.08-threads.pipe", theme="dark"
        ) as page:
            page.get_by_role("button", name="Slowest").click()
            sharp_timeline(page)
        with picture(browser, "graph", "#graph?group=1", MINILM, model):
            pass
        with picture(browser, "diff", "", CAPTURES / "20.08-kws-counters.pipe", KWS):
            pass
