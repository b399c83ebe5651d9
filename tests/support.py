"""Paths and helpers that tests of every part use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests/data/captures"
EVENT_LOGS = ROOT / "tests/data/event-logs"
SHARED = ROOT.parent / "shared"
PEERS = Path(os.environ.get("ARMNN_PEERS", Path.home() / ".cache/armnn-peers/bin"))
LAYERSCOPE = [sys.executable, "-m", "layerscope"]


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
