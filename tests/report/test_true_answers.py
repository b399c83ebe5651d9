"""Inputs on which a report can easily say something that is not true."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import layerscope
from layerscope.cli.main import main
from layerscope.reporters.report_json import report_json
from layerscope.reporters.report_text import print_report
from layerscope.trace.model import Process, Trace, table
from tests.answers.made_up import Step, chain, made_up, with_inputs
from tests.support import CAPTURES, EVENT_LOGS, ROOT

FAULTS = ROOT / "tests/data/faults"


@pytest.fixture
def report(capsys, monkeypatch):
    """Returns the text and the JSON of a file or a Trace."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(source, *options):
        if isinstance(source, Trace):
            print_report(summary := layerscope.summarise(source))
            return capsys.readouterr().out, json.loads(json.dumps(report_json(summary)))
        assert main(["report", str(FAULTS / source), *options]) == 0
        text = capsys.readouterr().out
        assert main(["report", str(FAULTS / source), "--json", *options]) == 0
        return text, json.loads(capsys.readouterr().out)

    return run


def kinds(found):
    return [finding["kind"] for finding in found["findings"]]


def test_a_prefill_is_not_warm_up(report):
    text, found = report("prefill.json")
    (network,) = found["networks"]
    groups = [(each["name"], each["input_shapes"], each["count"]) for each in network["groups"]]
    assert groups == [("prefill", [[1, 40, 64]], 1), ("decode", [[1, 1, 64]], 5)]
    assert network["generation"]["time_to_first_token_ns"] == 84_007_000
    assert network["generation"]["tokens_per_second"] == pytest.approx(1e9 / 2_107_000)
    assert (network["inferences"]["warmup"], kinds(found)) == (0, ["dominant-layer"])
    assert "84.0 ms to the first token, then 475 tokens a second" in text
    assert re.search(r"prefill \[1,40,64\] +1 .*\n  decode \[1,1,64\] +5 ", text)


def test_one_group_alone(report, capsys):
    text, found = report("prefill.json", "--group", "decode")
    assert "6 inferences, 5 in the group decode" in text
    assert [layer["total_ns"] for layer in found["networks"][0]["layers"]] == [10_000_000, 500_000]
    assert main(["report", str(FAULTS / "prefill.json"), "--group", "encode"]) == 2
    assert "The groups are: prefill, decode" in capsys.readouterr().err


def of_lengths(lengths, extra_ms=0):
    times = np.array(lengths) / 10
    trace = made_up(chain(times, times + extra_ms, times, times), len(lengths))
    return with_inputs(trace, [[[1, int(length)]] for length in lengths])


@pytest.mark.parametrize(
    "lengths",
    [
        [8] * 20 + [128] + [8] * 20,
        [128] + [8] * 30,
        range(8, 128, 2),
        [8] * 30 + [32] * 30,
        np.random.default_rng(0).integers(4, 500, 200),
        np.random.default_rng(1).geometric(0.02, 200) + 1,
    ],
)
def test_a_longer_input_is_no_outlier_drift_or_slow_start(report, lengths):
    assert kinds(report(of_lengths(lengths))[1]) == []


@pytest.mark.parametrize("lengths", [[8, 128] * 20, range(8, 88, 2)])
def test_a_slow_short_input_is_an_outlier_although_long_ones_take_longer(report, lengths):
    (finding,) = report(of_lengths(lengths, np.where(np.arange(40) == 10, 20, 0)))[1]["findings"]
    assert (finding["kind"], finding["inference"], finding["layer"]) == ("outliers", 10, 1)


def test_free_lengths_show_time_against_size(report):
    text, found = report(of_lengths(range(10, 130, 10)))
    ranges = [(each["smallest"], each["largest"]) for each in found["networks"][0]["groups"][0]["by_size"]]
    assert ranges == [(10, 30), (40, 60), (70, 90), (100, 120)]
    assert re.search(r"by size +10–30: 8\.\d\d ms, 40–60: 20\.\d ms", text)


def test_failed_inferences_are_counted(report):
    text, found = report("failed-runs.json")
    counts = found["networks"][0]["inferences"]
    assert (counts["seen"], counts["whole"], counts["failed"], "5 failed" in text) == (10, 5, 5, True)


def test_a_cheap_fallback_matters_only_if_it_makes_many_parts(report):
    assert kinds(report("trivial-fallback.json")[1]) == []
    pairs = [(Step(f"part {n}", 3, "GpuAcc"), Step(f"Shape:0:{n}", 0.001, "CpuRef")) for n in range(12)]
    (finding,) = report(made_up([step for pair in pairs for step in pair]))[1]["findings"]
    assert (finding["kind"], "into 12 parts" in finding["message"]) == ("fallback", True)


def test_a_finding_has_the_tables_share(report):
    text, found = report("two-shares.json")
    assert found["networks"][0]["layers"][0]["share"] == pytest.approx(0.847, abs=0.001)
    assert "heavy dominates: 85% of the time" in text


def test_one_slow_inference_does_not_make_a_layer_dominant(report):
    trace = made_up(chain(1, 1, 1, 1, 1, np.where(np.arange(30) == 9, 900, 1)))
    assert kinds(report(trace)[1]) == ["outliers"]


def test_one_cold_run_has_no_percentiles_rate_or_verdict(report):
    text, found = report("one-cold-run.json")
    counts = found["networks"][0]["inferences"]
    assert (counts["p90_ns"], counts["p99_ns"], counts["per_second"], kinds(found)) == (None, None, None, [])
    assert "one-off work" in text
    assert not re.search("median|p9|/s\\b", text.partition("\n")[2])


