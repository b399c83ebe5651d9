"""Layers against the device's limits, and what `explain` makes of that."""

import json
from dataclasses import replace

import polars as pl
import pytest

import layerscope
from layerscope.analysis.findings import Finding
from layerscope.analysis.limits import (
    BUSY,
    FLOAT32,
    INT8,
    MEMORY,
    DeviceLimits,
    GivenLimits,
    Rate,
    store_limits,
)
from layerscope.cli.main import main
from layerscope.errors import InputError
from tests.answers.made_up import Step, made_up
from tests.support import CAPTURES, EVENT_LOGS, ROOT

RATES = Rate(FLOAT32, 1, 10e9, "a product"), Rate(INT8, 1, 40e9, "a product"), Rate(MEMORY, 1, 5e9, "a copy")
BOARD = DeviceLimits("the board", RATES, cache_bytes=1_000_000)
# Each is a layer, its activation bytes and its weight bytes.
LAYERS = [
    (Step("dense", 10, operator="MatMul", macs=90_000_000), 100_000, 4_000_000),
    (Step("slow dense", 5, operator="MatMul", macs=5_000_000), 100_000, 400_000),
    (Step("add", 2, operator="Add"), 8_000_000, None),
    (Step("cached add", 0.02, operator="Add"), 500_000, None),
    (Step("lookup", 0.01, operator="Gather"), 1000, 90_000_000),
    (Step("lstm", 3, operator="Lstm"), 1000, 1000),
]


@pytest.fixture(autouse=True)
def stored_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "80")
    store_limits(BOARD)


def run_on(machine, backend="CpuAcc", data_type="Float32"):
    steps, activations, weights = zip(*LAYERS, strict=True)
    trace = made_up([step._replace(backend=backend) for step in steps], noise=0)
    sizes = {"activation_bytes": pl.Series(activations), "weight_bytes": pl.Series(weights)}
    layers = trace.layers.with_columns(**sizes, data_type=pl.lit(data_type))
    return replace(trace, layers=layers, processes=(trace.metadata._replace(machine=machine),))


def ratings(trace, limits=None):
    return {layer.name: layer.rating for layer in layerscope.summarise(trace, limits=limits).all_layers}


def test_each_layer_gets_the_limit_that_bounds_it():
    found = ratings(run_on("the board"))
    assert found["dense"][:3] == ("compute", pytest.approx(0.9), 1_000_000)
    assert found["slow dense"][:3] == ("compute", pytest.approx(0.1), 4_500_000)
    assert found["add"][:3] == ("memory", pytest.approx(0.8), 400_000)
    assert found["dense"].source == "measured on 1 thread with a product"
    assert (found["lookup"], found["lstm"]) == (None, None)


def test_a_layer_over_its_limit_has_the_reason():
    rating = ratings(run_on("the board"))["cached add"]
    assert (rating.share_of_bound, rating.gain_ns, "cache" in rating.reason) == (5, 0, True)


def test_int8_layers_have_the_int8_limit():
    assert ratings(run_on("the board", data_type="QAsymmS8"))["slow dense"].limit_per_second == 40e9


@pytest.mark.parametrize("trace", [run_on("another board"), run_on(""), run_on("the board", "GpuAcc")])
def test_other_machines_and_devices_are_rated_by_their_best_layer(trace):
    found = ratings(trace)
    assert found["slow dense"][:2] == ("best-layer", pytest.approx(1 / 9))
    assert (found["slow dense"].best_layer, found["dense"].share_of_bound) == (0, 1)


def test_another_machines_limits_are_refused():
    with pytest.raises(InputError, match="another machine"):
        ratings(run_on("another board"), GivenLimits(BOARD))
    assert ratings(run_on(""), GivenLimits(BOARD))["dense"].bound == "compute"


def test_stated_limits_hold_for_any_backend():
    rating = ratings(run_on("the board", "GpuAcc"), GivenLimits(macs_per_second=90e9))["dense"]
    assert (rating.share_of_bound, rating.source) == (pytest.approx(0.1), "stated by you")


