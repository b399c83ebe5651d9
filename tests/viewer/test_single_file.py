import base64
import gzip
import json
import re

import numpy as np
from playwright.sync_api import expect

from layerscope.reporters.viewer.single_file import MOST_BYTES, single_file
from layerscope.reporters.viewer.subject import ViewerSubject
from layerscope.text import printable
from tests.support import CAPTURES, HOSTILE_NAMES, chain, layerscope
from tests.viewer.browser import open_view, sharp_timeline
from tests.viewer.traces import run_of


def test_the_command_writes_a_page_that_needs_nothing_else(visit, tmp_path):
    assert layerscope("view", CAPTURES / "20.08-vww.pipe", "-o", tmp_path / "report.html").returncode == 0
    expect(visit((tmp_path / "report.html").as_uri()).get_by_label("Median")).to_contain_text("ms")


def test_names_stay_text(show):
    page = show(chain(HOSTILE_NAMES[::-1]))
    for view in ("Overview", "Timeline", "Graph", "Layers"):
        open_view(page, view)
        if view == "Timeline":
            sharp_timeline(page).click(position={"x": 1300, "y": 125})
            expect(page.get_by_label("Selected layer").locator("h2")).to_have_text(HOSTILE_NAMES[0])
        expect(page.locator("#root")).to_contain_text(HOSTILE_NAMES[0])
        expect(page.locator("img")).to_have_count(0)
    assert set(page.locator("tbody td:nth-child(2)").all_text_contents()) == set(
        map(printable, HOSTILE_NAMES)
    )


def test_a_trace_of_endless_names_still_fits_and_says_what_is_missing():
    random = np.random.default_rng(0)
    names = [base64.b64encode(random.bytes(4500)).decode() for _ in range(2000)]
    page = single_file(ViewerSubject.of([run_of(random.integers(1, 10**6, (2, 2000)), names=names)]))
    assert len(page.encode()) < MOST_BYTES
    contents = json.loads(gzip.decompress(base64.b64decode(re.search('id="data">(.*)<', page)[1])))
    assert "cuts names" in " ".join(contents["answers"]["subject?"]["runs"][0]["notes"])
