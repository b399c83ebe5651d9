"""Each view in a real browser, on real captures, against `report --json` and `diff --json`."""

import json
import re
from functools import cache

import pytest
from playwright.sync_api import expect

from layerscope.trace.load import load
from tests.support import CAPTURES, EVENT_LOGS, ROOT, layerscope
from tests.viewer.browser import open_view, sharp_timeline, table_rows

RESNET = CAPTURES / "23.08-resnet.pipe"


@cache
def reported(*arguments):
    return json.loads(layerscope(*arguments, "--json").stdout)


def shows(text, ns):
    """Whether a duration on the page is `ns`, rounded to the digits that it has."""
    number, unit = text.split()
    size = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]
    return abs(float(number) * size - ns) <= 0.501 * size / 10 ** len(number.partition(".")[2])


def test_the_overview_and_the_table_show_the_report(show):
    report = reported("report", RESNET)
    (network,) = report["networks"]
    page = show(load(RESNET))
    assert shows(page.get_by_label("Median").inner_text(), network["inferences"]["median_ns"])
    expect(page.get_by_label("Inferences", exact=True)).to_have_text(str(network["inferences"]["count"]))
    expect(page.locator(".findings p")).to_have_text([each["message"] for each in report["findings"][:5]])

    page.set_viewport_size({"width": 1600, "height": 800})
    open_view(page, "Layers")
    assert not any(row["Layer"].startswith("Constant:") for row in table_rows(page))
    page.get_by_role("checkbox").uncheck()
    expect(page.locator("tbody .sparkline")).to_have_count(len(network["layers"]))
    expected = sorted(network["layers"], key=lambda layer: layer["layer"])
    for row, layer in zip(sorted(table_rows(page), key=lambda row: int(row["#"])), expected, strict=True):
        assert (row["Layer"], row["Backend"], row["Runs"]) == (
            layer["label"],
            layer["backend"],
            str(layer["count"]),
        )
        assert shows(row["Median"], layer["median_ns"]) and shows(row["Total"], layer["total_ns"])

    page.get_by_role("button", name="Median").click()
    page.get_by_role("button", name="Median").click()
    assert shows(table_rows(page)[0]["Median"], min(layer["median_ns"] for layer in expected))
    page.get_by_role("searchbox").fill("softmax")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_selection_follows_from_view_to_view(show):
    layers = reported("report", RESNET)["networks"][0]["layers"]
    costliest = max(layers, key=lambda layer: layer["total_ns"])
    page = show(load(RESNET))
    open_view(page, "Graph")
    expect(page.locator(".node")).to_have_count(
        sum(not each["name"].startswith("Constant:") for each in layers)
    )
    page.locator(".node.critical").and_(page.get_by_label(costliest["name"], exact=True)).click()
    expect(page.get_by_label("Selected layer")).to_contain_text(f"{costliest['total_ns']:,} ns")
    page.get_by_role("checkbox").uncheck()
    expect(page.locator(".node")).to_have_count(len(layers))

    open_view(page, "Layers")
    expect(page.locator("tr[aria-selected=true]")).to_contain_text(costliest["name"])
    page.get_by_role("button", name="On the timeline").click()
    expect(page.locator(".breakdown tr[aria-selected=true]")).to_contain_text(costliest["name"])
    page.wait_for_function(
        "ns => document.querySelector('canvas').dataset.span < ns", arg=5 * costliest["median_ns"]
    )
    sharp_timeline(page).hover(position={"x": 616, "y": 125})
    expect(page.get_by_role("tooltip")).to_contain_text(costliest["name"])


def test_each_network_of_a_capture_has_its_own_numbers(show_file):
    path = CAPTURES / "23.08-threads.pipe"
    page = show_file(load(path))
    for index, network in enumerate(reported("report", path)["networks"]):
        page.get_by_label("Network").select_option(index=index)
        assert shows(page.get_by_label("Median").inner_text(), network["inferences"]["median_ns"])


def test_two_files_show_the_diff(show):
    paths = CAPTURES / "20.08-kws-counters.pipe", CAPTURES / "23.08-kws-counters.pipe"
    layers = reported("diff", *paths)["networks"][0]["layers"]
    page = show(*map(load, paths))
    open_view(page, "Layers")
    page.get_by_role("checkbox").uncheck()
    shown = [
        (row["Layer"][:12], row["Verdict"].split()[1].replace("negligible", "same"))
        for row in table_rows(page)
    ]
    assert sorted(shown) == sorted((layer["name"][:12], layer["verdict"]) for layer in layers)
    open_view(page, "Graph")
    page.get_by_role("checkbox").uncheck()
    expect(page.locator(".node", has_text="+ added")).to_have_count(20)
    page.get_by_role("button", name="Before").click()
    expect(page.locator(".node", has_text="− removed")).to_have_text([re.compile("Reshape")])


@pytest.mark.parametrize(
    "path",
    [
        CAPTURES / "20.08-dropped.pipe",
        CAPTURES / "23.08-no-timeline.pipe",
        CAPTURES / "unusual/23.08-async.pipe",
        CAPTURES / "unusual/23.08-late-cut-short.pipe",
        EVENT_LOGS / "made-up-gpu-timing-off.json",
        EVENT_LOGS / "20.08-resnet-neon.json",
        ROOT / "tests/data/profiles/benchmark-model-a.txt",
        ROOT / "tests/data/profiles/executorch-a.pte",
    ],
    ids=lambda path: path.stem,
)
def test_odd_inputs_show_their_problems_in_every_view(show_file, path):
    trace = load(path)
    page = show_file(trace)
    for view in ("Overview", "Timeline", "Graph", "Layers"):
        open_view(page, view)
        page.locator(".card, canvas[aria-busy=false], .node, tbody tr, .empty p:not(:empty)").first.wait_for()
        text = page.locator("#root").inner_text()
        assert not re.search("NaN|undefined|null|Infinity", text)
        assert not trace.problems or trace.problems[0].message in text
