import base64
import gzip
import json
import re
import shutil

import numpy as np
from playwright.sync_api import expect

from layerscope.cli.main import main
from layerscope.reporters.viewer.single_file import single_file
from layerscope.reporters.viewer.subject import ViewerSubject
from layerscope.text import printable
from tests.support import CAPTURES, HOSTILE_NAMES, ROOT, chain, layerscope
from tests.viewer.browser import open_view, sharp_timeline
from tests.viewer.traces import run_of


def answers_in(page):
    return json.loads(gzip.decompress(base64.b64decode(re.search('id="data">(.*)<', page)[1])))["answers"]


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
    page = single_file(ViewerSubject([run_of(random.integers(1, 10**6, (2, 2000)), names=names)]))
    assert len(page.encode()) < 10_000_000
    assert "cuts names" in " ".join(answers_in(page)["subject?"]["runs"][0]["notes"])


def test_the_page_names_no_folder_and_keeps_files_of_one_name_apart(tmp_path):
    files = [tmp_path / f"private {number}/run.json" for number in range(3)]
    for file, name in zip(files, ("used", "used", "unused"), strict=True):
        file.parent.mkdir()
        shutil.copy(ROOT / f"tests/data/faults/{name}-session.json", file)
    assert main(["view", "--together", *map(str, files), "-o", str(tmp_path / "page.html")]) == 0
    answers = answers_in((tmp_path / "page.html").read_text("utf-8"))
    assert "private" not in json.dumps(answers) and tmp_path.name not in json.dumps(answers)
    (run,) = answers["subject?"]["runs"]
    assert [process["source"] for process in run["processes"]] == ["run.json", "run.json (2)"]
    assert "run.json: the ONNX Runtime profile has no nodes" in run["problems"][0]["message"]
