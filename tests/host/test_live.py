"""The real Arm NN under `record`."""

import os
import sys
from pathlib import Path

import pytest

from layerscope.host.captures import Capture
from layerscope.host.diagnosis import explain_death
from layerscope.host.preload import library_path
from layerscope.trace.load import load
from layerscope.wire.address import DEFAULT_SOCKET, socket_address
from layerscope.wire.metadata import StreamMetadata
from tests.host.helpers import children_of, own_times, pyarmnn, whole_times
from tests.support import CAPTURES, peer, wait_for


@pytest.mark.parametrize("program", ["live-20.08", "live-23.08", "PyArmNN"])
def test_times_agree_with_the_applications_own(network, program):
    command = pyarmnn() if program == "PyArmNN" else [peer(program)]
    result = network.record("--", *command, "--runs", 20, "--width", 768, report=True)
    assert result.returncode == 0, result.stderr
    trace = load(network.folder / "run.pipe")
    assert not trace.problems
    pairs = zip(whole_times(trace), own_times(result.stdout)[:20], strict=True)
    shares = [ours / theirs for ours, theirs in pairs]
    assert len(shares) == 20
    # The call holds more than the inference, and on a busy machine often a wait for the CPU.
    assert 0.85 < sorted(shares)[-5] <= max(shares) <= 1
    costs = trace.spans.join(trace.layers, on="layer").select("name", "cost_ns")
    assert costs.group_by("name").median().sort("cost_ns")["name"][-1] == "wide"
    assert "wide" in result.stdout
    assert trace.counters.filter(name="Inferences run")["value"].sum() == 20


def test_16_processes_at_once_give_16_whole_captures(network):
    script = f"for n in $(seq 16); do {peer('live-23.08')} --runs 50 --pause-ms 2 & done; wait"
    assert network.record("--", "sh", "-c", script).returncode == 0
    trace = load(*network.folder.glob("run*.pipe"))
    assert not trace.problems
    assert len({process.pid for process in trace.processes}) == 16
    assert trace.inferences.filter("whole")["network"].value_counts()["count"].to_list() == [50] * 16


def test_a_flood_of_rubbish_costs_a_real_target_nothing(network):
    (network.folder / "flood.py").write_text(f"""
import socket, time
flood = socket.socket(socket.AF_UNIX)
flood.connect({socket_address(DEFAULT_SOCKET)!r})
flood.sendall({StreamMetadata(1).to_packet().encode()!r})
end = time.monotonic() + 1.2
while time.monotonic() < end:
    flood.sendall(bytes(1 << 16))
""")
    script = f"{sys.executable} flood.py & {peer('live-23.08')} --runs 1000 --width 128; wait"
    assert network.record("--", "sh", "-c", script).returncode == 0
    real = [path for path in network.folder.glob("*.pipe") if b"Armnn" in path.read_bytes()[:200]]
    assert len(whole_times(load(*real))) == 1000


@pytest.mark.parametrize("preloaded", [True, False])
def test_only_without_the_library_the_send_threads_get_real_time_priority(network, real_time, preloaded):
    program = [peer("live-23.08"), "--runtimes", 2, "--runs", 1000, "--pause-ms", 25]
    process = network.start_record(*([] if preloaded else ["--no-preload"]), "--", *program)
    process.stdout.readline()
    (agent,) = children_of(process.pid)
    (application,) = children_of(agent)
    threads = {int(task.name): task for task in Path(f"/proc/{application}/task").iterdir()}
    raised = [thread for thread in threads if os.sched_getscheduler(thread) != os.SCHED_OTHER]
    written = {t: int((task / "io").read_text().split()[3]) for t, task in threads.items()}
    assert len(raised) == (0 if preloaded else 2)
    assert all(written[thread] > 100 for thread in raised)
    assert (os.sched_getscheduler(agent) == os.SCHED_OTHER) == preloaded
    process.terminate()
    process.communicate(timeout=60)


@pytest.mark.parametrize("leak", ["unload", "asynchronous"])
def test_without_the_library_a_leak_does_not_kill_a_program_whose_timeline_we_started(
    network, real_time, leak
):
    options = ["--loads", 18, "--runs", 1] if leak == "unload" else ["--async", "--runs", 18]
    result = network.record("--no-preload", "--", peer("live-23.08"), *options, "--late", "--pause-ms", 60)
    assert result.returncode == 0, result.stderr
    assert len(own_times(result.stdout)) == 18
    assert leak in result.stderr
    assert "The timeline was switched off" in result.stderr


