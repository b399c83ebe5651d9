"""The viewer on a large capture: its first picture, its frames, and the size of its single file."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import CAPTURES, LAYERSCOPE, Cost, Result, command, in_turn, stretched
from tests.viewer.browser import LAPTOP, chromium, open_view, sharp_timeline, view_command

# Sends one wheel event in each frame: in from the whole run to 1 µs, along, and out again.
ZOOM_AND_PAN = """async (canvas) => {
  const box = canvas.getBoundingClientRect();
  const frame = () => new Promise(requestAnimationFrame);
  const wheel = (deltaX, deltaY) => canvas.dispatchEvent(new WheelEvent("wheel",
    { deltaX, deltaY, clientX: box.left + box.width * 0.6, clientY: box.top + 80, cancelable: true }));
  const step = Math.log(canvas.dataset.span / 1000) / 100 / 0.002;
  const moves = [];
  for (const direction of [-1, 1]) {
    for (let stage = 0; stage < 5; stage++) {
      moves.push(...Array(20).fill([0, direction * step]), ...Array(20).fill([stage % 2 ? 15 : -15, 0]));
    }
  }
  const times = [await frame()];
  for (const move of moves) {
    wheel(...move);
    times.push(await frame());
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""

PAINTED = """() => new Promise((resolve) => {
  const look = () => document.querySelector(".latency svg")
    ? requestAnimationFrame(() => setTimeout(resolve)) : requestAnimationFrame(look);
  look();
})"""


def first_picture(browser, capture: Path) -> float:
    """From the start of the command to the painted overview, in a browser that is already open."""
    with browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        start = time.perf_counter()
        with view_command(capture, "--no-browser") as url:
            page.goto(url, wait_until="commit")
            page.evaluate(PAINTED)
            return time.perf_counter() - start


def slow_frame_ms(browser, capture: Path) -> float:
    with browser.new_context(viewport=LAPTOP) as context, view_command(capture, "--no-browser") as url:
        page = context.new_page()
        page.goto(url)
        open_view(page, "Timeline")
        sharp_timeline(page)
        page.get_by_role("button", name="Whole run").click()
        page.wait_for_timeout(200)
        canvas = sharp_timeline(page)
        whole = canvas.get_attribute("data-span")
        canvas.hover()
        page.mouse.wheel(0, -100)
        page.wait_for_function("(span) => document.querySelector('canvas').dataset.span !== span", arg=whole)
        return float(np.percentile(canvas.evaluate(ZOOM_AND_PAN), 95))


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    megabytes = 100 if quick else 1000
    large, small = stretched(scratch, "20.08-vww", megabytes), CAPTURES / "20.08-resnet.pipe"
    with chromium() as browser:
        picture, report = in_turn(
            lambda: Cost(first_picture(browser, large), 0), command(LAYERSCOPE, "report", large)
        )
        yield Result(
            f"view, first picture, {megabytes} MB / report", picture.seconds, report.seconds, at_most=2
        )
        frames = slow_frame_ms(browser, large), slow_frame_ms(browser, small)
        yield Result(f"view, 95th-percentile frame, {megabytes} MB / 100 KB", *frames, "ms", at_most=2)
    page = scratch / "viewer.html"
    subprocess.run([LAYERSCOPE, "view", large, "-o", page], check=True, stderr=subprocess.DEVNULL)
    yield Result(f"view -o, size, {megabytes} MB / the limit", page.stat().st_size / 1e6, 10, "MB", at_most=1)
