"""`record --ssh`, through a real sshd on loopback."""

import os
import pwd
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from layerscope.trace.load import load
from tests.host.helpers import dense_model
from tests.support import LAYERSCOPE, is_running, peer, python_38, require, wait_for

SSHD = "/usr/sbin/sshd"


@pytest.fixture
def ssh(network, tmp_path_factory):
    """The options that reach a new sshd, whose logins print a banner and work in an empty folder."""
    require(os.path.exists(SSHD), "needs openssh-server")
    keys, network.board = tmp_path_factory.mktemp("keys"), tmp_path_factory.mktemp("board")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / "key"], check=True)
    (keys / "sshd_config").write_text(f"""
ListenAddress 127.0.0.1:2222
HostKey {keys}/key
AuthorizedKeysFile {keys}/key.pub
StrictModes no
PidFile none
KexAlgorithms curve25519-sha256
SetEnv HOME={network.board} TMPDIR={network.board}
ForceCommand printf welcome; cd {network.board}; eval "$SSH_ORIGINAL_COMMAND"
""")
    (keys / "known").write_text(f"[127.0.0.1]:2222 {(keys / 'key.pub').read_text()}")
    os.makedirs("/run/sshd", exist_ok=True)
    server = network.start(SSHD, "-D", "-e", "-f", keys / "sshd_config")
    assert "listening" in server.stderr.readline()
    command = f"ssh -F none -p 2222 -i {keys}/key -o BatchMode=yes -o UserKnownHostsFile={keys}/known"
    destination = f"{pwd.getpwuid(os.geteuid()).pw_name}@127.0.0.1"
    return ["--ssh", destination, "--ssh-command", command, "--remote-python", sys.executable]


def test_python_38_carries_a_real_run_whole_and_leaves_nothing(network, ssh):
    result = network.record(
        *ssh, "--remote-python", python_38(), "--", peer("live-23.08"), "--off", "--runs", 500
    )
    assert result.returncode == 0, result.stderr
    trace = load(network.folder / "run.pipe")
    assert not trace.problems
    assert trace.inferences["whole"].sum() == len(result.stdout.splitlines()) == 500
    assert not list(network.board.iterdir())


def test_a_boards_counters_and_model_are_kept_here(network, ssh):
    dense_model(network.board / "model.tflite")
    result = network.record(*ssh, "--remote-python", python_38(), "--", peer("armnn-20.08"), "model.tflite")
    assert result.returncode == 0, result.stderr
    trace = load(network.folder / "run.pipe")
    assert trace.layers["macs"].sum() == 32
    assert trace.counters.filter(name="Resident memory")["value"].min() > 1e6


def test_arguments_input_output_and_status_cross_unchanged(network, ssh):
    arguments = ["a b", "", "$HOME `id` * ; '\"\\", "line\nbreak", "größe", os.fsdecode(b"\xff"), "--"]
    script = 'printf "%s\\0" "$@"; cat; echo oops >&2; exit 42'
    data = os.urandom(3 << 20)
    result = network.record(*ssh, "--", "sh", "-c", script, "-", *arguments, input=data, text=False)
    assert result.returncode == 42
    assert result.stdout == b"".join(os.fsencode(argument) + b"\0" for argument in arguments) + data
    assert result.stderr.startswith(b"oops\n")


@pytest.mark.parametrize(("ending", "status"), [("ctrl-c", 130), ("broken link", 2)])
def test_the_remote_side_ends_and_the_capture_stays(network, ssh, ending, status):
    program = f"echo $$ $PPID; exec {peer('live-23.08')} --runs 10000 --pause-ms 10"
    process = network.start_record(
        *ssh, "--", "sh", "-c", program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    remote_pids = process.stdout.readline().split()
    wait_for(lambda: (network.folder / "run.pipe").stat().st_size > 30_000)
    if ending == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGKILL)
    _, stderr = process.communicate(timeout=30)
    assert process.returncode == status, stderr
    wait_for(lambda: not any(map(is_running, remote_pids)))
    assert load(network.folder / "run.pipe").inferences["whole"].any()


def test_a_board_without_python_is_named(network, ssh):
    result = network.record(*ssh, "--remote-python", "python-missing", "--", "true")
    assert result.returncode == 2
    assert "python-missing there, was not found" in result.stderr


def test_top_watches_a_board(network, ssh):
    program = [peer("live-23.08"), "--runs", 12, "--pause-ms", 5]
    process = network.start(*LAYERSCOPE, "top", "--once", *ssh, "--", *program)
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 0, stderr
    assert re.search(r"(?s)> network 0 +12 .*hidden\d +CpuRef.*no loss seen", stdout)
    assert not [*network.folder.iterdir(), *network.board.iterdir()]


def test_a_daemon_that_outlives_the_recording_can_still_print_and_start_programs(network, ssh):
    os.mkfifo(go := network.board / "go")
    daemon = "echo $PPID >agent; (read x <&3; echo unheard; /bin/echo fine >said 2>&1) 3<>go &"
    with open(go, "r+b", buffering=0) as fifo:
        result = network.record(*ssh, "--", "sh", "-c", f"{daemon} {peer('live-23.08')} --off")
        fifo.write(b"\n")
    assert result.returncode == 0, result.stderr
    agent = (network.board / "agent").read_text().strip()
    wait_for(lambda: not is_running(agent))
    assert (network.board / "said").read_text() == "fine\n"
