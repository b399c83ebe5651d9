"""Comparisons of inputs that differ in more than their times: shapes, names, profilers and load."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.suites.gate import slowed
from layerscope.analysis.diff import check_budget, compare, gate, matching, runs
from layerscope.analysis.diff.alignment import Outline, align
from layerscope.cli.main import main
from layerscope.reporters.diff_wording import details
from layerscope.trace.combine import combine
from layerscope.trace.load import load
from layerscope.trace.model import Process, table
from tests.answers.made_up import Step, chain, made_up, with_inputs
from tests.support import CAPTURES, ROOT

PROFILES = ROOT / "tests/data/profiles"


def of_lengths(lengths, ms_of=lambda length: 1 + length / 10, seed=0):
    trace = made_up(chain(np.array([ms_of(each) for each in lengths]), 1), len(lengths), seed=seed)
    shapes = pl.Series("input_shapes", [[[1, int(each)]] for each in lengths])
    return replace(trace, inferences=trace.inferences.with_columns(shapes))


def status(before, after, limit=0.2, **options):
    return gate(compare(before, after), limit, **options).exit_status


def test_each_shape_is_compared_with_its_own():
    before, after = of_lengths([8] * 30 + [128] * 6), of_lengths([8] * 6 + [128] * 30)
    networks = compare(before, after).networks
    assert [(each.group, each.verdict) for each in networks] == [("[1,8]", "same"), ("[1,128]", "same")]
    assert status(before, after) == 0
    assert status(after, of_lengths([8] * 30 + [128] * 6, lambda length: 1 + length / 5)) == 1
    assert status(before, of_lengths([8] * 30)) == 2


@pytest.mark.parametrize("generations", [1, 5])
def test_a_longer_prefill_fails(generations):
    before, after = (of_lengths([prompt, *[1] * 20] * generations) for prompt in (40, 400))
    prefill, decode = compare(before, after).networks
    assert (prefill.group, prefill.time.relative, decode.verdict) == (
        "prefill",
        pytest.approx(6, rel=0.02),
        "same",
    )
    assert "The input shapes differ: [1,40] in BEFORE, and [1,400] in AFTER." in details(prefill)
    assert status(before, after) == 1
    assert (status(after, before), status(after, before, strict=True)) == (0, 2)


def test_a_single_slower_prefill_is_not_dropped_as_warm_up():
    lengths = [40, *[1] * 20]
    assert status(of_lengths(lengths), of_lengths(lengths, lambda length: 1 + length // 40 * 20)) == 2


def test_a_budget_holds_every_group_or_the_chosen_one():
    trace = of_lengths([400, *[1] * 20])
    assert [check_budget(trace, "5ms", group=group).exit_status for group in (None, "decode", "x")] == [
        1,
        0,
        2,
    ]


def test_lengths_that_vary_freely_neither_hide_nor_fake_a_change():
    random = np.random.default_rng(3)
    every, short, long = (random.integers(*ends, 60) for ends in ((4, 200), (4, 100), (100, 200)))
    assert status(of_lengths(every), of_lengths(long, seed=1), 0.05) == 0
    assert status(of_lengths(every), slowed(of_lengths(short, seed=1), 1.3), 0.05) == 1


def test_other_data_types_are_named():
    trace = made_up(chain(1, 2))
    before, after = (
        replace(trace, layers=trace.layers.with_columns(data_type=pl.lit(name)))
        for name in ("float", "QAsymmS8")
    )
    (network,) = compare(before, after).networks
    assert "The data types of the layers differ: float32 in BEFORE, and int8 in AFTER." in details(network)


def profile_with_overhead(path, tiny_nodes, gap=3):
    """1,000 µs of work. The profiler adds 3 µs between nodes and 2 µs inside each."""
    events, now = [], 0
    for _ in range(12):
        start = now
        for name, operator, work in [*((f"mm{at}", "MatMul", 200) for at in range(5)), *tiny_nodes]:
            args = {"op_name": operator, "provider": "CPUExecutionProvider"}
            events.append(
                {"cat": "Node", "name": f"{name}_kernel_time", "ts": now, "dur": work + 2, "args": args}
            )
            now += work + 2 + gap
        events.append({"cat": "Session", "name": "model_run", "ts": start, "dur": now - start, "args": {}})
        now += 50
    path.write_text(json.dumps([event | {"pid": 1, "tid": 1, "ph": "X"} for event in events]))
    return path


def test_the_profilers_cost_is_kept_out_of_the_verdict(tmp_path):
    many = profile_with_overhead(tmp_path / "many.json", [(f"r{at}", "Reshape", 0) for at in range(100)])
    few = profile_with_overhead(tmp_path / "few.json", [])
    assert load(many).inferences["duration_ns"].median() == 1_525_000
    (network,) = compare(many, few).networks
    assert network.time[:2] == pytest.approx((1e6, 1e6), rel=0.005)
    assert network.before.profiler_cost_ns == pytest.approx(525_000, rel=0.01)


@pytest.mark.parametrize("first_gap", [0, 3])
def test_longer_gaps_between_the_same_nodes_are_not_the_profilers(first_gap, tmp_path):
    before, after = (profile_with_overhead(tmp_path / f"{gap}.json", [], gap) for gap in (first_gap, 100))
    assert status(before, after) == 1
    (network,) = compare(before, after).networks
    assert network.outside_layers.change_ns == pytest.approx(5 * (100 - first_gap) * 1000, rel=0.01)


def test_a_quantized_node_is_paired_with_its_original():
    before = [Outline(f"/{name}/MatMul", "MatMul") for name in "ab"]
    after = [Outline(f"/{name}/MatMul_quant", "DynamicQuantizeMatMul") for name in "ba"]
    assert align(before, after).pairs == [(1, 0), (0, 1)]
    both = [Outline("x"), Outline("x_quant")]
    assert align(both, both[::-1]).pairs == [(1, 0), (0, 1)]


def test_layers_of_two_runtimes_are_paired_by_their_operator_in_the_model():
    before = [Outline("a", "Conv2D", model_index=0), Outline("a:RELU", "Activation", model_index=0)]
    before += [Outline("b", "Conv2D", time_ns=9, model_index=1), Outline("c", "Conv2D", model_index=2)]
    after = [Outline("step", "Conv2D", model_index=index) for index in (0, 2, 1)]
    assert dict(align(before, after).pairs) == {0: 0, 1: None, 2: 2, 3: 1}


@pytest.mark.parametrize(("by", "name"), [("operator", "MatMul"), ("block", "layer.*/mlp")])
def test_layers_are_summed_by_operator_or_block(by, name):
    def model(ms):
        parts = (("mlp", "MatMul", ms), ("norm", "Add", 1))
        return made_up(
            [Step(f"/layer.{at}/{part}/x", ms, operator=kind) for at in range(3) for part, kind, ms in parts]
        )

    slower, other = compare(model(2), model(3), by=by).networks[0].layer_sets
    assert (slower.name, slower.verdict, other.verdict) == (name, "slower", "same")
    assert slower.time[:2] == pytest.approx((6e6, 9e6), rel=0.01)


@pytest.mark.parametrize("operator", ["Conv2D", None])
def test_the_work_to_match_renamed_networks_grows_with_their_number(operator, monkeypatch):
    def networks(prefix):
        return [
            matching.Identity(
                [Outline(f"{prefix if at == 0 else ''}{number}.{at}", operator) for at in range(6)]
            )
            for number in range(100)
        ]

    calls = []
    monkeypatch.setattr(matching, "align", lambda *sides: calls.append(1) or align(*sides))
    found = matching.match(networks("old"), networks("new")[::-1])
    assert {old: new for old, (new, _) in found.items()} == {old: 99 - old for old in range(100)}
    assert len(calls) <= 1800


def test_only_a_sides_only_network_may_change_its_name():
    def named(*names):
        trace = made_up(chain(1, 2))
        each = [
            replace(trace, networks=table("networks", {"process": [0], "name": [name]})) for name in names
        ]
        return combine(each)

    assert status(named("v1"), named("v2")) == 0
    assert status(named("a", "b"), named("a", "c")) == 2


def test_the_runs_of_a_sweep_are_not_repeats_of_each_other():
    def sweep(*threads):
        process = Process("sweep", "pipe")
        return [
            replace(made_up(chain(8 / each)), processes=(process._replace(threads=each),)) for each in threads
        ]

    networks = compare(sweep(1, 4), sweep(4, 1)).networks
    assert [(each.verdict, round(each.time.after_ns, -6)) for each in networks] == [
        ("same", 8e6),
        ("same", 2e6),
    ]


@pytest.fixture
def waited(monkeypatch):
    """Makes runs that take `factor` times as long, of which `share` is spent waiting for a CPU."""

    def waiting_share(trace, samples):
        return float(trace.metadata.info) if trace.counter_tracks.height else None

    monkeypatch.setattr(runs, "waiting_share", waiting_share)

    def make(count, factor=1, share=0):
        tracks = table("counter_tracks", {"process": [0], "name": ["CPU wait"]})
        processes = (Process("made up", "pipe", info=str(share)),)
        traces = (made_up(chain(4 * factor, 6 * factor), seed=seed) for seed in range(count))
        return [replace(trace, counter_tracks=tracks, processes=processes) for trace in traces]

    return make


def test_a_disturbed_run_is_no_regression_and_hides_none(waited):
    quiet, busy = waited(5), waited(5, 2, 0.5)
    decision = gate(compare(quiet, busy), 0.05)
    assert (decision.exit_status, "waited for a CPU for 50.0%" in decision.reasons[0]) == (2, True)
    assert status(quiet, [*quiet[:3], *busy[:2]], 0.05) == 0
    assert status(quiet, [*quiet[:3], *waited(2, 10, 0.5)], 0.05) != 0
    assert status(quiet, waited(5, 1.08, 0.07), 0.05) == 2
    assert status(quiet, waited(5, 6, 0.5), 0.05) == 1
    assert status(busy, waited(5, 1.5), 0.05) == 2
    assert status(busy, quiet, 0.05) == status(busy, busy, 0.05) == 0
    assert [check_budget(busy, budget).exit_status for budget in ("5ms", "15ms", "25ms")] == [1, 2, 0]


def test_a_wide_spread_is_not_taken_for_load_if_the_machine_was_quiet(waited):
    before, after = ([slowed(run, factor, share=0.3) for run in waited(5)] for factor in (3, 5))
    assert status(before, after) == 1
    before, after = (
        [replace(run, counter_tracks=table("counter_tracks")) for run in side] for side in (before, after)
    )
    assert status(before, after) == 2


def test_the_command_takes_a_model_for_both_sides(capsys):
    dump, model = (str(PROFILES / f"executorch-a.{suffix}") for suffix in ("etdp", "pte"))
    assert main(["diff", dump, dump, model, "--json", "--by", "operator"]) == 0
    (network,) = json.loads(capsys.readouterr().out)["networks"]
    assert (network["before"]["runs"], network["after"]["data_types"]) == (1, "float32")
    assert network["layer_sets"]
    capture = str(CAPTURES / "23.08-vww.pipe")
    assert main(["diff", capture, capture, model]) == 2
    assert "is not the model of" in capsys.readouterr().err


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_a_table_of_averages_equals_its_csv(form, capsys):
    sides = (str(PROFILES / f"benchmark-model-a.{suffix}") for suffix in ("txt", "csv"))
    assert main(["diff", *sides, "--fail-above", "1%", *form]) == 0
    assert "only averages" in capsys.readouterr().out


def test_averages_of_one_runtime_line_up_with_a_capture_of_another():
    (network,) = compare(PROFILES / "benchmark-model-a.txt", CAPTURES / "23.08-vww.pipe").networks
    depthwise = [layer.before_name for layer in network.layers if layer.operator == "DepthwiseConv2D"]
    assert (len(depthwise), all("DWConv" in name for name in depthwise)) == (13, True)
    assert len(compare(PROFILES / "benchmark-model-a.txt", CAPTURES / "23.08-resnet.pipe").networks) == 2


def test_a_budget_holds_each_group_of_after_also_where_all_are_compared_together():
    comparison = compare(of_lengths([16] * 30), of_lengths([8] * 30 + [128] * 6))
    decision = gate(comparison, budget="5ms")
    assert decision.outcome == "fail" and "[1,128]" in decision.reasons[0]
    assert gate(comparison, budget="20ms").outcome == "pass"


def test_a_pass_on_other_inputs_is_not_proven():
    before = of_lengths([128] * 30)
    after = of_lengths([8, 16] * 15, lambda length: 1 + length / 5)
    decision = gate(compare(before, after), 0.05)
    assert decision.outcome == "unsure" and "No group of inputs" in decision.reasons[0]


def test_a_layer_that_only_runs_of_another_group_have_took_no_time():
    def side():
        steps = chain(2, 1, 1, 1)
        return [
            with_inputs(made_up(steps[:count]), labels=[label] * 30) for count, label in ((3, "a"), (4, "b"))
        ]

    first, _ = compare(side(), side()).networks
    assert (first.layers[3].time.after_ns, first.layers[3].verdict) == (0, "same")


@pytest.mark.parametrize(("after", "differ"), [("float", False), ("Float32", False), ("double", True)])
def test_two_spellings_of_a_data_type_do_not_differ(after, differ):
    sides = (with_inputs(of_lengths([8] * 30), types=[[name]] * 30) for name in ("float32", after))
    (network,) = compare(*sides).networks
    assert any("data types of the inputs differ" in each for each in details(network)) == differ
