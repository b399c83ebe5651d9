"""Makes the pictures in docs/images from real captures: python -m tests.viewer.screenshots"""

from contextlib import contextmanager

from tests.support import CAPTURES, ROOT
from tests.viewer.browser import LAPTOP, chromium, open_view, sharp_timeline, view_command


@contextmanager
def picture(browser, name, view, *captures, theme="light"):
    with (
        view_command(*(CAPTURES / f"{capture}.pipe" for capture in captures), "--no-browser") as url,
        browser.new_context(viewport=LAPTOP, device_scale_factor=1.5, color_scheme=theme) as context,
    ):
        page = context.new_page()
        page.goto(url)
        open_view(page, view)
        yield page
        page.mouse.move(0, 0)
        page.wait_for_timeout(500)
        page.screenshot(path=ROOT / f"docs/images/{name}.png")


if __name__ == "__main__":
    with chromium() as browser:
        with picture(browser, "overview", "Overview", "23.08-kws-counters"):
            pass
        with picture(browser, "timeline", "Timeline", "23.08-threads", theme="dark") as page:
            page.get_by_label("Network").select_option(index=2)
            page.get_by_role("button", name="Slowest").click()
            sharp_timeline(page)
        with picture(browser, "graph", "Graph", "23.08-resnet") as page:
            page.get_by_label("Conv2D:0:5", exact=True).click()
        with picture(browser, "layers", "Layers", "23.08-kws-counters") as page:
            page.locator("tbody tr").first.click()
        with picture(browser, "diff", "Layers", "20.08-kws-counters", "23.08-kws-counters"):
            pass
