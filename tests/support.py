"""Paths and helpers that tests of every part use."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from functools import cache
from pathlib import Path

import pytest

from layerscope.trace.model import Problem, Process, Trace, table

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests/data/captures"
EVENT_LOGS = ROOT / "tests/data/event-logs"
SHARED = ROOT.parent / "shared"
PEERS = Path(os.environ.get("ARMNN_PEERS", Path.home() / ".cache/armnn-peers/bin"))
LAYERSCOPE = [sys.executable, "-m", "layerscope"]
# What an independent decoder found in each capture.
EXPECTED = json.loads((CAPTURES / "expected.json").read_text())
HOSTILE_NAMES = [
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "@SUM(A1)",
    "\"quoted\", 'twice'; DROP TABLE spans; --",
    "two\nlines",
    "\x1b[2J\x1b]0;title\x07",
    "[bold red]markup[/]",
    'a\\"] -> b [label="\\N &lt; <b>',
    "{} schön 层 😀",
    "ends in a backslash\\",
]


def require(available, reason):
    """Skips on a machine that lacks something. CI installs everything, so there it fails."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def peer(name):
    require((PEERS / name).exists(), f"{name} is not set up: run tools/peers/setup.sh")
    return PEERS / name


def shared_file(name):
    """Other people's files, which the project may not hold."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the checkout")
    return SHARED / name


def layerscope(*args, **options):
    return subprocess.run(
        [*LAYERSCOPE, *map(str, args)], capture_output=True, text=True, timeout=120, **options
    )


@cache
def works(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def socket_name():
    return f"layerscope-test-{uuid.uuid4().hex}"


def python_38():
    found = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8*/bin/python3.8")]
    found = [os.environ.get("PYTHON38"), *found]
    usable = [str(path) for path in found if path and works(str(path), "-c", "")]
    require(usable, "no Python 3.8: install one, or name it in PYTHON38")
    return usable[0]


def examples(*pages):
    """The Python examples of these pages of the manual, each under a name for its test."""
    texts = {page: (ROOT / f"docs/{page}.md").read_text() for page in pages}
    found = {page: re.findall(r"```python\n(.*?)```", text, re.S) for page, text in texts.items()}
    assert all(found.values()), "a page has lost its examples"
    return {f"{page}-{number}": source for page in pages for number, source in enumerate(found[page])}


def chain(names, start_ns=1000, **tables):
    """One inference of layers that feed each other, 10 ns each."""
    count = len(names)
    layers = {"name": names, "network": [0] * count, "backend": names, "role": ["compute"] * count}
    inference = {"network": [0], "thread": [0], "start_ns": [start_ns], "duration_ns": [10 * count]}
    spans = {"layer": range(count), "start_ns": range(start_ns, start_ns + 10 * count, 10)}
    spans |= {"inference": [0] * count, "thread": [0] * count}
    spans |= {"duration_ns": [10] * count, "cost_ns": [10] * count}
    defaults = {
        "networks": {"process": [0], "name": names[-1:]},
        "layers": layers
        | {"guid": [2**64 - 1 - index for index in range(count)], "timing": ["wall"] * count},
        "connections": {
            "network": [0] * (count - 1),
            "producer": range(count - 1),
            "consumer": range(1, count),
        },
        "threads": {"process": [0], "tid": [2**63 + 1]},
        "inferences": inference | {"whole": [True]},
        "spans": spans,
    }
    return Trace(
        processes=(Process("run.pipe", "pipe", 7, names[-1]),),
        problems=(Problem("cut-short", f"the file ends in {names[-1]}", 12),),
        **{name: table(name, columns) for name, columns in (defaults | tables).items()},
    )
