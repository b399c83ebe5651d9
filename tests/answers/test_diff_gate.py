"""The gate passes only what was measured to be under the limit."""

import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.suites.gate import REGRESSIONS, slowed
from layerscope.analysis.diff import check_budget, compare, gate
from layerscope.cli.commands import diff as diff_command
from layerscope.cli.main import _force_exit_status, main
from layerscope.errors import InputError
from layerscope.reporters.diff_wording import details, headline
from layerscope.trace.model import table
from tests.answers.made_up import chain, made_up, with_inputs
from tests.support import CAPTURES, ROOT

KWS = str(CAPTURES / "23.08-kws-counters.pipe")
FAULTS = ROOT / "tests/data/faults"
STEPS = chain(2, 2, 2, 2, 2)


def runs(count, steps=STEPS, first_seed=0, **options):
    return [made_up(steps, seed=first_seed + at, **options) for at in range(count)]


def status(before, after, **options):
    return gate(compare(before, after), 0.05, **options).exit_status


@pytest.mark.parametrize(
    ("shape", "exit_status", "statistic", "change"),
    [
        ("40% of inferences 10x", 1, "p90", 9),
        ("all 2x, in another layer each", 1, "median", 1),
        ("85% of inferences 3x", 1, "median", 2),
        ("one run of 4 inferences 10x", 2, "median", 9),
    ],
)
def test_a_regression_of_any_shape_is_stopped(shape, exit_status, statistic, change):
    comparison = compare(runs(5), REGRESSIONS[shape](runs(5, first_seed=5)))
    (network,) = comparison.networks
    assert gate(comparison, 0.05).exit_status == exit_status
    assert (network.statistic, network.time.relative) == (statistic, pytest.approx(change, rel=0.02))
    assert network.verdict == ("slower" if exit_status == 1 else "unsure")
    assert status(runs(1), REGRESSIONS[shape](runs(1, first_seed=5))) != 0


def test_a_slow_tail_is_pinned_on_its_layer():
    after = [slowed(run, 10, layer=3, share=0.2, seed=seed) for seed, run in enumerate(runs(5, first_seed=5))]
    (network,) = compare(runs(5), after).networks
    assert [layer.name for layer in network.layers if layer.verdict == "slower"] == ["Conv2D:0:3"]
    assert (network.layer_statistic, network.layers[3].explains) == ("mean", pytest.approx(1, abs=0.01))


def test_stalls_that_move_between_layers_are_not_blamed_on_the_time_outside_them():
    (network,) = compare(runs(5), REGRESSIONS["all 2x, in another layer each"](runs(5))).networks
    assert network.outside_layers.change_ns == 0
    assert sum(layer.time.change_ns for layer in network.layers) == pytest.approx(10e6, rel=0.01)


@pytest.mark.parametrize(("share", "factor", "inferences"), [(0.05, 4, 40), (0.02, 2, 300)])
def test_rare_stalls_fail(share, factor, inferences):
    before = runs(5, inferences=inferences)
    assert status(before, [slowed(run, factor, share=share, seed=at) for at, run in enumerate(before)]) == 1


def test_one_slow_run_of_five_neither_passes_nor_fails():
    decision = gate(compare(runs(5), [*runs(4), slowed(made_up(STEPS), 3)]), 0.05)
    assert (decision.exit_status, "too noisy" in decision.reasons[0]) == (2, True)


def test_thin_evidence_says_what_would_settle_it():
    decision = gate(compare(CAPTURES / "23.08-vww.pipe", CAPTURES / "20.08-vww.pipe"), 0.05)
    assert (decision.exit_status, decision.more_runs) == (2, 1)
    assert "only 2 inferences" in decision.reasons[0]
    assert status(runs(4, inferences=1), runs(4, chain(9, 9, 9, 9, 9), inferences=1)) == 1


@pytest.mark.parametrize(("factor", "first", "then"), [(1.06, 2, "fail"), (1.02, 0, "pass")])
def test_the_runs_that_the_gate_asks_for_settle_it(factor, first, then):
    def decision(count):
        return gate(compare(runs(count), runs(count, chain(*[2 * factor] * 5), 100)), 0.05)

    assert decision(1).exit_status == first
    assert decision(1 + decision(1).more_runs).outcome == then


def test_strict_passes_only_what_is_proven():
    assert [status(runs(1), runs(1, first_seed=5), strict=strict) for strict in (False, True)] == [0, 2]
    assert status(runs(5), runs(5, first_seed=5), strict=True) == 0


