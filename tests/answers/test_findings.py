from dataclasses import replace

import numpy as np
import pytest

from layerscope.analysis.summary import summarise
from layerscope.text import duration
from layerscope.trace.load import load
from layerscope.trace.model import Fallback, Problem, Process, Trace
from tests.answers.made_up import Step, chain, made_up
from tests.support import CAPTURES, EVENT_LOGS, shared_file

EVEN = chain(2, 2, 2, 2, 2)


def findings(trace):
    found = summarise(trace if isinstance(trace, Trace) else load(trace)).findings
    assert [each.time_ns for each in found] == sorted((each.time_ns for each in found), reverse=True)
    assert all(len(each.message) <= 360 for each in found)
    return found


def kinds(trace):
    return [finding.kind for finding in findings(trace)]


def only(trace):
    (finding,) = findings(trace)
    return finding


@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
@pytest.mark.parametrize("inferences", [1, 2, 9, 30, 1000])
def test_a_healthy_run_has_none(noise, inferences):
    assert kinds(made_up(EVEN, inferences, noise=noise)) == []


@pytest.mark.parametrize(
    "name",
    [
        "20.08-kws-counters",
        "23.08-kws-again",
        "23.08-resnet",
        "20.08-vww",
        "unusual/23.08-imported-io",
        "unusual/23.08-async",
    ],
)
def test_a_steady_real_run_on_cpuref_has_only_that(name):
    assert kinds(CAPTURES / f"{name}.pipe") == ["all-on-cpuref"]


def test_networks_that_are_all_on_cpuref_share_one_finding():
    (finding,) = [each for each in findings(CAPTURES / "23.08-threads.pipe") if each.kind == "all-on-cpuref"]
    assert "3 networks" in finding.message


def test_a_fallback_gives_the_logged_reason():
    finding = only(EVENT_LOGS / "made-up-fallback.log")
    assert (finding.kind, finding.time_ns, finding.layer) == ("fallback", 40_000_000, 3)
    assert all(fact in finding.message for fact in ("Resize", "CpuRef", "94%", "unsupported scale {0, 0}"))


def test_a_fallback_in_a_capture_says_where_the_reason_is():
    finding = only(made_up([*EVEN, Step("Resize:0:9", 1, "CpuRef")]))
    assert finding.kind == "fallback"
    assert "console" in finding.message


def test_many_fallbacks_are_summed_up():
    operators = ["Resize", "Pad", "Tile", "Cast", "Gather", "Slice"]
    found = findings(made_up([*EVEN, *(Step(f"{each}:0:9", 1, "CpuRef") for each in operators)], noise=0))
    assert [finding.time_ns for finding in found] == [90e6, 30e6, 30e6, 30e6]


def test_cpuacc_is_a_fallback_only_where_the_gpu_refused():
    steps = [*chain(2, 2, 2, 2, backend="GpuAcc", timing="kernels"), Step("Resize:0:9", 1)]
    assert kinds(made_up(steps)) == []
    assert "CpuAcc" in only(made_up(steps, fallbacks=(Fallback("Resize", "GpuAcc", "no"),))).message


def test_a_warning_is_given_even_if_nothing_ran():
    trace = Trace((Process("log", "event-log"),), fallbacks=(Fallback("Resize", "CpuAcc", "bad scale"),))
    assert "bad scale" in only(trace).message


def test_copies_between_backends():
    finding = only(made_up([*EVEN, Step("[ a (0) -> b (0) ]", 0.5), Step("[ b (0) -> c (0) ]", 1)], noise=0))
    assert (finding.kind, finding.time_ns, finding.layer) == ("copies", 45e6, 6)


def test_slow_inputs_are_not_copies_between_backends():
    assert kinds(made_up([Step("image", 2, role="input"), *EVEN])) == ["input-output"]


def test_the_half_second_copy_is_waiting():
    load_time, wait = findings(shared_file("event-logs/21.05-gpu.log"))
    assert (load_time.kind, "67.9 s" in load_time.message) == ("slow-load", True)
    assert (wait.kind, "waiting" in wait.message) == ("gpu-wait", True)


def test_unmeasured_gpu_times_name_the_options():
    finding = only(EVENT_LOGS / "made-up-gpu-timing-off.json")
    assert finding.kind == "gpu-not-timed"
    assert all(fact in finding.message for fact in ("waiting, not copying", "gpu-enable-profiling"))


