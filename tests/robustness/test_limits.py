"""Inputs that once took quadratic or exponential work, and those past a limit. All run under a cap."""

import json
import subprocess
import sys

import pytest

from layerscope.errors import InputError
from layerscope.trace.readers.armnn.pipe import streams
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet
from layerscope.wire.records import Event, Relationship, RelationshipType
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.logs import support as logs
from tests.robustness.captures import capture, joined, original, read, whole_inferences
from tests.support import LAYERSCOPE
from tools.fuzz.timelines import LAYERS, Timeline

# Each input below takes about a second and 150 MB. Without its guard, it takes minutes or many gigabytes.
CAPPED = ["sh", "-c", 'ulimit -t 20; ulimit -d 1500000; exec "$@"', "sh"]
ENTITY = Packet(Header.TIMELINE_MESSAGES, bytes.fromhex("01000000 ffffff00 00000000")).encode()
LOG = logs.document(logs.event("RefAdditionWorkload_Execute", wall=[1.0]), wall=[5.0])

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")


@pytest.fixture
def report(tmp_path, monkeypatch):
    for threads in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):  # their stacks count against the cap
        monkeypatch.setenv(threads, "2")

    def run(content, size=None):
        with (tmp_path / "input").open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.truncate(size)
        done = subprocess.run(
            [*CAPPED, *LAYERSCOPE, "report", "--json", file.name], capture_output=True, text=True
        )
        if done.returncode == 2:
            (line,) = done.stderr.splitlines()
            return line
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run


def profile(*events):
    lines = (
        f'{{"cat" : "Node","tid" :{tid},"dur" :{dur},"ts" :{ts},"name" :"{name}","args" : '
        f"{json.dumps(args)}}}"
        for name, tid, ts, dur, args in events
    )
    return "[\n" + ",\n".join(lines) + "\n]\n"


def whole(report):
    return [network["inferences"]["whole"] for network in report["networks"]]


@pytest.mark.parametrize(
    ("limit", "piece", "cause"),
    [
        ("BREAK_LIMIT", 2 * ENTITY + b"\xff" * 9, "20 damaged places"),
        ("BREAK_LIMIT", joined(TimelineDirectory(size).to_packet() for size in (8, 4)), "changes of layout"),
        ("STREAM_LIMIT", StreamMetadata(1).to_packet().encode() + ENTITY, "20 processes"),
    ],
    ids=["gaps", "layouts", "streams"],
)
def test_past_a_limit_what_came_before_is_kept(limit, piece, cause, monkeypatch):
    monkeypatch.setattr(streams, limit, 20)
    assert "limit" not in [problem.kind for problem in read(capture("20.08-resnet") + piece * 9).problems]
    trace = read(capture("20.08-resnet") + piece * 1000)
    (problem,) = (problem for problem in trace.problems if problem.kind == "limit")
    assert cause in problem.message
    assert problem.offset <= len(capture("20.08-resnet") + piece * 21)
    assert whole_inferences(trace) == original("20.08-resnet")


def test_a_large_foreign_file_is_refused_without_becoming_text(report):
    assert "an Arm NN capture" in report(b"\x89PNG\r\n\xf0\x9f\x98\x80", size=600 << 20)


def test_one_event_guid_used_many_times_in_the_old_dialect(report):
    built = Timeline(old=True)
    built.records = built.records[:-2]  # no event classes, as in 20.02
    network, _, workloads = built.network(LAYERS)
    built.inference(network, workloads)
    for _ in range(15_000):
        built.records += [Event(built.now, 1, 900), Relationship(RelationshipType.EXECUTION, 901, 902, 900)]
    built.records.append(Relationship(RelationshipType.DATA, 903, 900, 6))
    assert whole(report(joined(built.packets()))) == [1]


def test_spans_nested_deeper_than_pythons_stack(report):
    built = Timeline(ours=True)
    network, _, workloads = built.network(["input"] * 3000)
    built.inference(network, workloads)
    (found,) = report(joined(built.packets()))["networks"]
    assert sum(layer["self_ns"] for layer in found["layers"]) == found["layers"][0]["total_ns"]


def test_a_line_prefix_of_many_numbers(report):
    assert "is not used" in report("\n" + "1 " * 20 + 'x "ArmNN": {\n' + "1" * 80)


def test_a_log_nested_a_million_deep(report):
    assert "is not used" in report('{"ArmNN": {"inference_measurements_#1":' + '{"a":' * 10**6)


def test_warnings_whose_reason_never_ends(report):
    warning = "Layer of type Pad is not supported on requested backend GpuAcc " + "(reason: " * 900
    assert whole(report(LOG + warning * 2000)) == [1]


def test_a_profile_line_of_many_names(report):
    assert "cut short or damaged" in report('[{"cat" : "Node",' + '"name" :"' * 200_000 + "}")


def test_a_profile_with_many_threads_that_wait_for_a_run(report):
    runs = [("model_run", tid, 0, 9, {}) for tid in range(30_000)]
    nodes = [("a_kernel_time", tid, 1, 1, {}) for tid in range(30_000)]
    assert whole(report(profile(*runs, *nodes, *[runs[0]] * 30_000))) == [30_000]


def test_a_shape_of_too_many_dimensions_gives_no_macs(report):
    shapes = {"input_type_shape": [{"float": [10**17] * 300_000}], "output_type_shape": [{"float": [1]}]}
    found = report(
        profile(("a_kernel_time", 1, 1, 1, {"op_name": "Gemm", **shapes}), ("model_run", 1, 0, 9, {}))
    )
    assert [layer["macs"] for layer in found["networks"][0]["layers"]] == [None]


def test_a_duration_of_years_in_a_log_is_no_time():
    layer = logs.event("RefAdditionWorkload_Execute", wall=[1.0, 4e15])
    assert logs.read(logs.document(layer, wall=[5.0, 5.0])).inferences["whole"].to_list() == [True, False]


def test_times_whose_sum_would_overflow_are_refused(report):
    nodes = [("a_kernel_time", 1, 1, 2 * 10**11, {})] * 50_000
    assert "more than 146 years" in report(profile(*nodes, ("model_run", 1, 0, 9, {})))


def test_a_name_that_looks_like_half_a_surrogate_pair_stays_as_it_was_written():
    layers = logs.network(r"\ud800_RefAdditionWorkload_Execute")
    assert layers["name"].to_list() == [r"\ud800"]


def test_a_log_without_start_times_whose_durations_would_overflow_them():
    times = '{"raw": ' + str([2e11] * 50_000) + ', "unit": "us"'
    layers = '"layer_measurements": {"RefAdditionWorkload_Execute": ' + times + "}}"
    with pytest.raises(InputError, match="more than 146 years"):
        logs.read('{"ArmNN": {"inference_measurements": ' + times + ", " + layers + "}}}")


def test_a_logged_step_of_endless_digits_is_no_phase():
    trace = logs.read(f"Info: Optimization time: {'9' * 400} ms\nInfo: Network loading time: 1.5 ms\n{LOG}")
    assert trace.phases.select("name", "duration_ns").rows() == [("load", 1_500_000)]
