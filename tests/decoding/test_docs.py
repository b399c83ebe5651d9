"""Runs the examples of the guides, and looks up the names that they give."""

import pkgutil
import re
import shutil

import pytest

from layerscope.wire.packets import Header
from tests.support import CAPTURES, ROOT, examples, socket_name

EXAMPLES = examples("protocol")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CAPTURES / "20.08-resnet.pipe", "run.pipe")
    exec(EXAMPLES[name].replace('"visitors"', repr(socket_name())), {})
    assert caplog.records == []


def test_the_names_that_stand_for_arms_exist():
    names = re.findall(r"`((?:wire|target|host)\.[\w.]+)`", (ROOT / "docs/protocol.md").read_text())
    assert len(names) > 30
    for name in names:
        pkgutil.resolve_name(f"layerscope.{name}")


def test_the_reference_lists_every_header():
    page = (ROOT / "docs/protocol.md").read_text()
    assert [header for header in Header if f"| `{header:08X}` | `{header.name}` |" not in page] == []
