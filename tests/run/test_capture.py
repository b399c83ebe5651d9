"""Any runtime's profile, written as a capture and read back, gives the same tables."""

import io
import json
import subprocess
from dataclasses import replace

import pytest

from layerscope import load
from layerscope.run.capture import write_capture
from layerscope.trace.combine import combine
from layerscope.trace.load import read
from layerscope.trace.model import Problem, ProblemKind, table
from layerscope.trace.source import open_bytes
from tests.support import CAPTURES, HOSTILE_NAMES, ROOT, chain, peer

PROFILES = [
    ROOT / "tests/data/profiles/litert-events-a.json",
    ROOT / "tests/data/profiles/litert-events-while.json",
    ROOT / "tests/logs/data/onnxruntime.json",
    ROOT / "tests/data/faults/cuda-reshape.json",
    CAPTURES / "23.08-kws-counters.pipe",
    CAPTURES / "20.08-resnet-neon.pipe",
]


def written(trace):
    file = io.BytesIO()
    write_capture(trace, file)
    return file.getvalue()


def comparable(trace):
    """GUIDs, uids and the order of spans are the writer's own."""
    spans = trace.spans.with_row_index("span")
    kernels = trace.kernels.join(spans.select("span", "layer", "start_ns"), "span").drop("span")
    return {
        "networks": trace.networks.drop("guid").rows(),
        "layers": trace.layers.drop("guid", "workload_guid").rows(),
        "connections": sorted(trace.connections.rows()),
        "inferences": trace.inferences.drop("guid", "thread", "failed").rows(),
        "spans": sorted(trace.spans.drop("thread").rows(), key=str),
        "kernels": sorted(kernels.rows()),
        "phases": trace.phases.rows(),
        "unprofiled": trace.unprofiled.rows(),
        "counters": sorted(trace.counters.select("process", "name", "delta", "time_ns", "value").rows()),
        "processes": [
            (p.runtime, p.software_version, p.threads, p.clock_resolution_ns) for p in trace.processes
        ],
        "problems": trace.problems,
    }


@pytest.mark.parametrize("path", PROFILES, ids=lambda path: path.name)
def test_a_real_profile_comes_back_the_same(path):
    trace = load(path)
    assert comparable(read(open_bytes(written(trace), "run.pipe"))) == comparable(trace)


def test_several_processes_share_a_file_and_names_stay_as_they_are():
    latencies = {
        "network": [0] * 1200,
        "round": [1] * 1200,
        "start_ns": range(1200),
        "duration_ns": range(1200),
    }
    one = chain(HOSTILE_NAMES)
    one = replace(
        one,
        processes=(one.metadata._replace(runtime="litert", machine="a board, id 1", threads=4),),
        unprofiled=table("unprofiled", latencies),
        problems=(Problem(ProblemKind.SETTING, HOSTILE_NAMES[-2], network=0),),
    )
    trace = combine([load(PROFILES[1]), one])
    back = read(open_bytes(written(trace), "run.pipe"))
    assert comparable(back) == comparable(trace)
    assert back.processes[1].machine == "a board, id 1"


def test_damaged_rows_are_reported_and_the_rest_is_kept():
    trace = load(PROFILES[2])
    back = read(open_bytes(written(trace).replace(b'[["load",0,', b'[["load",-,'), "run.pipe"))
    assert [problem.kind for problem in back.problems] == [ProblemKind.DAMAGED]
    assert back.spans.height == trace.spans.height


def test_arms_decoder_reads_it(tmp_path):
    trace = load(PROFILES[0])
    (tmp_path / "run.pipe").write_bytes(written(trace))
    counts = json.loads(subprocess.check_output([peer("arm-decode"), tmp_path / "run.pipe"]))
    assert counts["events"] == 2 * (trace.spans.height + trace.inferences.height)
