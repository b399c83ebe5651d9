"""Kernels give the same results compiled, from the cache, and without Numba."""

import subprocess
import sys

import numpy as np
import pytest

from layerscope.trace import jit_cache, jit_numba
from layerscope.trace.jit import Kernel
from layerscope.trace.load import load
from tests.support import CAPTURES, ROOT
from tools.fuzz.checks import kernels, report


def add_up(matrix, factor, doubled, sums) -> tuple[int, int]:
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            sums[row] += matrix[row, column] * factor * (2 if doubled else 1)
    return matrix.shape[0], -matrix.shape[1]


def allocate(size) -> int:
    return len(np.arange(size).nonzero()[0])


def check_adding(matrix):
    sums = np.zeros(2)
    assert Kernel(add_up).compiled(matrix, 0.5, True, sums) == (2, -3)
    assert sums.tolist() == matrix.sum(axis=1).tolist()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setattr(jit_cache, "FOLDERS", [tmp_path / "a file/cannot be written", tmp_path / "cache"])
    return tmp_path / "cache"


def test_machine_code_is_cached_and_damaged_code_is_replaced(cache, monkeypatch):
    matrix = np.arange(6, dtype=np.uint16).reshape(2, 3)
    check_adding(matrix)
    (stored,) = cache.iterdir()
    stored.write_bytes(stored.read_bytes()[:200])
    check_adding(matrix)
    monkeypatch.delattr(jit_numba, "machine_code")
    check_adding(matrix)
    check_adding(np.asfortranarray(matrix))


def test_a_kernel_that_needs_numba_to_run_is_not_cached(cache):
    assert Kernel(allocate).compiled(5) == 4
    assert not cache.exists()


REPORT = """
import sys
sys.modules[sys.argv[2]] = None
from layerscope.trace.load import load
from tools.fuzz.checks import kernels, report
with kernels(compiled=True):
    print(report(load(sys.argv[1])))
"""


@pytest.mark.parametrize("missing", ["numba", "llvmlite"])
def test_a_report_needs_numba_only_to_compile(missing):
    capture = CAPTURES / "20.08-resnet.pipe"
    with kernels(compiled=True):
        expected = report(load(capture))
    done = subprocess.run(
        [sys.executable, "-c", REPORT, capture, missing], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.strip() == expected
    if missing == "numba":
        assert not done.stderr
    else:
        (line,) = done.stderr.splitlines()
        assert "Numba cannot be loaded" in line
