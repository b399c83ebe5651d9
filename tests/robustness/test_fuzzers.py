"""The seeded short form of tools/fuzz, which needs no atheris."""

from contextlib import suppress

import pytest

from layerscope import load
from layerscope.errors import LayerscopeError
from tests.support import ROOT
from tools.fuzz.checks import kernels
from tools.fuzz.seeded import inputs
from tools.fuzz.targets import TARGETS

COUNTS = {
    "packets": 150,
    "directories": 3000,
    "timeline": 120,
    "kernels": 25,
    "live": 15,
    "event-log": 200,
    "models": 200,
    "etdump": 30,
    "benchmark-model": 60,
    "torch-profiler": 40,
    "litert-events": 40,
    "stored-run": 10,
    "commands": 2000,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TARGETS)
def test_nothing_but_our_own_errors_comes_out(name):
    target, accepted = TARGETS[name], 0
    for data in inputs(target, COUNTS[name]):
        with kernels(target.compiled), suppress(LayerscopeError):
            target.check(data)
            accepted += 1
    # A fuzzer whose inputs are all refused at the door would test nothing.
    assert accepted > COUNTS[name] / 4


def test_a_problem_follows_its_network_when_the_rows_are_renumbered():
    trace = load(ROOT / "tests/data/fuzzed/problem-of-a-renumbered-network.bin")
    networks = [problem.network for problem in trace.problems if problem.network is not None]
    assert networks and set(networks) <= set(trace.networks["network"])
