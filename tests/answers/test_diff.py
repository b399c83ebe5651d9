import shutil
from collections import Counter

import pytest

from benchmarks.suites.gate import major_layers, slowed
from layerscope.analysis.diff import compare, gate
from layerscope.errors import InputError
from layerscope.reporters.diff_wording import details, rows
from layerscope.trace.combine import combine
from layerscope.trace.load import load
from layerscope.trace.model import Fallback, Problem
from tests.answers.made_up import Step, chain, made_up
from tests.support import CAPTURES, EVENT_LOGS, shared_file

KWS, KWS_AGAIN, OLD_KWS = (
    CAPTURES / f"{name}.pipe" for name in ("23.08-kws-counters", "23.08-kws-again", "20.08-kws-counters")
)


def verdicts(before, after):
    (network,) = compare(before, after).networks
    return {layer.name: layer.verdict for layer in network.layers}


def runs(count, steps, first_seed=0, **options):
    return [made_up(steps, seed=first_seed + at, **options) for at in range(count)]


@pytest.mark.parametrize("sides", [(KWS, KWS_AGAIN), (KWS_AGAIN, KWS)])
def test_a_repeated_run_has_not_changed(sides):
    assert set(verdicts(*sides).values()) <= {"same", "unsure"}
    assert gate(compare(*sides), 0.05, fail_on_fallback=True).exit_status == 0


def test_an_upgrade():
    (network,) = compare(OLD_KWS, KWS).networks
    assert Counter(layer.operator for layer in network.layers if layer.verdict == "added") == {"Constant": 20}
    assert [layer.name for layer in network.layers if layer.verdict == "removed"] == ["Reshape:0:10"]
    convolutions = [layer for layer in network.layers if layer.operator in ("Conv2D", "DepthwiseConv2D")]
    assert [layer.verdict for layer in convolutions] == ["faster"] * 9
    assert network.verdict == "faster"
    assert sum(layer.explains for layer in network.layers) == pytest.approx(1, abs=0.005)
    assert gate(compare(KWS, OLD_KWS), 0.05).outcome == "fail"


def test_a_planted_slowdown_is_pinned_on_its_layer():
    before, after = load(KWS), load(KWS_AGAIN)
    assert len(major_layers(after)) >= 5
    for layer in major_layers(after):
        found = verdicts(before, slowed(after, 1.2, layer))
        assert [name for name in found if found[name] == "slower"] == [after.layers["name"][layer]]


@pytest.mark.parametrize("run", ["20.08-resnet", "23.08-resnet", "20.05-branch"])
def test_a_capture_lines_up_with_a_log_of_its_network(run):
    (network,) = compare(CAPTURES / f"{run}.pipe", EVENT_LOGS / f"{run}.json").networks
    assert {layer.verdict for layer in network.layers} <= {"same", "unsure"}
    assert all(abs(layer.time.change_ns) < 0.1 * layer.time.before_ns + 5000 for layer in network.layers)


def test_an_old_log_without_names_lines_up_with_a_new_one():
    (network,) = compare(EVENT_LOGS / "20.08-resnet.json", EVENT_LOGS / "23.08-resnet.json").networks
    assert [layer.operator for layer in network.layers if layer.verdict == "removed"] == ["Reshape"]
    assert {layer.operator for layer in network.layers if layer.verdict == "added"} == {"Constant"}


def test_a_change_of_backend_is_a_fallback_one_way_only():
    reference, neon = CAPTURES / "20.08-resnet.pipe", CAPTURES / "20.08-resnet-neon.pipe"
    comparison = compare(neon, reference)
    assert all(layer.changed_backend for layer in comparison.networks[0].layers)
    assert "Conv2D:0:0 fell back from CpuAcc to CpuRef." in gate(comparison, fail_on_fallback=True).reasons
    assert gate(compare(reference, neon), fail_on_fallback=True).outcome == "pass"


@pytest.mark.parametrize(("backend", "outcome"), [("CpuAcc", "fail"), ("CpuRef", "pass")])
def test_a_new_layer_on_cpuref_is_a_fallback_where_there_was_a_faster_backend(backend, outcome):
    steps = chain(1, 2, 3, backend=backend)
    comparison = compare(made_up(steps), made_up([*steps, Step("Resize:0:3", 0.01, "CpuRef")]))
    assert gate(comparison, fail_on_fallback=True).outcome == outcome


def test_a_fallback_in_one_run_of_several_counts():
    steps = chain(1, 2, 3)
    after = [*runs(4, steps), made_up([*steps[:2], steps[2]._replace(backend="CpuRef")])]
    assert gate(compare(runs(5, steps), after), fail_on_fallback=True).outcome == "fail"


