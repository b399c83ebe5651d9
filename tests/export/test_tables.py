"""Parquet, CSV and DOT, and the export command."""

import csv
import json
import re
import resource
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from layerscope.analysis.summary import summarise
from layerscope.cli.main import main
from layerscope.reporters.export import export
from layerscope.reporters.export.tables import TABLE_NAMES, public_tables
from layerscope.text import printable
from layerscope.trace.load import load
from tests.support import CAPTURES, EVENT_LOGS, HOSTILE_NAMES, ROOT, chain, layerscope, require

RESNET = CAPTURES / "23.08-resnet.pipe"


@pytest.fixture(scope="module")
def trace():
    logs = EVENT_LOGS / "20.08-resnet-neon.json", EVENT_LOGS / "23.08-resnet.json"
    return load(CAPTURES / "20.08-dropped.pipe", EVENT_LOGS / "made-up-fallback.log", *logs)


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def drawn(path):
    require(shutil.which("dot"), "Graphviz is not installed")
    run = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True)
    assert run.stderr == b""
    groups = ElementTree.fromstring(run.stdout).findall(".//{*}g")
    nodes = [[text.text for text in g.findall(".//{*}text")] for g in groups if g.get("class") == "node"]
    return nodes, sum(group.get("class") == "edge" for group in groups)


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_every_table_is_written_whole(name, trace, tmp_path):
    expected = public_tables(trace)[name]
    export(trace, tmp_path / "out.parquet", table=name)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet").select(expected.columns), expected)
    export(trace, tmp_path / "out.csv", table=name)
    numbers = [column for column, dtype in expected.schema.items() if dtype.is_numeric()]
    assert_frame_equal(
        pl.read_csv(tmp_path / "out.csv", schema_overrides=expected.select(numbers).schema).select(numbers),
        expected.select(numbers),
    )


def test_spans_are_the_default_and_carry_names_and_problems(trace, tmp_path):
    export(trace, tmp_path / "out.parquet")
    names = dict(trace.layers.select("layer", "name").rows())
    spans = pl.read_parquet(tmp_path / "out.parquet")
    assert spans["name"].to_list() == [names.get(layer) for layer in trace.spans["layer"]]
    about = json.loads(pl.read_parquet_metadata(tmp_path / "out.parquet")["layerscope"])
    assert (
        [problem["message"] for problem in about["problems"]]
        == [each.message for each in trace.problems]
        != []
    )


def test_the_reports_table_of_layers_is_an_export(tmp_path):
    assert (
        main(["export", str(RESNET), "--table", "report", "--warmup", "3", "-o", str(tmp_path / "a.parquet")])
        == 0
    )
    summary = summarise(RESNET, warmup=3)
    export(summary, tmp_path / "b.parquet")
    for name in "ab":
        medians = pl.read_parquet(tmp_path / f"{name}.parquet")["median_ns"].to_list()
        assert medians == [layer.stats.median_ns for layer in summary.networks[0].layers]


@pytest.mark.parametrize("name", ["benchmark-model-a.txt", "executorch-a.pte"])
def test_averages_and_a_model_give_their_layers_and_no_timeline(name, tmp_path, capsys):
    path = ROOT / "tests/data/profiles" / name
    for extension in ("csv", "dot", "json"):
        assert main(["export", str(path), "-o", str(tmp_path / f"out.{extension}")]) == 0
    assert "the timeline is empty" in capsys.readouterr().err
    names = load(path).layers["name"].to_list()
    assert [row["name"] for row in csv_rows(tmp_path / "out.csv")] == names != []
    assert len(drawn(tmp_path / "out.dot")[0]) == len(names)
    # Beside the names of tracks, there is only a mark for each problem.
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [event["ph"] for event in events if event["ph"] != "M"] == ["i"] * len(load(path).problems)


def test_shapes_are_json_in_csv(trace, tmp_path):
    export(trace, tmp_path / "out.csv", table="layers")
    shapes = [json.loads(row["input_shapes"] or "null") for row in csv_rows(tmp_path / "out.csv")]
    assert shapes == trace.layers["input_shapes"].to_list()
    assert any(shapes)


def test_hostile_names_stay_text_in_csv(tmp_path):
    export(chain(HOSTILE_NAMES, start_ns=-5), tmp_path / "out.csv")
    rows = csv_rows(tmp_path / "out.csv")
    changed = {
        name: row["name"] for name, row in zip(HOSTILE_NAMES, rows, strict=True) if name != row["name"]
    }
    assert changed == {
        "=1+1": "'=1+1",
        "@SUM(A1)": "'@SUM(A1)",
        "\x1b[2J\x1b]0;title\x07": r"\x1b[2J\x1b]0;title\x07",
    }
    assert rows[0]["start_ns"] == "-5"


def test_hostile_names_stay_text_in_graphviz(tmp_path):
    export(chain(HOSTILE_NAMES), tmp_path / "out.dot")
    nodes, edges = drawn(tmp_path / "out.dot")
    assert [lines[0] for lines in nodes] == list(map(printable, HOSTILE_NAMES))
    assert edges == len(HOSTILE_NAMES) - 1


def test_the_graph_of_a_real_capture_folds_its_constants(tmp_path):
    assert main(["export", str(RESNET), "-o", str(tmp_path / "out.dot")]) == 0
    trace = load(RESNET)
    shown = trace.layers.filter(pl.col("role") != "constant")["layer"].to_list()
    nodes, edges = drawn(tmp_path / "out.dot")
    assert len(nodes) == len(shown) < trace.layers.height
    assert edges == trace.connections.filter(pl.col("producer").is_in(shown)).unique().height


def test_the_command_shows_problems_and_can_write_to_a_pipe():
    run = layerscope("export", CAPTURES / "20.08-dropped.pipe", "--format", "csv", "-o", "-")
    trace = load(CAPTURES / "20.08-dropped.pipe")
    assert len(run.stdout.splitlines()) == trace.spans.height + 1
    assert trace.problems[0].message in run.stderr


@pytest.mark.parametrize("extension", ["pftrace", "parquet"])
def test_a_full_disk_leaves_no_half_file(extension, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    run = layerscope("export", RESNET, "-o", tmp_path / f"out.{extension}", preexec_fn=small_disk)
    assert (run.returncode, run.stderr) == (2, f"layerscope: {tmp_path}/out.{extension}: File too large\n")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "out.txt"], "one of .pftrace"),
        (["-o", "out.csv", "--table", "span"], "no table 'span'"),
        (["-o", "out.dot", "--table", "spans"], "only .parquet and .csv"),
        (["-o", "./run.json"], "is an input"),
    ],
)
def test_a_slip_is_refused_and_writes_nothing(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EVENT_LOGS / "23.08-resnet.json", "run.json")
    assert main(["export", "run.json", *options]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [
        (EVENT_LOGS / "23.08-resnet.json").read_bytes()
    ]


def test_the_manual_describes_every_column(trace):
    sections = (ROOT / "docs/tables.md").read_text().split("\n## ")[1:]
    described = {
        section.split()[0]: re.findall(r"^\| `(\w+)`", section, re.MULTILINE) for section in sections
    }
    assert described == {name: frame.columns for name, frame in public_tables(trace).items()}
