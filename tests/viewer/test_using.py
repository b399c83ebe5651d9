"""The viewer as people use it, in Chromium and in Firefox."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from layerscope.cli.main import main
from layerscope.reporters.viewer import server
from layerscope.text import printable
from layerscope.trace.load import load
from tests.support import CAPTURES, EVENT_LOGS, HOSTILE_NAMES, chain, require
from tests.viewer.browser import (
    CHROMIUM,
    FIREFOX,
    GUTTER,
    LAYERS_Y,
    chromium,
    firefox,
    open_view,
    sharp_timeline,
    table_rows,
    window,
)
from tests.viewer.traces import MINILM, gpu_run, run_of

THREADS = CAPTURES / "23.08-threads.pipe"
KWS = CAPTURES / "23.08-kws-counters.pipe"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    program, start = (CHROMIUM, chromium) if request.param == "chromium" else (FIREFOX, firefox)
    require(program, f"{request.param} is not installed")
    with start() as browser:
        yield browser


@pytest.fixture
def show(visit, serve):
    return lambda *traces, at="": visit(serve(*traces).url, at)


def inspector(page):
    return page.get_by_label("Selected layer")


def breakdown(page):
    return page.get_by_label("Selected inference")


def place_of(page, time_ns, y=LAYERS_Y):
    start, span = window(page)
    across = page.locator("canvas").bounding_box()["width"] - GUTTER
    return {"x": GUTTER + across * (time_ns - start) / span, "y": y}


@contextmanager
def moving(page):
    """Expects the timeline to show another stretch of time after the block."""
    before = list(window(page))
    yield
    page.wait_for_function(
        """([start, span]) => {
          const now = document.querySelector("canvas[aria-busy=false]")?.dataset;
          return now && (Number(now.start) !== start || Number(now.span) !== span);
        }""",
        arg=before,
    )


def camera(page):
    return page.locator(".graph svg > g")


def test_the_address_holds_the_view_through_a_reload_and_back(show):
    page = show(load(THREADS), at="#layers")
    page.get_by_label("Network").select_option(index=2)
    page.get_by_role("button", name="Layer", exact=True).click()
    page.get_by_role("searchbox").fill("conv")
    page.locator(".layers tbody tr").nth(1).click()
    name = inspector(page).locator("h2").inner_text()
    rows = [row["Layer"] for row in table_rows(page)]

    open_view(page, "Timeline")
    with moving(page):
        page.keyboard.press("w")
    start, span = window(page)
    page.wait_for_url(re.compile(f"time={start}_"), wait_until="commit")
    page.reload()
    assert window(page) == (start, pytest.approx(span, abs=1))

    page.evaluate("history.back()")
    expect(page.locator(".layers td > .name")).to_have_text(rows)
    expect(page.get_by_label("Network")).to_have_value("2")
    expect(page.locator("tr[aria-selected=true]")).to_contain_text(name)


def test_an_address_that_does_not_fit_the_trace_still_opens_it(show):
    page = show(run_of([[10, 20]]), at="#timeline?network=9&layer=x&inference=70&time=a_b&side=4&group=3")
    expect(breakdown(page)).to_contain_text("Inference 1")


def test_a_counter_reads_as_it_is_drawn(show):
    tracks = {"process": [0, 0], "name": ["energy", "level"], "units": ["J", ""], "delta": [True, False]}
    samples = {"track": [0, 0, 0, 1, 1, 1], "time_ns": [0, 500, 1000] * 2, "value": [1, 0.0004, 2, 7, 8, 9]}
    page = show(run_of([[1000]], 0, counter_tracks=tracks, counters=samples), at="#timeline")
    for time_ns, y, text in [
        (100, 180, "Change0.0004 J"),
        (600, 180, "Change2 J"),
        (400, 220, "Value7Start"),
    ]:
        sharp_timeline(page).hover(position=place_of(page, time_ns, y))
        expect(page.get_by_role("tooltip")).to_contain_text(text)


SECOND_CLICK = """([clientX, clientY]) => document.elementFromPoint(clientX, clientY)
  .dispatchEvent(new MouseEvent("click", { detail: 2, bubbles: true, clientX, clientY }))"""


@pytest.mark.parametrize("layer", [2, 9], ids=["moved by the panel", "covered by the panel"])
def test_a_double_click_fills_the_view_with_the_layer(show, layer):
    page = show(run_of([[1000] * 10]), at="#timeline")
    place, box = place_of(page, 1000 * layer + 500), page.locator("canvas").bounding_box()
    point = [box["x"] + place["x"], box["y"] + place["y"]]
    with moving(page):
        page.mouse.click(*point)
        expect(inspector(page)).to_be_visible()
        # Firefox's driver never counts two clicks as a double one.
        page.evaluate(SECOND_CLICK, point)
    assert window(page) == (1000 * layer - 40, 1080)
    expect(inspector(page).locator("h2")).to_have_text(f"layer {layer}")


def test_the_keys_move_the_picture_wherever_the_focus_is(show):
    page = show(run_of([[1000] * 3] * 10), at="#timeline")
    search = page.get_by_role("searchbox")
    page.get_by_role("button", name="Whole run").click()
    with moving(page):
        page.keyboard.press("w")
    with moving(page):
        search.fill("layer 1 ")
        search.press("Enter")
    for key in ("d", "Enter"):
        with moving(page):
            page.keyboard.press(key)
    page.keyboard.press("/")
    expect(search).to_be_focused()
    page.keyboard.press("Escape")
    with moving(page):
        page.keyboard.press("s")
    expect(search).to_have_value("layer 1 ")

    open_view(page, "Graph")
    before = camera(page).get_attribute("transform")
    page.keyboard.press("w")
    expect(camera(page)).not_to_have_attribute("transform", before)
    zoomed = re.search(r"scale\(\d\.\d\d", camera(page).get_attribute("transform"))[0]
    open_view(page, "Layers")
    open_view(page, "Graph")
    expect(camera(page)).to_have_attribute("transform", re.compile(re.escape(zoomed)))


def test_the_selected_layer_keeps_its_facts_and_the_picture_follows_the_network(show):
    trace = load(THREADS)
    layer = trace.layers.filter(network=0, role="compute")["layer"][0]
    page = show(trace, at=f"#timeline?layer={layer}")
    expect(inspector(page)).to_contain_text("critical pathon it")
    facts = inspector(page).locator(".facts").first.inner_text()
    other = trace.inferences.filter(thread=2).row(1, named=True)
    assert other["network"] != 0
    page.get_by_role("button", name="Whole run").click()
    origin = min(trace.inferences["start_ns"].min(), trace.spans["start_ns"].min())
    middle = other["start_ns"] + other["duration_ns"] // 2 - origin
    sharp_timeline(page).click(position=place_of(page, middle, y=97 + 2 * 82))
    expect(page.get_by_label("Network", exact=True)).to_have_value(str(other["network"]))
    assert inspector(page).locator(".facts").first.inner_text() == facts

    with moving(page):
        page.get_by_label("Network", exact=True).select_option(index=0)
    assert window(page)[1] == pytest.approx(
        trace.inferences.filter(network=0)["duration_ns"].median(), rel=0.3
    )


def test_the_slowest_inference_names_a_layer_whatever_is_searched_for(show):
    costs_ns = np.full((9, 3), 100_000) + np.arange(9)[:, None]
    costs_ns[5] += [1000, 3000, 2000]
    page = show(run_of(costs_ns), at="#timeline")
    sharp_timeline(page).hover(position=place_of(page, 50_000))
    expect(page.get_by_role("tooltip")).to_be_visible()
    page.get_by_role("button", name="Slowest").press("Enter")
    expect(breakdown(page).locator("header")).to_contain_text("+3.00 µs in layer 1")
    expect(page.get_by_role("tooltip")).to_have_count(0)
    page.get_by_role("searchbox").fill("layer 2")
    expect(breakdown(page).locator("tbody tr")).to_have_count(1)
    expect(breakdown(page).locator("header")).to_contain_text("+3.00 µs in layer 1")


def test_it_recovers_from_lost_requests(show, monkeypatch, faults):
    page = show(run_of([[1000, 2000]] * 10), at="#timeline")
    whole = window(page)
    with monkeypatch.context() as tunnel:
        tunnel.setattr(server._Handler, "do_GET", lambda self: setattr(self, "close_connection", True))
        for key in "wwwwwwww0ss":
            page.keyboard.press(key)
        open_view(page, "Layers")
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator(".sparkline")).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)
    open_view(page, "Timeline")
    assert window(page)[1] > whole[1]
    faults[:] = [fault for fault in faults if "Failed to load" not in fault]


def printed(capsys, *arguments):
    """What a command prints, as one line."""
    main([*map(str, arguments)])
    return " ".join(capsys.readouterr().out.split())


def test_a_comparison_says_all_that_diff_says(show, capsys):
    paths = THREADS, CAPTURES / "20.08-kws-counters.pipe"
    terminal = printed(capsys, "diff", *paths)
    page = show(*map(load, paths))
    card = page.locator(".change")
    expect(card.locator(".headline b")).to_have_count(3)
    expect(card).to_contain_text("only in BEFORE")
    expect(card).to_contain_text("(outside layers)")
    for sentence in card.locator(".headline b, p, header span").all_inner_texts():
        assert " ".join(sentence.split()) in terminal
    assert all(note in card.inner_text() for note in re.findall(r"was \S+", terminal))

    card.get_by_role("button", name="Show it").first.click()
    expect(page.get_by_role("button", name="Before", exact=True)).to_have_attribute("aria-pressed", "true")

    page = show(run_of([[1000, 9000, 1000]] * 9), run_of([[2000, 1000, 4000]] * 9), at="#layers")
    expect(page.locator("tbody td > .name")).to_have_text(["layer 1", "layer 2", "layer 0"])
    page.get_by_role("button", name="Change").click()
    expect(page.locator("tbody td > .name")).to_have_text(["layer 2", "layer 0", "layer 1"])


def test_the_overview_says_all_that_report_says(show, capsys):
    page = show(load(EVENT_LOGS / "made-up-gpu-timing-off.json"))
    assert {"untimed", "waiting"} <= {row["Share"] for row in table_rows(page, ".listing")}

    terminal = printed(capsys, "report", "--all", EVENT_LOGS / "23.08-resnet.json")
    page = show(load(EVENT_LOGS / "23.08-resnet.json"))
    for pattern in (r"[\d.]+ \S+ \(\S+\) outside any layer", r"Set-up: (\D+[\d.]+ \S?s)"):
        expect(page.locator("main")).to_contain_text(re.findall(pattern, terminal)[0])

    page = show(load(CAPTURES / "20.08-dropped.pipe"))
    expect(page.locator(".statistics")).to_contain_text("more may have been lost")


def test_a_gpu_kernel_leads_to_its_numbered_layer(show):
    page = show(gpu_run(layers=80), at="#timeline")
    sharp_timeline(page).click(position=place_of(page, 70_500, y=155))
    expect(inspector(page).locator("h2")).to_have_text("Convolution #70")
    row = breakdown(page).locator("tr[aria-selected=true]")
    expect(row).to_contain_text("Convolution #70")
    expect(row).to_be_in_viewport()


def test_a_large_graph_fills_up_around_a_layer_with_no_connections(show):
    costs_ns = np.ones((1, 700))
    costs_ns[0, 699] = 1000
    connections = {"network": [0] * 698, "producer": range(698), "consumer": range(1, 699)}
    page = show(run_of(costs_ns, connections=connections), at="#graph")
    expect(page.locator(".node")).to_have_count(600)
    expect(page.get_by_label("layer 699", exact=True)).to_be_in_viewport()
    page.get_by_role("searchbox").fill("layer 650")
    page.keyboard.press("Enter")
    expect(page.locator(".node[aria-pressed=true]")).to_contain_text("layer 650")
    expect(page.locator(".node[aria-pressed=true]")).to_be_in_viewport()


# Each text that is wider than its box or leaves the window, and each name that is too narrow to read.
CUT_TEXTS = """() => [
  ...[...document.querySelectorAll("main .name, main td.number, main .statistics dd")].filter((each) =>
    each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > innerWidth
      || (each.matches("td > .name") && each.clientWidth < 120)),
  ...[...document.querySelectorAll(".node text")].filter((each) => each.getBBox().width > 186),
].map((each) => each.textContent)"""


def test_names_can_be_told_apart_at_any_width(show):
    trace = load(MINILM)
    page = show(trace, trace, at="#overview")
    for width, selected in [(390, ""), (800, "&layer=90"), (1440, ""), (1600, "&layer=90")]:
        page.set_viewport_size({"width": width, "height": 800})
        for view in ("overview", "timeline", "layers"):
            page.evaluate("hash => { location.hash = hash }", f"{view}?{selected}")
            page.get_by_role("tabpanel", name=view).locator("tbody td > .name").first.wait_for()
            page.wait_for_function(f"() => ({CUT_TEXTS})().length === 0")
        names = [row["Layer"] for row in table_rows(page)]
        assert len(set(names)) == len(names) >= 200


def test_a_real_transformer_is_folded_by_block(show):
    trace = load(MINILM)
    assert trace.layers.height > 400
    page = show(trace, at="#graph")
    block = page.get_by_label("encoder/layer.2/attention", exact=True)
    expect(block).to_contain_text("layers")
    folded = page.locator(".node").count()
    assert folded < 60
    block.press("Enter")
    expect(page.get_by_label("/encoder/layer.2/attention/self/query/MatMul", exact=True)).to_have_count(1)
    page.get_by_label("Fold blocks").uncheck()
    expect(page.locator(".node")).to_have_count(trace.layers.height)
    labels = page.locator(".node").evaluate_all(
        "all => all.map((node) => [...node.querySelectorAll('.label')].map((x) => x.textContent).join(''))"
    )
    assert len(set(labels)) == len(labels)
    assert page.evaluate(CUT_TEXTS) == []


def test_a_tooltip_spells_out_control_characters(show_file):
    name = f"a\u202eb{HOSTILE_NAMES[5]}"
    page = show_file(chain([name]))
    open_view(page, "Timeline")
    sharp_timeline(page).hover(position=place_of(page, 5))
    expect(page.get_by_role("tooltip")).to_contain_text(f"Backend{printable(name)}")