def test_a_noisy_baseline_neither_fails_the_same_code_nor_hides_slower_code():
    def busy(stall_ms, ms=2):
        stalls = np.zeros((5, 30))
        stalls[np.arange(30) % 5, np.arange(30)] = stall_ms
        return runs(5, chain(*(ms + stalls)))

    assert status(busy(5), busy(12)) == 2
    assert status(busy(12), busy(5, ms=2.4)) == 2
    assert status(busy(12), busy(12)) == 0
    (network,) = compare(busy(12), [slowed(run, 1.2, layer=1) for run in busy(12)]).networks
    assert network.layer_statistic == "p10"
    assert [layer.name for layer in network.layers if layer.verdict == "slower"] == ["Conv2D:0:1"]


def test_networks_with_names_pair_by_name():
    comparison = compare(FAULTS / "named-before.pipe", FAULTS / "named-after.pipe")
    detector = next(network for network in comparison.networks if network.name == "detector")
    assert (round(detector.time.before_ns, -7), round(detector.time.after_ns, -7)) == (20e6, 60e6)
    assert gate(comparison, 0.05).exit_status == 1


def with_failures(trace, every):
    failed = pl.col("inference") % every == 0
    duration = pl.when(failed).then(1000).otherwise("duration_ns")
    return replace(
        trace, inferences=trace.inferences.with_columns(failed=failed, whole=~failed, duration_ns=duration)
    )


def test_failed_inferences_are_counted_and_left_out():
    before = made_up(STEPS)
    comparison = compare(before, with_failures(slowed(before, 2), 5))
    (network,) = comparison.networks
    assert (network.after.failed, network.time.relative) == (6, pytest.approx(1, abs=0.01))
    assert any("6 inferences failed in AFTER (20.0%)" in line for line in details(network))
    assert gate(comparison, 0.05).exit_status == 1
    assert status(before, with_failures(before, 5)) == 2
    assert status(with_failures(before, 5), with_failures(before, 5)) == 0


def with_unprofiled(trace, ms):
    latencies = (ms * 1e6 * np.random.default_rng(0).normal(1, 0.005, 50)).astype(np.int64)
    return replace(trace, unprofiled=table("unprofiled", {"network": [0] * 50, "duration_ns": latencies}))


def test_the_latency_with_the_profiler_off_decides():
    before, after = with_unprofiled(made_up(STEPS), 1), with_unprofiled(made_up(STEPS), 1.3)
    (network,) = compare(before, after).networks
    assert (network.is_unprofiled, network.time.relative) == (True, pytest.approx(0.3, abs=0.001))
    assert (status(before, after), status(before, made_up(STEPS))) == (1, 0)
    assert check_budget(after, "2ms").exit_status == 0


def averages(*layer_ms):
    trace, totals = made_up(chain(*layer_ms)), [round(ms * 50e6) for ms in layer_ms]
    network = {"network": [0], "inferences": [50], "total_ns": [sum(totals)], "is_sum_of_layers": [True]}
    return replace(
        trace,
        inferences=table("inferences"),
        spans=table("spans"),
        network_totals=table("network_totals", network),
        layer_totals=table("layer_totals", {"layer": range(len(totals)), "cost_ns": totals}),
    )


def test_averages_are_compared_as_means_and_give_no_percentile():
    comparison = compare(made_up(chain(4, 6)), averages(4, 9))
    (network,) = comparison.networks
    assert (list(network.latency), network.time.after_ns) == (["mean"], 13e6)
    assert headline(network).startswith("slower, mean 10.0 ms to 13.0 ms")
    assert [layer.verdict for layer in network.layers] == ["same", "slower"]
    assert gate(comparison, 0.05).exit_status == 1
    assert [check_budget(averages(4, 9), each).exit_status for each in ("12ms", "14ms", "p99=1s")] == [
        1,
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("budget", "outcome"),
    [
        ("20ms", "pass"),
        ("9.9ms", "fail"),
        ("p90=20ms", "fail"),
        ("mean=0.02s", "pass"),
        ("max=31000us", "unsure"),
    ],
)
def test_a_budget_holds_the_chosen_statistic(budget, outcome):
    after = [slowed(run, 3, share=0.2) for run in runs(1)]
    assert check_budget(after, budget).outcome == outcome
    assert gate(compare(runs(1), after), budget=budget).outcome == outcome


