"""The viewer's tests run the same cases through its JavaScript."""

import json
import random

import pytest

from layerscope import text
from tests.support import ROOT

CASES = json.loads((ROOT / "tests/data/formatting.json").read_text())


@pytest.mark.parametrize("function", CASES)
def test_the_shared_cases(function):
    for *arguments, expected in CASES[function]:
        assert getattr(text, function)(*arguments) == expected


@pytest.mark.parametrize("width", [8, 12, 16, 30, 60])
def test_labels_differ_at_any_width(width):
    dice = random.Random(width)
    words = ["encoder", "layer.1", "layer.11", "attention", "MatMul", "MatMul_1", "", " #3"]
    names = {row: "/".join(dice.choices(words, k=dice.randint(1, 7))) for row in range(500)}
    labels = text.layer_labels(names, width)
    assert len(set(labels.values())) == len(names)
    assert max(map(len, labels.values())) <= width


def test_columns_line_up_with_wide_and_control_characters():
    rows = [("name", "time"), ("层层", "1 ms"), ("a\nb", "100 ms")]
    assert text.aligned(rows, right={1}, rule=True) == [
        "name    time",
        "----  ------",
        "层层    1 ms",
        "a\\nb  100 ms",
    ]


def test_wide_characters_are_fitted_by_columns():
    assert text.fitted("层" * 20, 11) == "层层…层层层"