def test_only_a_new_warning_is_a_new_fallback():
    def logged(*reasons):
        return made_up(chain(1, 2), fallbacks=tuple(Fallback("Resize", "GpuAcc", each) for each in reasons))

    assert compare(logged("line 10"), logged("line 12")).new_fallbacks == ()
    assert gate(compare(logged(), logged("scale")), fail_on_fallback=True).outcome == "fail"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("23.08-kws-again", "23.08-resnet"),
        ("23.08-kws-again", "23.08-vww"),
        ("20.08-vww", "20.08-resnet"),
        ("23.08-kws-again", "23.08-no-timeline"),
        ("23.08-no-timeline", "23.08-kws-again"),
        ("23.08-no-timeline", "23.08-no-timeline"),
        ("23.08-kws-again", "unusual/23.08-async"),
        ("unusual/23.08-async", "unusual/23.08-async"),
        ("23.08-threads", "23.08-kws-again"),
    ],
)
def test_a_gate_that_cannot_judge_never_passes(before, after):
    comparison = compare(CAPTURES / f"{before}.pipe", CAPTURES / f"{after}.pipe")
    assert gate(comparison, 1000).exit_status == gate(comparison, fail_on_fallback=True).exit_status == 2


def test_unlike_networks_are_paired_on_request():
    (network,) = compare(KWS, CAPTURES / "23.08-resnet.pipe", however_unlike=True).networks
    assert network.verdict == "slower"


def test_networks_are_matched_by_their_layers_not_their_order():
    networks = compare(KWS, CAPTURES / "23.08-threads.pipe").networks
    assert Counter(network.verdict for network in networks)["added"] == 2
    assert not {layer.verdict for layer in networks[0].layers} & {"added", "removed"}


def test_a_slowdown_outside_layers_fails():
    comparison = compare(made_up(chain(4, 6)), made_up(chain(4, 6), outside_ms=2.01))
    assert comparison.networks[0].outside_layers.change_ns == pytest.approx(2e6, abs=10)
    assert gate(comparison, 0.05).outcome == "fail"


def test_a_tiny_layer_that_doubles_is_negligible():
    (network,) = compare(made_up(chain(10, 0.001)), made_up(chain(10, 0.002))).networks
    assert [layer.verdict for layer in network.layers] == ["same", "same"]
    assert {row.layer: row.verdict for row in rows(network)}["Conv2D:0:1"] == "negligible"
    assert "Layers, by their medians: 1 same, 1 negligible." in details(network)


def test_many_noisy_layers_raise_no_alarm():
    before, after = (made_up(chain(*[1] * 500), noise=0.1, seed=seed) for seed in (1, 2))
    assert set(verdicts(before, after).values()) <= {"same", "unsure"}


def test_a_layer_may_take_the_time_of_those_fused_into_it():
    before = made_up([Step("conv", 2), Step("relu", 1), Step("end", 1)])
    for ms, verdict in ((2.8, "same"), (4, "slower")):
        after = made_up([Step("fused-relu-into-conv", ms), Step("end", 1)])
        assert verdicts(before, after) == {"fused-relu-into-conv": verdict, "relu": "removed", "end": "same"}


def test_time_in_a_gpu_queue_is_not_compared():
    before, after = (made_up(chain(ms, 1, backend="GpuAcc", timing="queue")) for ms in (1, 3))
    assert set(verdicts(before, after).values()) == {"unsure"}


def test_waiting_for_the_gpu_is_not_counted_beside_its_kernels():
    log = shared_file("event-logs/21.05-gpu.log")
    (network,) = compare(log, log).networks
    assert 546e6 < sum(layer.time.after_ns for layer in network.layers) < network.time.after_ns


def test_layers_that_a_cut_log_lacks_are_not_removed():
    cut = made_up(chain(1, 2, 3), outside_ms=4.01, problems=(Problem("incomplete-structure", "cut short"),))
    comparison = compare(made_up(chain(1, 2, 3, 4)), cut)
    assert [layer.verdict for layer in comparison.networks[0].layers] == ["same", "same", "same", "unsure"]
    assert gate(comparison, 0.1).outcome == "pass"
    assert gate(comparison, fail_on_fallback=True).outcome == "cannot-judge"


def test_each_process_is_a_run_and_each_file_counts_once():
    (network,) = compare(combine([load(KWS), load(KWS_AGAIN)]), [KWS, str(KWS)]).networks
    assert (network.before.runs, network.after.runs) == (2, 1)


def test_a_run_without_whole_inferences_adds_nothing():
    broken = CAPTURES / "unusual/23.08-async.pipe"
    assert verdicts([broken, KWS, broken], KWS_AGAIN) == verdicts(KWS, KWS_AGAIN)


def test_an_empty_side_is_refused(tmp_path):
    for side in ([], tmp_path):
        with pytest.raises(InputError):
            compare(side, KWS)


def test_a_warm_up_that_leaves_no_inference_cannot_be_judged():
    assert gate(compare(KWS, KWS, warmup=30), 0.05).outcome == "cannot-judge"


def test_a_folder_with_a_capture_and_its_log_is_one_run(tmp_path):
    capture = shutil.copy(CAPTURES / "23.08-resnet.pipe", tmp_path)
    shutil.copy(EVENT_LOGS / "23.08-resnet.json", tmp_path / "console.txt")
    (network,) = compare(tmp_path, capture).networks
    assert (network.before.runs, network.time.change_ns) == (1, 0)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [("torch-cuda", "torch-cpu", "fail"), ("Python", "CpuAcc", "pass"), ("GpuAcc", "MyNpu", "pass")],
)
def test_only_a_known_backend_has_a_rank(before, after, outcome):
    comparison = compare(made_up(chain(1, 2, backend=before)), made_up(chain(1, 2, backend=after)))
    assert gate(comparison, fail_on_fallback=True).outcome == outcome