@pytest.mark.parametrize("budget", ["20", "fast", "-1ms", "p100=1ms", "mode=1ms", "infs"])
def test_an_unclear_budget_is_refused(budget):
    with pytest.raises(InputError, match="not a budget"):
        check_budget(KWS, budget)


@pytest.mark.parametrize("command", [["report", KWS], ["diff", KWS, KWS]])
def test_both_commands_take_a_budget(command, capsys):
    assert main([*command, "--budget", "20ms", "--budget", "p90=20ms", "--strict"]) == 0
    assert "Gate passed." in capsys.readouterr().out
    assert main([*command, "--budget", "p99=20ms", "--strict"]) == 2
    assert "only 29 inferences" in capsys.readouterr().err
    assert main([*command, "--budget", "5ms", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["gate"]["outcome"] == "fail"
    assert main([*command, "--strict"]) == 2


def test_a_budget_with_nothing_to_judge_does_not_pass():
    assert main(["report", str(CAPTURES / "23.08-no-timeline.pipe"), "--budget", "1s"]) == 2


@pytest.mark.parametrize("error", [MemoryError(), pl.exceptions.PanicException("oh"), ZeroDivisionError()])
def test_a_crash_is_not_a_failed_gate(error, monkeypatch, capsys):
    def crash(args):
        raise error

    monkeypatch.setattr(diff_command, "run", crash)
    assert main(["diff", KWS, KWS, "--fail-above", "5%"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_a_python_without_ctypes_is_not_out_of_memory(monkeypatch):
    monkeypatch.setitem(sys.modules, "ctypes", None)
    assert _force_exit_status(2) is None


@pytest.mark.parametrize(("ms", "outcome"), [(90, "cannot-judge"), (4, "unsure")])
def test_a_group_that_only_after_has_is_not_passed_unseen(ms, outcome):
    before = [with_inputs(run, [[[1, 64]]] * 30) for run in runs(5, chain(10))]
    after = [with_inputs(run, [[[1, 64]], [[1, 640]]] * 15) for run in runs(5, chain([10, ms] * 15))]
    decision = gate(compare(before, after), 0.05)
    assert decision.outcome == outcome
    assert "[1,640] is only in AFTER" in decision.reasons[0]


def test_short_runs_do_not_outvote_a_long_slow_one():
    after = [made_up(chain(*[2.4] * 5), inferences=400), *runs(4, inferences=5)]
    decision = gate(compare(runs(5), after), 0.05)
    assert decision.exit_status == 2
    assert "The mean of all inferences of network 0 changed by +19.2%" in decision.reasons[0]


@pytest.mark.parametrize(("one_in", "outcome"), [(5, "cannot-judge"), (30, "unsure")])
def test_a_wide_limit_does_not_pass_new_failures(one_in, outcome):
    after = [with_failures(run, one_in) for run in runs(5)]
    assert gate(compare(runs(5), after), 0.5).outcome == outcome


def test_a_budget_is_not_proven_where_inferences_failed():
    failing = [with_failures(run, 2) for run in runs(5)]
    for decision in (check_budget(failing, "1s"), gate(compare(runs(5), failing), budget="1s")):
        assert decision.outcome == "unsure"
        assert "50.0% of the network's inferences failed" in decision.reasons[0]


def test_inputs_too_short_to_scale_give_no_proven_pass():
    def of_lengths(first, ms_per_token):
        lengths = np.arange(first, first + 30)
        return with_inputs(made_up(chain(lengths * ms_per_token)), [[[1, int(each)]] for each in lengths])

    comparison = compare(of_lengths(101, 0.1), of_lengths(11, 0.2), warmup=1)
    decision = gate(comparison, 0.2)
    assert decision.outcome == "unsure"
    assert "shrank from a median size of 116 to 26" in decision.reasons[0]
    assert any("116 in BEFORE, and 26 in AFTER" in line for line in details(comparison.networks[0]))


def test_first_inferences_are_not_judged_against_later_ones():
    cold = runs(5, chain(*[4] * 5), inferences=1)
    assert status(runs(5), cold) == 2
    assert gate(compare(cold, runs(5, chain(*[3.6] * 5))), 0.05).outcome == "unsure"
    assert status(cold, runs(5, chain(*[8] * 5))) == 1
    assert status(runs(5, inferences=1), cold) == 1


def test_single_inferences_are_given_no_percentile():
    (network,) = compare(runs(1, inferences=1), runs(1, inferences=1)).networks
    assert "p90" not in " ".join(details(network))
