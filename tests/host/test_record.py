"""The command line, with commands that are not Arm NN."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from layerscope.trace.load import load
from tests.host.helpers import bytes_of, packets_of, replay, shake_hands, whole_times
from tests.support import LAYERSCOPE, is_running, layerscope, socket_name, wait_for

VWW = packets_of("20.08-vww")


def record(tmp_path, *arguments, **options):
    return layerscope(
        "record", "--socket", socket_name(), "-o", "run.pipe", *arguments, cwd=tmp_path, **options
    )


def start(tmp_path, *arguments, **options):
    name = socket_name()
    command = [*LAYERSCOPE, "record", "--socket", name, "-o", "run.pipe", *arguments]
    process = subprocess.Popen(
        command, cwd=tmp_path, stdout=-1, stderr=-1, text=True, start_new_session=True, **options
    )
    return name, process


def test_the_command_runs_as_it_would_alone(tmp_path):
    script = 'printf "[%s]" "$@"; cat; chrt -p $$; grep SigIgn /proc/$$/status; exit 3'
    command = ["sh", "-c", script, "-", "--", "-o", "a b", ""]
    result = record(tmp_path, "--", *command, input="typed")
    assert result.returncode == 3
    assert result.stdout.startswith("[--][-o][a b][]typed")
    assert "SCHED_OTHER\n" in result.stdout
    assert not int(result.stdout.split()[-1], 16) & 1 << signal.SIGPIPE - 1
    assert "the command failed with exit status 3" in result.stderr
    assert "m_EnableProfiling" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "./missing"], "cannot run ./missing: No such file"),
        (["-o", "no/run.pipe", "--", "true"], "cannot write no/run.pipe"),
        (["--script", "missing"], "missing: No such file"),
        (["--limits", "missing", "--", "touch", "ran"], "missing: No such file"),
        (["--counters-only", "--delay", "1"], "cannot be used together"),
        (["--socket", "x" * 108], "1 to 107 bytes"),
        (["--ssh", "board", "--ssh-command", "false"], "ssh ended with status 1"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, cause):
    result = record(tmp_path, *arguments)
    assert result.returncode == 2
    assert [cause in line for line in result.stderr.splitlines()] == [True]
    assert not list(tmp_path.iterdir())


def test_recording_nothing_is_a_failure_and_an_old_capture_is_named_as_old(tmp_path):
    (tmp_path / "run.pipe").write_bytes(bytes_of(VWW))
    result = record(tmp_path, "--force", "--", "true")
    assert result.returncode == 2
    assert "nothing was recorded" in result.stderr
    assert "from before this recording: run.pipe" in result.stderr
    assert (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW)


@pytest.mark.parametrize("collector", [False, True])
def test_a_capture_that_the_program_writes_under_our_name_is_kept(tmp_path, collector):
    name = socket_name()
    program = f"""
import layerscope
with layerscope.Profiler(file="run.pipe", collector={collector and name!r}) as profiler:
    for _ in range(3):
        with profiler.inference("network"), profiler.span("layer"):
            pass
"""
    result = record(tmp_path, "--socket", name, "--no-report", "--", sys.executable, "-c", program)
    assert result.returncode == (0 if collector else 2), result.stderr
    assert "wrote run.pipe itself" in result.stderr
    captures = list(tmp_path.glob("*.pipe"))
    assert [len(whole_times(load(path))) for path in captures] == [3] * (2 if collector else 1)


@pytest.mark.parametrize(("damage", "cause"), [("rm", "was removed"), ("echo >", "another program")])
def test_a_capture_that_is_removed_or_overwritten_fails_the_recording(tmp_path, damage, cause):
    name, process = start(tmp_path)
    process.stderr.readline()
    replay(name, VWW)
    capture = tmp_path / "run.pipe"
    wait_for(lambda: capture.read_bytes() == bytes_of(VWW))
    subprocess.run(f"{damage} run.pipe", shell=True, cwd=tmp_path)
    process.terminate()
    assert cause in process.communicate(timeout=30)[1]
    assert process.returncode == 2


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(tmp_path, kill):
    program = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print(flush=True)
signal.sigwait([signal.SIGTERM])
sys.exit(6 if signal.sigtimedwait([signal.SIGTERM], 0.3) else 5)
"""
    _, process = start(tmp_path, "--", sys.executable, "-c", program)
    process.stdout.readline()
    kill(process.pid, signal.SIGTERM)
    process.communicate(timeout=30)
    assert process.returncode == 5


def test_without_a_command_ctrl_c_ends_it_and_prints_the_report(tmp_path):
    name, process = start(tmp_path, "--echo", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert "listening" in process.stderr.readline()
    replay(name, packets_of("20.05-branch"))
    os.killpg(process.pid, signal.SIGINT)
    stdout, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    assert "TX 1 00010000 connection acknowledged" in stdout
    assert stdout.count("RX 1 ") == len(packets_of("20.05-branch"))
    assert "CpuRef" in stdout


def test_a_target_without_a_timeline_gets_the_way_to_switch_it_on(tmp_path):
    name, process = start(tmp_path, "--no-report")
    process.stderr.readline()
    replay(name, packets_of("23.08-no-timeline"))
    process.terminate()
    assert "--timeline-profiling" in process.communicate(timeout=30)[1]


def test_kill_9_leaves_whole_packets_and_ends_the_agent(tmp_path):
    name, process = start(tmp_path)
    process.stderr.readline()
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as file:
        agent = int(file.read())
    with shake_hands(name, VWW) as target:
        target.sendall(bytes_of(VWW[1:]) + VWW[-1].encode()[:50])
        wait_for(lambda: (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW))
        process.kill()
        wait_for(lambda: not is_running(agent))
    process.communicate(timeout=30)
    assert (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW)


def test_a_file_that_cannot_grow_keeps_its_start_and_fails_the_run(tmp_path):
    limit = (50_000, 50_000)
    name, process = start(
        tmp_path, "--no-report", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    process.stderr.readline()
    replay(name, VWW)
    assert "File too large. It keeps 50,000 bytes" in process.stderr.readline()
    process.terminate()
    process.communicate(timeout=30)
    assert process.returncode == 2
    assert (tmp_path / "run.pipe").read_bytes() == bytes_of(VWW)[:50_000]


def test_a_command_that_will_not_end_gets_sigterm_and_then_sigkill_with_its_children(tmp_path):
    program = """
import os, signal
signals = [signal.SIGINT, signal.SIGTERM]
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
if not (child := os.fork()):
    os.setsid()
    signal.pause()
print(child, flush=True)
while True:
    print(signal.sigwait(signals).name, flush=True)
"""
    _, process = start(
        tmp_path,
        "--",
        sys.executable,
        "-c",
        program,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    child = int(process.stdout.readline())
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=60)
    assert stdout.split() == ["SIGINT", "SIGTERM"]
    assert process.returncode == 128 + signal.SIGKILL
    assert "ended by signal 9" in stderr
    wait_for(lambda: not is_running(child))
