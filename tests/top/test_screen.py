"""The command, in a real terminal."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import time

import pytest

from layerscope.cli.main import main
from layerscope.live.monitor import Monitor
from layerscope.live.screen import pages, render
from layerscope.target.profiler import Profiler
from layerscope.trace.load import load
from tests.support import (
    CAPTURES,
    EVENT_LOGS,
    EXPECTED,
    LAYERSCOPE,
    is_running,
    peer,
    require,
    wait_for,
    works,
)


class Terminal:
    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", "tmux.socket", *words]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True).stdout

    def start(self, *arguments, before=()):
        command = shlex.join(map(str, [*before, *LAYERSCOPE, "top", "--interval", "0.1", *arguments]))
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", f"{command}; echo status $?; exec cat")

    def shows(self, pattern):
        deadline = time.monotonic() + 90
        while not (found := re.search(pattern, screen := self.tmux("capture-pane", "-p"))):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{screen}"
            time.sleep(0.05)
        return found


@pytest.fixture
def terminal(tmp_path):
    require(shutil.which("tmux"), "needs tmux")
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.tmux("kill-server")


def test_it_follows_a_growing_file_and_answers_keys(terminal, tmp_path):
    data, path = (CAPTURES / "23.08-kws-counters.pipe").read_bytes(), tmp_path / "run.pipe"
    path.write_bytes(data[:100_001])
    terminal.start("run.pipe")
    terminal.shows(rf"> network 0 +{load(path).inferences['whole'].sum()} ")
    with path.open("ab") as file:
        file.write(data[100_001:])
    (network,) = EXPECTED["23.08-kws-counters.pipe"]["networks"]
    screen = terminal.shows(r"(?s)> network 0 +30 .*layers 1-\d+ of \d+ [^\n]*\n(\S+).*Inferences run +30 ")
    totals = {layer["name"]: layer["total_ns"] for layer in network["layers"]}
    assert totals[screen[1]] > 0.99 * max(totals.values())
    assert "no loss seen" in screen.string
    terminal.shows(r"> network 0 +30 +idle ")
    terminal.tmux("send-keys", "Down", "Down", "Space")
    terminal.shows(r"(?s)PAUSED.*layers 3-")

    (tmp_path / "new").write_bytes((CAPTURES / "20.08-dropped.pipe").read_bytes())
    (tmp_path / "new").replace(path)
    terminal.tmux("send-keys", "Space")
    terminal.shows(r"(?s)network 1 of 2.*1 of 76 inferences are incomplete")
    terminal.tmux("send-keys", "Right")
    terminal.shows(r"(?s)ended.*network 2 of 2.*no loss seen")
    terminal.tmux("send-keys", "q")
    terminal.shows("status 0")


@pytest.fixture
def own_network():
    require(
        works("unshare", "-n", "chrt", "-f", "1", "true"),
        "needs root, for a namespace and real-time priority",
    )
    return ["unshare", "-n"]


def test_it_records_the_real_arm_nn(terminal, own_network, tmp_path):
    application = peer("live-23.08"), "--runs", 12, "--pause-ms", 30
    terminal.start("-o", "run.pipe", "--", *application, before=own_network)
    terminal.shows(r"(?s)the recording has ended.*> network 0 +12 .*hidden\d +CpuRef.*no loss seen")
    terminal.tmux("send-keys", "q")
    terminal.shows(r"(?s)\n0 \d+\n.*wrote run.pipe.*status 0")
    assert load(tmp_path / "run.pipe").inferences["whole"].sum() == 12


@pytest.mark.parametrize("how", ["key", "hang-up"])
def test_leaving_ends_the_command(terminal, own_network, tmp_path, how):
    terminal.start("--", peer("live-23.08"), "--runs", 100_000, "--pause-ms", 20, before=own_network)
    pid = int(terminal.shows(r"\(pid (\d+)\)")[1])
    if how == "key":
        terminal.tmux("send-keys", "C-c")
        terminal.shows(f"status {128 + signal.SIGINT}")
    else:
        terminal.tmux("kill-server")
    wait_for(lambda: not is_running(pid))


def test_without_a_terminal_it_prints_and_names_stay_text(tmp_path, capsys):
    name = "[red]x[/] \x1b[2J"
    with Profiler(file=tmp_path / "run.pipe") as profiler, profiler.inference(name), profiler.span(name):
        pass
    assert main(["top", str(tmp_path / "run.pipe"), "--once"]) == 0
    assert capsys.readouterr().out.count(r"[red]x[/] \x1b[2J") == 2


def test_loss_shows_on_a_small_screen():
    monitor = Monitor()
    monitor.feed((CAPTURES / "20.08-dropped.pipe").read_bytes())
    lines = render(pages(monitor.views()), 0, "", [], width=50, height=12).plain.splitlines()
    assert len(lines) <= 12
    assert max(map(len, lines)) <= 50
    assert any(line.startswith("Data was lost") for line in lines)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.pipe"], "No such file"),
        ([EVENT_LOGS / "23.08-resnet.json"], "is not a capture"),
        (["./my_app", "--runs", "3"], "after --"),
        (["--skip", "3", "run.pipe"], "no recording options"),
        (["--interval", "0"], "--interval"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, capsys):
    assert main(["top", *map(str, arguments)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
