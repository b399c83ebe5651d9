"""Runs the examples of the guides."""

import importlib.util

import pytest

from layerscope.trace.load import load
from layerscope.wire.conventions import MARKER, Attribute
from tests.support import ROOT, examples, require
from tests.target.scripted import run_program

EXAMPLES = examples("python", "pytorch")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_leaves_a_clean_capture(name, tmp_path):
    if "import torch" in EXAMPLES[name]:
        require(importlib.util.find_spec("torch"), "PyTorch is not installed")
    assert "layerscope" not in run_program(EXAMPLES[name], cwd=tmp_path).stderr
    trace = load(tmp_path / "run.pipe")
    assert trace.problems == ()
    assert trace.spans.height or trace.counters.height
    assert trace.inferences["whole"].all()


def test_every_convention_is_documented():
    page = (ROOT / "docs/conventions.md").read_text()
    assert [
        name for name in (MARKER, *(attribute.value for attribute in Attribute)) if f"`{name}`" not in page
    ] == []