def test_the_report_ranks_by_what_could_be_won(capsys):
    from layerscope.reporters.report_text import print_report

    print_report(layerscope.summarise(run_on("the board")))
    text = capsys.readouterr().out
    places = [text.index(f"\n  {name} ") for name in ("slow dense", "lstm", "dense", "add", "cached add")]
    assert places == sorted(places)
    assert all(fact in text for fact in ("90% compute", "*500%", "* Over 100%: its data fits", "(measured)"))


@pytest.mark.parametrize(
    ("layer", "bound", "advice"),
    [
        (None, "Bound by compute: 90%", ["fewer MACs", "int8 4.0 times"]),
        ("slow", "Far from both limits: 10%", ["4.50 ms less", "9.0 times as fast"]),
        ("add", "Bound by memory: 80%", ["8.00 MB of its 8.00 MB are activations"]),
        (3, "That is over 100%: its data fits", ["only 0.1%"]),
        ("#5", "Not rated", []),
    ],
)
def test_explain_says_what_bounds_a_layer(layer, bound, advice):
    explanation = layerscope.explain(run_on("the board"), layer)
    assert bound in dict(explanation.facts)["bound"]
    said = [" ".join(suggestion) for suggestion in explanation.suggestions]
    assert [part in text for part, text in zip(advice, said, strict=True)] == [True] * len(advice)


