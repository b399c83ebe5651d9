import subprocess

import pytest

from tests.support import LAYERSCOPE, require, works


class Network:
    """A network namespace. Arm NN's socket has one name, so each live test needs its own."""

    def __init__(self, holder, folder):
        self.enter = ["nsenter", f"--net=/proc/{holder}/ns/net"]
        self.folder = folder
        self.processes = []

    def start(self, *command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1, "text": True, **options}
        command = [*self.enter, *map(str, command)]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, start_new_session=True, **options))
        return self.processes[-1]

    def start_record(self, *arguments, before=(), report=False, **options):
        quiet = [] if report else ["--no-report"]
        return self.start(*before, *LAYERSCOPE, "record", "-o", "run.pipe", *quiet, *arguments, **options)

    def record(self, *arguments, input=None, **options):
        process = self.start_record(*arguments, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input, timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@pytest.fixture
def network(tmp_path):
    require(works("unshare", "-n", "ip", "link", "set", "lo", "up"), "needs root, unshare and iproute2")
    command = ["unshare", "-n", "sh", "-c", "ip link set lo up; echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        network = Network(holder.pid, tmp_path)
        yield network
        for process in network.processes:
            process.kill()
            process.wait()


@pytest.fixture
def real_time():
    """Without it Arm NN itself can die on a busy machine."""
    require(works("chrt", "-f", "1", "true"), "real-time priority is not permitted")
