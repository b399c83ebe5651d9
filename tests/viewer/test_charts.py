"""Groups of inferences, sizes, failures, the roofline and explanations in the page."""

import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import layerscope
from layerscope.analysis.limits import GivenLimits
from layerscope.cli.main import main
from layerscope.reporters.viewer.subject import ViewerSubject
from layerscope.text import duration
from layerscope.trace.combine import combine
from tests.support import CAPTURES, EVENT_LOGS, ROOT
from tests.viewer.browser import open_view, sharp_timeline, table_rows
from tests.viewer.traces import MINILM, run_of

PROFILES = ROOT / "tests/data/profiles"


def with_columns(trace, table, **columns):
    series = (pl.Series(name, values) for name, values in columns.items())
    return replace(trace, **{table: getattr(trace, table).with_columns(series)})


def test_a_group_of_inferences_can_be_seen_alone(show):
    trace = layerscope.load(MINILM)
    page = show(trace)
    page.get_by_role("row", name="[1,32]").click()
    (network,) = layerscope.summarise(trace, group="[1,32]").networks
    expect(page.get_by_label("Median")).to_have_text(duration(network.stats.median_ns))
    page.reload()
    open_view(page, "Layers")
    costliest = max(network.layers, key=lambda layer: layer.self_ns)
    first = table_rows(page)[0]
    assert (first["Layer"], first["Median"]) == (costliest.label, duration(costliest.stats.median_ns))


def test_an_inference_is_compared_only_with_those_of_its_shape(show_file):
    costs_ns = [[1000, 1000], [50_000, 9000]] * 5
    costs_ns[-1] = [50_000, 12_000]
    page = show_file(with_columns(run_of(costs_ns), "inferences", input_shapes=[[[1, 8]], [[1, 64]]] * 5))
    page.get_by_role("button", name="Slowest").click()
    expect(page.locator(".breakdown header")).to_contain_text(
        "[1,64]+5.1% against the median+3.00 µs in layer 1"
    )


def test_time_against_size_and_failed_inferences(show_file):
    lengths = np.random.default_rng(1).permutation(np.arange(10, 50))
    failed = np.arange(40) % 10 == 5
    trace = run_of(1000 * lengths[:, None])
    shapes = [[[1, int(length)]] for length in lengths]
    page = show_file(with_columns(trace, "inferences", input_shapes=shapes, failed=failed, whole=~failed))
    expect(page.locator(".statistics")).to_contain_text("4 failed")
    expect(page.locator(".latency .legend")).to_contain_text("Failed")
    chart = page.get_by_label("Time against size")
    chart.hover(position={"x": chart.bounding_box()["width"] - 50, "y": 30})
    expect(page.get_by_role("tooltip")).to_contain_text(f"Size of the input{lengths[~failed].max()}")


def test_a_point_of_the_roofline_leads_to_the_layers_explanation(visit, serve):
    sizes = {"macs": [10**6, 10**4], "activation_bytes": [10**4, 10**5], "operator": ["Conv", "Conv"]}
    trace = with_columns(run_of([[10**5, 10**5]] * 3), "layers", **sizes)
    limits = GivenLimits(None, 2e10, 5e9)
    page = visit(serve(trace, limits=limits).url)
    chart = page.get_by_label("Roofline")
    expect(chart).to_contain_text("Peak 20.0 GMAC/s")
    expect(page.locator("main")).to_contain_text("bytes are known, which take 100.0% of the time")
    chart.scroll_into_view_if_needed()
    points = chart.locator(".points").bounding_box()
    page.mouse.click(points["x"] + points["width"] - 8, points["y"] + 8)
    explanation = layerscope.explain(trace, 0, limits=limits)
    assert "50%" in dict(explanation.facts)["bound"] and explanation.suggestions
    for text in (dict(explanation.facts)["bound"], *(each.action for each in explanation.suggestions)):
        expect(page.get_by_label("Selected layer")).to_contain_text(text)

    page = visit(serve(trace, limits=GivenLimits(None, 5e9, 5e9)).url)
    expect(page.locator("main")).to_contain_text("above the roof because the stated limit is too low")
    open_view(page, "Layers")
    expect(page.locator(".layers")).to_contain_text(
        re.compile(r"\*200% compute.*\* Over its limit: the stated")
    )


def test_a_layer_that_encloses_others_is_tied_to_them_in_the_graph(show_file):
    connections = {"network": [0], "producer": [1], "consumer": [2]}
    trace = with_columns(run_of([[1, 2, 3]], connections=connections), "layers", parent=[None, 0, 0])
    page = show_file(trace)
    open_view(page, "Graph")
    expect(page.locator(".edge.order")).to_have_count(1)
    tops = [page.get_by_label(f"layer {row}").bounding_box()["y"] for row in range(3)]
    assert tops[0] < tops[1] < tops[2]


def test_a_running_sum_does_not_bury_the_graph_and_branches_stay(show_file):
    pairs = [
        *combinations(range(6), 2),
        *((5, branch) for branch in (6, 7, 8)),
        *((branch, 9) for branch in (6, 7, 8)),
    ]
    producers, consumers = zip(*pairs, strict=True)
    connections = {"network": [0] * len(pairs), "producer": producers, "consumer": consumers}
    page = show_file(run_of([[1000] * 10], connections=connections))
    open_view(page, "Graph")
    expect(page.locator("main .banner")).to_contain_text("Not drawn: 10 connections")
    expect(page.locator(".edge")).to_have_count(len(pairs) - 10)


def test_two_models_cannot_be_compared_but_show_their_layers(show_file):
    model = layerscope.load(PROFILES / "executorch-a.pte")
    page = show_file(model, model)
    open_view(page, "Layers")
    assert len(table_rows(page)) == model.layers.height