def explained(capsys, *words):
    assert main(["explain", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_explain_shows_shapes_neighbours_and_kernels(capsys):
    text = explained(capsys, CAPTURES / "23.08-resnet.pipe", EVENT_LOGS / "23.08-resnet.json", "Conv2D:0:2")
    facts = "[1,32,32,16] [16,3,3,16]", "Float32", "2.36 MMAC", "fed by       Conv2D:0:1:RELU", "CpuAcc"
    assert [fact for fact in facts if fact not in text] == []
    found = json.loads(explained(capsys, EVENT_LOGS / "20.08-resnet-neon.json", "--json"))
    assert (found["layer"]["layer"], found["before"], found["after"]) == (5, [4], [6])
    assert "NEWinogradLayerTransformInputKernel" in [each["name"] for each in found["layer"]["kernels"]]


@pytest.mark.parametrize("path", sorted(EVENT_LOGS.iterdir()), ids=lambda path: path.name)
def test_explain_fits_one_screen(capsys, path):
    lines = explained(capsys, path, "--peak-gmacs", "20", "--peak-bandwidth", "8").splitlines()
    assert len(lines) <= 23
    assert max(map(len, lines)) <= 80


def test_explain_names_what_it_cannot_find(capsys):
    assert main(["explain", str(CAPTURES / "23.08-resnet.pipe"), "modle.tflite"]) == 2
    assert "no file named 'modle.tflite', and no layer matches" in capsys.readouterr().err
    assert main(["explain", str(CAPTURES / "23.08-no-timeline.pipe")]) == 2
    assert "has no layers" in capsys.readouterr().err
    assert main(["report", str(CAPTURES / "23.08-resnet.pipe"), "--limits", "here"]) == 2
    assert "layerscope calibrate" in capsys.readouterr().err


def test_a_depthwise_convolution_is_not_compared_with_full_ones():
    summary = layerscope.summarise(ROOT / "tests/data/profiles/torch-a.json")
    best = {
        layer.layer: layer.rating.best_layer for layer in summary.all_layers if layer.rating and layer.macs
    }
    assert best == {0: 9, 4: 9, 9: 9, 2: 7, 7: 7}
    assert "inefficient-layer" not in [finding.kind for finding in summary.findings]


def test_a_time_near_the_clocks_resolution_gives_no_rate():
    trace = run_on("the board")
    trace = replace(trace, processes=(trace.metadata._replace(clock_resolution_ns=10_000),))
    layers = {layer.name: layer for layer in layerscope.summarise(trace).all_layers}
    assert (layers["cached add"].bytes_per_second, layers["cached add"].rating) == (None, None)
    assert layers["add"].rating.bound == "memory"


def test_explain_blames_no_kernel_on_a_busy_machine():
    summary = layerscope.summarise(run_on("the board"))
    busy = Finding("disturbed", "The program waited for a CPU.", 1, network=0)
    explanation = layerscope.explain(replace(summary, findings=[busy]), "slow dense")
    assert [each.evidence for each in explanation.suggestions] == [busy.message]


def with_rates(float32, memory, method="a product"):
    rates = Rate(FLOAT32, 1, float32, method), Rate(MEMORY, 1, memory, method)
    return GivenLimits(DeviceLimits("the board", rates, cache_bytes=5_000_000))


def test_a_layer_that_beats_the_memory_from_a_cache_is_bound_by_its_arithmetic():
    found = ratings(run_on("the board"), with_rates(10e9, 0.05e9))
    assert found["dense"][:3] == ("compute", pytest.approx(0.9), 1_000_000)
    assert found["slow dense"][:2] == ("memory", pytest.approx(2))


def test_costly_layers_at_their_limit_come_before_those_that_hardly_count(capsys):
    from layerscope.reporters.report_text import print_report

    print_report(layerscope.summarise(run_on("the board"), limits=with_rates(9e9, 5e9)))
    text = capsys.readouterr().out
    assert text.index("\n  dense ") < text.index("\n  lookup ")


def test_limits_from_a_busy_machine_are_named_and_support_no_conclusion(capsys):
    from layerscope.reporters.report_text import print_report

    print_report(layerscope.summarise(run_on("the board"), limits=with_rates(5e9, 5e9, BUSY)))
    text = " ".join(capsys.readouterr().out.split())
    assert "(measured on a busy machine)" in text
    assert "Over 100%: the limit was measured on a busy machine" in text
    explanation = layerscope.explain(run_on("the board"), "add", limits=with_rates(5e9, 5e9, BUSY))
    assert dict(explanation.facts)["bound"].startswith("80% of the memory limit")
    assert ["calibrate again" in each.action for each in explanation.suggestions] == [True]


def test_a_slow_layer_s_rate_is_not_shown_as_zero(capsys):
    from layerscope.reporters.report_text import print_report

    print_report(layerscope.summarise(made_up([Step("slow", 100, operator="MatMul", macs=100_000)])))
    assert "<0.01" in capsys.readouterr().out


def test_a_layer_that_quantises_its_input_has_the_int8_limit_and_is_not_told_to_quantise():
    trace = run_on("the board")
    trace = replace(trace, layers=trace.layers.with_columns(operator=pl.lit("DynamicQuantizeMatMul")))
    assert ratings(trace)["dense"].limit_per_second == 40e9
    assert not any("quantising" in each.action for each in layerscope.explain(trace, "dense").suggestions)


@pytest.mark.parametrize("room", range(3, 10))
def test_a_footnote_comes_only_with_its_layer(room):
    from layerscope.reporters.layer_table import LayerTable
    from layerscope.reporters.selection import Selection

    layers = layerscope.summarise(run_on("the board")).all_layers
    text = " ".join(line.plain for line in LayerTable(Selection(), room, 80).of_layers(layers))
    assert ("*500%" in text) == ("Over 100%" in text)


def test_the_reference_backend_is_far_from_both_limits_also_in_a_cache_and_on_a_busy_machine():
    summary = layerscope.summarise(run_on("the board", "CpuRef"), limits=with_rates(100e9, 1e9))
    busy = Finding("disturbed", "The program waited for a CPU.", 1, network=0)
    explanation = layerscope.explain(replace(summary, findings=[busy]), "slow dense")
    assert dict(explanation.facts)["bound"].startswith("Far from both limits: 10% of the memory")
    assert [each.evidence[:17] for each in explanation.suggestions] == [
        busy.message[:17],
        "It runs on CpuRef",
    ]