def test_a_capture_of_a_gpu_blames_neither_its_queue_nor_its_copies():
    queued = chain(9, 0.1, 0.1, backend="GpuAcc", timing="queue")
    steps = [*queued, Step("[ a (0) -> b (0) ]", 5, None), Step("out", 5, role="output")]
    assert kinds(made_up(steps)) == ["gpu-not-timed"]


def test_a_dominant_layer():
    finding = only(made_up(chain(1, 6, 1, 2)))
    assert (finding.kind, finding.layer) == ("dominant-layer", 1)


def test_a_layer_far_below_its_like():
    steps = [step._replace(macs=10**6 if at == 2 else 10**7) for at, step in enumerate(EVEN)]
    finding = only(made_up(steps, noise=0))
    assert (finding.kind, finding.layer, finding.time_ns) == ("inefficient-layer", 2, 30 * 1.8e6)
    assert kinds(made_up([*steps[:2], steps[2]._replace(operator="DepthwiseConv2D"), *steps[3:]])) == []


def test_a_real_slow_first_run():
    finding = only(CAPTURES / "20.08-resnet-neon.pipe")
    assert (finding.kind, finding.inference) == ("slow-first-run", 0)
    assert finding.time_ns == pytest.approx(22.8e6, rel=0.01)


@pytest.mark.parametrize("course", [np.linspace(2, 3, 100), np.repeat([2, 3], [75, 25])])
def test_a_slowdown_is_drift_with_no_cause_and_no_outliers(course):
    finding = only(made_up(chain(*[course] * 5), 100))
    assert finding.kind == "drift"
    assert finding.message.endswith(f"which costs {duration(finding.time_ns)}.")
    assert finding.time_ns == pytest.approx(5e6 * (course - 2).sum(), rel=0.3)


def test_drift_of_one_layer_names_it():
    finding = only(made_up(chain(2, np.linspace(1, 4, 100), 2, 2, 2), 100))
    assert (finding.kind, finding.layer) == ("drift", 1)


def test_an_outlier_names_its_layer_and_inference():
    finding = only(made_up(chain(2, 2, 2, np.where(np.arange(30) == 17, 9, 2), 2)))
    assert (finding.kind, finding.layer, finding.inference) == ("outliers", 3, 17)
    assert finding.time_ns == pytest.approx(7e6, rel=0.02)


def test_an_outlier_between_layers_blames_none():
    finding = only(made_up(EVEN, outside_ms=np.where(np.arange(30) == 17, 9, 0.01)))
    assert (finding.layer, "outside layers" in finding.message) == (None, True)


def test_real_outliers_of_a_starved_process():
    assert "outliers" in kinds(CAPTURES / "23.08-aborted.pipe")


def test_time_outside_layers():
    finding = only(made_up(EVEN, outside_ms=3))
    assert (finding.kind, finding.time_ns) == ("outside-layers", 90e6)


def test_layers_that_are_missing_are_not_time_outside_layers():
    assert kinds(made_up(EVEN, outside_ms=3, problems=(Problem("incomplete-structure", "cut short"),))) == []
    assert "outside-layers" not in kinds(CAPTURES / "unusual/23.08-late-cut-short.pipe")


def test_unknown_layers_are_not_priced():
    finding = findings(CAPTURES / "unusual/23.08-late-cut-short.pipe")[0]
    assert "Every known layer" in finding.message
    assert "µs" not in finding.message


def test_a_warm_up_that_leaves_no_inference():
    trace = load(EVENT_LOGS / "made-up-fallback.log")
    assert [finding.kind for finding in summarise(trace, warmup=5).findings] == ["fallback"]


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("torch-cuda", "GPU times were not measured. Give instrument() a way to wait, such as synchronize="),
        ("torch-xpu", "GPU times were not measured. Give instrument() a way to wait for the device."),
        ("NPU", "Accelerator times were not measured. To time the device, wait for it inside the span"),
    ],
)
def test_advice_on_a_queued_python_span_fits_its_backend(backend, expected):
    trace = made_up([Step("model", 1, backend, timing="queue"), Step("decode", 1, "Python")])
    trace = replace(trace, processes=(trace.metadata._replace(runtime="python"),))
    assert summarise(trace).findings[0].message.startswith(expected)
