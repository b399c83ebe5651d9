from html import escape

from playwright.sync_api import expect

import layerscope
from layerscope.text import duration
from tests.support import CAPTURES, HOSTILE_NAMES, chain


def test_a_trace_a_report_and_a_diff_show_their_numbers():
    trace = layerscope.load(CAPTURES / "20.08-dropped.pipe")
    summary = layerscope.summarise(trace)
    assert f">{trace.spans.height:,}<" in trace._repr_html_()
    assert f"median {duration(summary.networks[0].stats.median_ns)}" in summary._repr_html_()
    for value in (trace, summary, layerscope.compare(trace, trace)):
        assert escape(trace.problems[0].message) in value._repr_html_()
    kws = layerscope.compare(CAPTURES / "20.08-kws-counters.pipe", CAPTURES / "23.08-kws-counters.pipe")
    assert "20 added" in kws._repr_html_()


def test_names_stay_text_in_a_notebook(visit, tmp_path):
    trace = chain(HOSTILE_NAMES[::-1])
    values = trace, layerscope.summarise(trace), layerscope.compare(trace, trace), layerscope.view(trace)
    cells = "".join(f"<section>{value._repr_html_()}</section>" for value in values)
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{cells}", "utf-8")
    page = visit((tmp_path / "notebook.html").as_uri())
    expect(page.locator("section", has_text=HOSTILE_NAMES[0])).to_have_count(3)
    expect(page.locator("img, script")).to_have_count(0)
    frame = page.frame_locator("iframe")
    frame.get_by_role("tab", name="Layers").click()
    expect(frame.locator("tbody tr")).to_have_count(len(HOSTILE_NAMES))
