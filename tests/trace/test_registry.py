import gzip
import json
import shutil

import pytest

from layerscope.cli.main import main
from layerscope.trace import load as registry
from layerscope.trace.folders import group_files, load_runs
from layerscope.trace.load import load
from layerscope.trace.model import ProblemKind, Process, Trace, table
from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime, Topic
from tests.support import CAPTURES, EVENT_LOGS, ROOT


def read_toy(file):
    """After a first line, each line is one inference: the nanoseconds of `front`, `odd` and `back`."""
    rows = [list(map(int, line.split())) for line in file.data[:].splitlines()[1:]]
    costs = [cost for row in rows for cost in row]
    starts = [sum(costs[:index]) for index in range(len(costs))]
    layers = {"name": ["front", "odd", "back"], "backend": ["ToyNpu", "ToyCpu", "ToyNpu"], "network": [0] * 3}
    inferences = {"network": [0] * len(rows), "start_ns": starts[::3], "duration_ns": map(sum, rows)}
    spans = {"inference": [index // 3 for index in range(len(costs))], "layer": [0, 1, 2] * len(rows)}
    return Trace(
        (Process(file.name, "toy", runtime="toy"),),
        networks=table("networks", {"process": [0]}),
        layers=table("layers", layers | {"role": ["compute"] * 3, "timing": ["wall"] * 3}),
        inferences=table("inferences", inferences | {"whole": [True] * len(rows)}),
        spans=table("spans", spans | {"start_ns": starts, "duration_ns": costs, "cost_ns": costs}),
    )


TOY = Runtime(
    "toy",
    readers=[Reader("toy", "a toy profile", lambda data: data[:4] == b"TOY\n", read_toy)],
    backends={
        "ToyNpu": Backend(BackendKind.ACCELERATOR),
        "ToyCpu": Backend(BackendKind.CPU, is_last_resort=True),
    },
    advice={Topic.FALLBACK_WITHOUT_REASON: "Wind the toy up."},
)


@pytest.fixture
def toys(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "RUNTIMES", [*registry.RUNTIMES, TOY])
    monkeypatch.chdir(tmp_path)
    for name, odd_ms in (("before", 8), ("after", 16)):
        lines = (f"1000000 {odd_ms * 1_000_000 + run} 1000000\n" for run in range(40))
        (tmp_path / name).write_text("TOY\n" + "".join(lines))
    return tmp_path


def test_a_reader_in_one_file_works_in_every_command(toys, capsys):
    assert main(["report", "before", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["networks"][0]["inferences"]["median_ns"] == 10_000_020
    assert "Wind the toy up." in report["findings"][0]["message"]
    assert main(["report", "before", "--all"]) == 0
    assert main(["diff", "before", "after", "--fail-above", "5%"]) == 1
    printed = capsys.readouterr().out
    assert "odd" in printed
    assert not [word for word in ("Arm NN", "CpuAcc", "ExecuteNetwork", "delegate") if word in printed]
    assert main(["export", "before", "-o", "toy.json"]) == 0
    events = json.loads((toys / "toy.json").read_text())["traceEvents"]
    assert sum(event["name"] == "odd" for event in events) == 40
    assert main(["view", "before", "-o", "toy.html"]) == 0
    assert (toys / "toy.html").stat().st_size > 10_000


@pytest.mark.parametrize("path", [CAPTURES / "23.08-resnet.pipe", EVENT_LOGS / "23.08-resnet.json"])
def test_gzip_gives_the_same_tables(path, tmp_path):
    packed = gzip.compress(path.read_bytes())
    (tmp_path / "whole").write_bytes(packed)
    (tmp_path / "cut").write_bytes(packed[: len(packed) * 9 // 10])
    whole, cut = load(tmp_path / "whole"), load(tmp_path / "cut")
    assert whole.spans.equals(load(path).spans) and not whole.problems
    assert 0 < cut.spans.height < whole.spans.height
    assert "gzip file is cut short" in cut.problems[0].message


@pytest.mark.parametrize("log_name", ["run.json", "console.log"])
def test_a_capture_and_its_log_in_a_folder_are_one_run(tmp_path, log_name):
    shutil.copy(CAPTURES / "23.08-resnet.pipe", tmp_path / "run.pipe")
    shutil.copy(EVENT_LOGS / "23.08-resnet.json", tmp_path / log_name)
    (trace,) = load_runs([tmp_path])
    assert len(trace.processes) == 1 and trace.layers["macs"].count() == 9


def test_files_that_cannot_be_joined_stay_apart(tmp_path):
    paths = [str(CAPTURES / "23.08-resnet.pipe"), str(CAPTURES / "23.08-vww.pipe"), str(tmp_path / "missing")]
    assert group_files(paths) == [(path,) for path in paths]


def test_a_problem_keeps_its_network_beside_other_files():
    trace = load(CAPTURES / "23.08-threads.pipe", CAPTURES / "unusual/23.08-async.pipe")
    assert [(problem.process, problem.network) for problem in trace.problems] == [(1, 3)]


def test_the_manual_lists_every_kind_of_problem():
    page = (ROOT / "docs/tables.md").read_text()
    assert [kind for kind in ProblemKind if f"- `{kind}`:" not in page] == []
