import io

import polars as pl
import pytest

from layerscope import LayerscopeError, export, load
from layerscope.cli.main import main
from layerscope.files import whole_file
from layerscope.reporters.export.tables import EXPORTED_TABLES, write_parquet
from tests.support import CAPTURES, EVENT_LOGS

CAPTURE = str(CAPTURES / "20.05-branch.pipe")


def table_of_a_fleet():
    write_parquet(pl.DataFrame({"path": ["a"]}), file := io.BytesIO(), version=1)
    return file.getvalue()


FOREIGN_FILES = {
    "a log that is cut short": (EVENT_LOGS / "23.08-resnet.json").read_bytes()[:60],
    "a capture": (CAPTURES / "20.02-branch.pipe").read_bytes(),
    "another profiler's trace": b'{"traceEvents":[\n{"ph":"X"}\n],"displayTimeUnit":"ns"}',
    "a model": b"\x1c\0\0\0TFL3" + bytes(40),
    "a page": b"<!doctype html><title>layerscope</title>",
    "a spreadsheet": b"name,duration_ns\nconv,5\n",
    "a graph": b"digraph layers {\n}\n",
    "a table of a fleet": table_of_a_fleet(),
    "one byte": b"P",
}


@pytest.mark.parametrize("command", [["view"], ["export", "--format", "json"]], ids=["view", "export"])
@pytest.mark.parametrize("kind", FOREIGN_FILES)
def test_a_file_that_we_did_not_write_is_replaced_only_on_request(command, kind, tmp_path, capsys):
    path = tmp_path / "out"
    path.write_bytes(FOREIGN_FILES[kind])
    assert main([*command, CAPTURE, "-o", str(path)]) == 2
    assert "--force" in capsys.readouterr().err
    assert path.read_bytes() == FOREIGN_FILES[kind]
    assert main([*command, CAPTURE, "-o", str(path), "--force"]) == 0
    assert path.read_bytes() != FOREIGN_FILES[kind]


def test_the_library_call_keeps_such_a_file_too(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("measured")
    with pytest.raises(LayerscopeError, match="force=True"):
        export(load(CAPTURE), path)
    assert path.read_text() == "measured"


@pytest.mark.parametrize(
    "options",
    [
        ["view"],
        *(["export", "--format", format] for format in ("pftrace", "json", "dot", "parquet")),
        *(["export", "--format", "csv", "--table", table] for table in EXPORTED_TABLES),
    ],
    ids=" ".join,
)
def test_an_empty_file_and_our_own_output_are_replaced(options, tmp_path):
    path = tmp_path / "out"
    path.touch()
    for _ in range(2):
        before = path.stat().st_ino
        assert main([*options, CAPTURE, "-o", str(path)]) == 0
        assert path.stat().st_ino != before


def test_an_input_is_never_replaced(tmp_path, capsys):
    path = tmp_path / "run.json"
    path.write_bytes(FOREIGN_FILES["a capture"])
    assert main(["export", str(path), "-o", str(path), "--force"]) == 2
    assert "is an input" in capsys.readouterr().err


def test_a_failure_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "old")]


def test_a_link_and_a_private_mode_survive(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with whole_file(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_an_error_names_the_path_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as raised, whole_file(tmp_path / "missing/out"):
        pass
    assert raised.value.filename == str(tmp_path / "missing/out")