@pytest.mark.parametrize(
    ("leak", "options"),
    [("unloading", ["--loads", 30, "--runs", 1]), ("asynchronous", ["--async", "--runs", 30])],
)
def test_the_leak_that_killed_a_program_is_named(network, real_time, leak, options):
    result = network.record("--no-preload", "--", peer("live-23.08"), *options, "--pause-ms", 10)
    assert result.returncode == 134
    assert f"a leak in Arm NN: it loses one of its 15 buffers at each {leak}" in result.stderr
    assert "--counters-only" in result.stderr
    assert load(network.folder / "run.pipe").layers.height


def test_starvation_is_named_for_an_abort_with_advice_that_fits():
    capture = Capture(1, 1, "app", True, CAPTURES / "23.08-aborted.pipe", size=1, has_timeline=True)
    assert "starvation" in explain_death(-6, [capture])
    assert "Record as root" in explain_death(-6, [capture])
    assert explain_death(1, [capture]) is None
    capture.priority = "real-time"
    assert "too fast" in explain_death(-6, [capture])


def test_counters_only_saves_a_program_that_leaks_and_lists_its_counters(network):
    options = ["--no-preload", "--counters-only", "--list-counters", "--counter", "*unloads"]
    result = network.record(*options, "--", peer("live-23.08"), "--late", "--loads", 30, "--runs", 1)
    assert result.returncode == 0
    assert "Inferences run" in result.stdout
    counters = load(network.folder / "run.pipe").counters
    assert counters.select("name", "value").group_by("name").sum().rows() == [("Network unloads", 30)]


def test_a_window_keeps_the_structure_and_leaves_out_the_rest(network):
    program = [peer("live-23.08"), "--runs", 100, "--pause-ms", 10]
    assert network.record("--skip", 60, "--inferences", 10, "--", *program).returncode == 0
    trace = load(network.folder / "run.pipe")
    assert not trace.problems
    starts = trace.inferences.filter("whole")["start_ns"]
    after_the_pause = len(starts) - starts.diff().arg_max()
    assert 10 <= after_the_pause <= len(starts) < 50
    assert starts.diff().max() > 500e6
    assert trace.spans["layer"].null_count() == 0


def test_a_gatord_mock_script_runs_unchanged(network):
    (network.folder / "commands").write_text("LIST\nSET 20000 4\nWAIT 100000\nENABLE\nWAIT 200000\nDISABLE\n")
    program = [peer("live-20.08"), "--late", "--runs", 80, "--pause-ms", 10]
    result = network.record("--script", "commands", "--", *program)
    assert result.stdout.count("The number of inferences run") == 1
    trace = load(network.folder / "run.pipe")
    assert 0 < len(whole_times(trace)) < 60
    assert trace.counters["name"].unique().to_list() == ["Inferences run"]


def outlive(recorder, program):
    """Ends the recorder under a program of 1,000 inferences, which cannot end before its output is read."""
    recorder.terminate()
    recorder.wait(timeout=30)
    output, errors = program.communicate(timeout=60)
    assert (program.returncode, errors) == (0, "")
    assert len(own_times(output)) == 1000


LONG = ["--runs", 1000, "--pause-ms", 1]


def test_a_program_that_we_refuse_outlives_the_recording(network):
    recorder = network.start_record("--", "sh", "-c", "echo; exec sleep 100")
    recorder.stdout.readline()
    program = network.start(peer("live-20.08"), *LONG, pipesize=4096)
    assert "the command did not start it" in recorder.stderr.readline()
    outlive(recorder, program)


@pytest.mark.parametrize(("release", "preloaded"), [("23.08", True), ("20.08", True), ("20.08", False)])
def test_a_program_that_we_did_not_start_outlives_the_recording(network, release, preloaded):
    # Without the library, the timeline could abort the program on a busy machine.
    recorder = network.start_record(*([] if preloaded else ["--counters-only"]))
    recorder.stderr.readline()
    start = ["env", f"LD_PRELOAD={library_path()}"] if preloaded else []
    program = network.start(*start, peer(f"live-{release}"), "--late", *LONG, pipesize=4096)
    wait_for(lambda: (network.folder / "run.pipe").stat().st_size > (20_000 if preloaded else 2000))
    outlive(recorder, program)
    assert recorder.returncode == 0
    trace = load(network.folder / "run.pipe")
    assert not (preloaded and trace.problems)
    assert preloaded == (0 < len(whole_times(trace)) < 1000)


def test_the_list_of_counters_has_the_systems_too(network):
    result = network.record("--list-counters", "--", peer("live-23.08"), "--off")
    assert "Inferences run" in result.stdout
    assert "The system's counters: Resident memory, Peak" in result.stdout
    assert "Checksum" not in result.stdout