def test_a_sweep_is_ranked_and_leads_to_each_run(show):
    def timed(cost_ns, threads):
        unprofiled = {"network": [0] * 4, "round": [0, 0, 1, 1], "duration_ns": [cost_ns] * 4}
        run = run_of([[cost_ns, 1000]] * 4, unprofiled=unprofiled)
        return replace(run, processes=(run.metadata._replace(threads=threads),))

    page = show(combine([timed(9000, 1), timed(3000, 2)]))
    rows = table_rows(page, ".sweep")
    assert [(row["Run"], row["Latency"]) for row in rows] == [
        ("threads 2", "3.00 µs"),
        ("threads 1", "9.00 µs"),
    ]
    expect(page.locator(".sweep .loss")).to_contain_text("layer 09.00 µs against 3.00 µs")
    page.get_by_role("row", name="threads 2").click()
    expect(page.get_by_label("Median")).to_have_text("3.00 µs")
    expect(page.locator(".latency h2")).to_contain_text("with the profiler on")


def test_the_systems_counters_come_first_on_the_timeline_in_their_own_units(show_file):
    tracks = {
        "process": [0] * 3,
        "uid": [1, None, None],
        "units": ["", "bytes", "ns"],
        "delta": [True, False, True],
    }
    tracks["name"] = ["loads", "Resident memory", "CPU wait"]
    samples = {"track": [0, 0, 1, 1, 2, 2], "time_ns": [0, 10**7] * 3, "value": [0, 1, 2e8, 3e8, 0, 4e6]}
    page = show_file(run_of([[10**7]], 0, counter_tracks=tracks, counters=samples))
    open_view(page, "Timeline")
    for y, text in [(180, "Resident memoryValue200 MB"), (220, "CPU waitChange4.00 msOver10.0 ms")]:
        sharp_timeline(page).hover(position={"x": 700, "y": y})
        expect(page.get_by_role("tooltip")).to_contain_text(text)


@pytest.mark.parametrize(
    ("files", "sides", "has_model"),
    [
        ([PROFILES / "executorch-a.etdp", PROFILES / "executorch-a.pte"], 1, True),
        ([CAPTURES / "23.08-resnet.pipe", EVENT_LOGS / "23.08-resnet.json"], 1, False),
        ([CAPTURES / "23.08-vww.pipe", EVENT_LOGS / "23.08-resnet.json"], 2, False),
        (["copy.etdp", PROFILES / "executorch-a.etdp", PROFILES / "executorch-a.pte"], 2, True),
    ],
)
def test_a_model_or_a_log_joins_its_run_and_is_no_second_run(files, sides, has_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy.etdp").write_bytes((PROFILES / "executorch-a.etdp").read_bytes())
    shown, init = [], ViewerSubject.__init__
    monkeypatch.setattr(
        ViewerSubject, "__init__", lambda it, traces, *rest: shown.extend(traces) or init(it, traces, *rest)
    )
    assert main(["view", *map(str, files), "-o", "page.html"]) == 0
    assert [(len(trace.processes), trace.networks["model"].count() > 0) for trace in shown] == [
        (1, has_model)
    ] * sides


def test_a_group_whose_row_adds_its_shape_can_be_chosen(show_file):
    trace = run_of([[9000], [1000]] * 4)
    page = show_file(
        with_columns(trace, "inferences", label=["long", "short"] * 4, input_shapes=[[[1, 9]], [[1, 1]]] * 4)
    )
    page.get_by_role("row", name="long [1,9]").click()
    expect(page.locator(".heading h2")).to_have_text("network 0, only long")
    expect(page.get_by_label("Median")).to_have_text("9.00 µs")


def test_nothing_is_blamed_where_layers_are_not_tied_to_inferences(show_file):
    page = show_file(layerscope.load(ROOT / "tests/data/faults/parallel-and-concurrent.json"))
    page.get_by_role("button", name="Slowest").click()
    breakdown = page.get_by_label("Selected inference")
    expect(breakdown).to_contain_text("against the median")
    expect(breakdown).to_contain_text("does not say which layers ran")
    expect(breakdown).not_to_contain_text("outside any layer")


def test_the_time_to_queue_a_layer_does_not_pass_for_its_time(show_file):
    page = show_file(layerscope.load(EVENT_LOGS / "made-up-gpu-timing-off.json"))
    open_view(page, "Timeline")
    expect(page.get_by_role("row", name="ClSoftmax")).to_contain_text("only the time to queue")
    # It is also the only inference, so there is nothing to compare it with.
    expect(page.get_by_label("Selected inference")).not_to_contain_text("median", ignore_case=True)


def test_a_share_stands_beside_the_time_that_it_is_of(show_file):
    trace = layerscope.load(PROFILES / "benchmark-model-while.csv")
    page = show_file(trace)
    open_view(page, "Graph")
    expect(page.get_by_label("[i, y]:0")).to_contain_text("own 358 µs · 77.4%")
    assert re.search(r">own time<.*>358 µs<[^%]*>77\.4%<", layerscope.to_html(layerscope.summarise(trace)))


def test_a_layer_that_seldom_runs_is_blamed_for_all_its_time(show_file):
    trace = run_of([[1000, 0]] * 8 + [[1010, 5000], [1020, 5000]])
    page = show_file(replace(trace, spans=trace.spans.filter(pl.col("duration_ns") > 0)))
    page.get_by_role("button", name="Slowest").click()
    expect(page.locator(".breakdown header")).to_contain_text("+5.00 µs in layer 1")