def test_a_whole_subgraph_is_named_as_one(report):
    (finding,) = report("whole-subgraph.json")[1]["findings"]
    assert (finding["kind"], "20.0 ms" in finding["message"]) == ("whole-subgraph", True)


def test_long_names_that_differ_in_the_middle(report):
    rows = [line.split()[0] for line in report("same-names.json")[0].splitlines() if "rewritten" in line]
    assert [f"product_{number}" in row for number, row in enumerate(rows)] == [True] * 4


def test_shares_on_a_gpu_add_up(report):
    (network,) = report("cuda-reshape.json")[1]["networks"]
    outside = network["outside_layers"]["total_ns"] / network["inferences"]["total_ns"]
    assert outside + sum(layer["share"] for layer in network["layers"]) == pytest.approx(1)


def test_layer_times_without_a_latency(report):
    _, found = report("excerpt-ort.json")
    (network,) = found["networks"]
    assert {layer["name"]: layer["total_ns"] for layer in network["layers"]} == {"bend": 140e3, "sum": 60e3}
    assert (network["latency_ns"], network["basis"], kinds(found)) == (None, "executions", [])


def test_layer_times_without_attribution(report):
    text, found = report("parallel-and-concurrent.json")
    (network,) = found["networks"]
    assert (network["inferences"]["whole"], [layer["count"] for layer in network["layers"]]) == (30, [30] * 5)
    assert (kinds(found), "outside" in text, network["inferences"]["per_second"]) == ([], False, None)


def test_a_layers_number_is_the_one_that_sql_gives(report):
    text, _ = report(EVENT_LOGS / "20.08-resnet-neon.json", "--filter", "#5")
    assert re.findall(r"\n  (\w+ #\d+) ", text) == ["NeonConvolution2d #5"]
    trace = layerscope.load(EVENT_LOGS / "20.08-resnet-neon.json")
    assert trace.layers["name"][5] == "NeonConvolution2dWorkload_Execute"


def test_totals_by_operator_and_block(report):
    text, found = report(CAPTURES / "23.08-vww.pipe", "--by", "block")
    blocks = {each["name"]: each["layers"] for each in found["networks"][0]["blocks"]}
    assert (blocks["Conv2D:*"], blocks["DepthwiseConv2D:*:RELU"], blocks["(constants)"]) == (14, 13, 56)
    assert re.search(r"\n  Conv2D:\* +14 ", text)
    assert re.search(r"\n  Activation +27 ", report(CAPTURES / "23.08-vww.pipe", "--by", "operator")[0])


def test_a_path_gives_the_layer_table_as_a_data_frame():
    summary = layerscope.summarise(str(EVENT_LOGS / "23.08-resnet.json"))
    top = summary.layer_table().sort("share").row(-1, named=True)
    layer = summary.networks[0].layers[top["layer"]]
    assert (top["name"], top["macs"], top["median_ns"]) == ("Conv2D:0:2", 2_359_296, layer.stats.median_ns)


def without_spans(**tables):
    layers = {
        "network": [0, 0],
        "name": ["small", "large"],
        "role": ["compute"] * 2,
        "timing": ["wall"] * 2,
        "output_shapes": [[[1, 8]], [[1, 64]]],
        "macs": [800, 6_400_000],
    }
    tables |= {"networks": {"process": [0]}, "layers": layers}
    return Trace((Process("made up", "any"),), **{name: table(name, each) for name, each in tables.items()})


def test_averages_give_no_percentiles(report):
    totals = {"network": [0], "inferences": [50], "total_ns": [5_000_000], "is_sum_of_layers": [False]}
    times = [1_000_000, 3_500_000]
    layers = {"layer": [0, 1], "executions": [50, 100], "duration_ns": times, "cost_ns": times}
    text, found = report(without_spans(network_totals=totals, layer_totals=layers))
    (network,) = found["networks"]
    assert [network["inferences"][key] for key in ("count", "mean_ns", "median_ns")] == [50, 100_000, None]
    large = network["layers"][1]
    assert [large[key] for key in ("count", "mean_ns", "share", "p90_ns")] == [100, 70_000, 0.7, None]
    assert not re.search(r"median|p9\d", text)
    assert "10.0 µs (10.0%) outside" in text


def test_a_model_alone_gives_sizes_and_no_times(report):
    text, found = report(without_spans())
    assert re.search(r"\n  large +\[1,64\] +6.40 M\n  small", text)
    assert ("inference" in text, found["findings"]) == (False, [])


def test_the_unprofiled_latency_is_the_headline(report):
    trace = made_up(chain(0.0004, 0.03, 0.03, 0.03), outside_ms=0.0596, noise=0)
    plain = table("unprofiled", {"network": [0] * 3, "duration_ns": [90_000, 91_000, 92_000]})
    process = trace.metadata._replace(clock_resolution_ns=1000)
    text, found = report(replace(trace, unprofiled=plain, processes=(process,)))
    (network,) = found["networks"]
    assert (network["latency_ns"], network["unprofiled"]["added_ns"], kinds(found)) == (91_000, 59_000, [])
    facts = "median 91.0 µs", "The profiler added 59.0 µs", "1 layer is below the clock's resolution"
    assert [fact for fact in facts if fact not in text] == []
