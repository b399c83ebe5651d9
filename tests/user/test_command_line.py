"""Slips and set-ups of a new user."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from layerscope.cli.main import command_names, main
from tests.support import CAPTURES, EVENT_LOGS, LAYERSCOPE, layerscope

RUN, AGAIN = str(CAPTURES / "23.08-kws-counters.pipe"), str(CAPTURES / "23.08-kws-again.pipe")
LOG = EVENT_LOGS / "23.08-resnet.json"

PROFILED = """
import sys, layerscope
print("the program's own output")
with layerscope.Profiler(collector=sys.argv[1]) as profiler, profiler.inference(), profiler.span("step"):
    pass
"""

# The libraries choose by platform, so they are imported before this one is disguised.
WITHOUT_LINUX = """
import mmap, os, signal, socket, subprocess, sys, tempfile
import numpy, polars
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "tty", "pty"]))
for module, starts in [
    (os, ("sched_", "posix_f", "getuid", "killpg", "pread", "sysconf")),
    (signal, ("SIGHUP", "SIGKILL", "SIGPIPE", "SIGQUIT")),
    (socket, ("AF_UNIX", "SO_PEERCRED")),
    (mmap, ("MADV_", "MAP_", "PROT_")),
]:
    for name in dir(module):
        if name.startswith(starts):
            delattr(module, name)
from layerscope.cli.main import main
run, log = sys.argv[1:]
for words in (
    ["completion", "bash"], ["report", run, log], ["dump", run, "--packets"], ["diff", run, run],
    ["export", run, "-o", "run.pftrace"], ["view", run, "-o", "run.html"], ["top", "--once", run],
):
    assert main(words) == 0, words
assert main(["record", "-o", "run.pipe", "--", "true"]) == 2
"""


def record(folder, *options):
    socket = f"layerscope-user-{os.getpid()}"
    program = (sys.executable, "-c", PROFILED, socket)
    return layerscope("record", "-o", "run.pipe", "--socket", socket, *options, "--", *program, cwd=folder)


@pytest.mark.parametrize("command", command_names())
def test_help_has_examples(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"  layerscope {command}" in capsys.readouterr().out.partition("examples:")[2]


def test_options_can_stand_between_files(capsys):
    assert main(["diff", RUN, "--json", AGAIN]) == 0
    comparison = json.loads(capsys.readouterr().out)
    assert (comparison["before"], comparison["after"]) == ([RUN], [AGAIN])
    assert main(["report", RUN, "--warmup", "2", AGAIN, "--json"]) == 0
    networks = json.loads(capsys.readouterr().out)["networks"]
    assert [network["inferences"]["count"] for network in networks] == [28, 28]


@pytest.mark.parametrize("command", ["report", "record"])
def test_an_unknown_option_shows_the_usage_of_its_command(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--nonesuch", RUN])
    assert f"layerscope {command}: error: unrecognized arguments: --nonesuch" in capsys.readouterr().err


@pytest.mark.parametrize(("command", "profile"), [("export", LOG), ("view", AGAIN)])
def test_an_output_never_replaces_a_measurement(command, profile, tmp_path, capsys):
    output = shutil.copy(profile, tmp_path)
    assert main([command, RUN, "-o", str(output)]) == 2
    assert "already exists" in capsys.readouterr().err
    with open(output, "rb") as kept, open(profile, "rb") as original:
        assert kept.read() == original.read()


@pytest.mark.parametrize("name", ["a b.html", "a b.json", "a b.csv", "a b.pftrace", "a b.dot", "a b.parquet"])
def test_an_earlier_output_is_replaced(name, tmp_path):
    words = ["view" if name.endswith("html") else "export", str(LOG), "-o", str(tmp_path / name)]
    assert [main(words), main(words)] == [0, 0]


def test_streams_that_are_closed_from_the_start():
    def run(redirection, *words):
        command = ["sh", "-c", f'"$@" {redirection}', "sh", *LAYERSCOPE, *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stderr

    assert run(">&-", "demo", "--json") == (0, "")
    assert run("<&-", "report", "-") == (2, "layerscope: standard input: the file is empty\n")


def test_top_into_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert subprocess.run([*LAYERSCOPE, "top", RUN], stdout=pipe, timeout=120).returncode == 141


def test_reading_needs_nothing_of_linux(tmp_path):
    command = [sys.executable, "-c", WITHOUT_LINUX, RUN, LOG]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "recording needs Linux" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="recording needs Linux")
def test_record_prints_only_json_and_names_older_captures(tmp_path):
    shutil.copy(RUN, tmp_path / "run.2.pipe")
    done = record(tmp_path, "--json")
    assert [layer["name"] for layer in json.loads(done.stdout)["networks"][0]["layers"]] == ["step"]
    assert "the program's own output" in done.stderr
    assert "these files are from before this recording: run.2.pipe\n" in done.stderr
