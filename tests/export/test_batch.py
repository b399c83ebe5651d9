import os
import re
import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest

from layerscope.analysis.fleet import compare_groups
from layerscope.cli.main import main
from layerscope.errors import LayerscopeError
from layerscope.fleet import update
from layerscope.fleet.dataset import SCHEMAS, DataSet
from layerscope.fleet.journal import open_journal
from layerscope.fleet.overview import overview
from layerscope.fleet.sources import path_tags
from layerscope.fleet.update import batch
from layerscope.fleet.workers import run_locally
from layerscope.sql import query
from tests.export.support import assert_same_data_set, make_farm
from tests.support import CAPTURES, EVENT_LOGS, EXPECTED, ROOT, layerscope

PROFILES = ROOT / "tests/data/profiles"
VERSION_1 = ROOT / "tests/data/batch-v1"


@pytest.fixture
def in_this_process(monkeypatch):
    """Starting workers is most of the time that a small batch takes."""
    monkeypatch.setattr(update, "run_locally", lambda job, items, _: ((item, job(item)) for item in items))


def put(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)
    return path


def counts(result):
    return result.read, result.unchanged, result.removed


def test_the_command_compares_groups_and_lists_a_bad_file(tmp_path):
    put(tmp_path / "farm/device=a/build=old/run.pipe", CAPTURES / "20.08-kws-counters.pipe")
    put(tmp_path / "farm/device=a/build=[red]\x1b/run.pipe", CAPTURES / "23.08-kws-counters.pipe")
    put(tmp_path / "farm/device=a/build=old/lossy.pipe", CAPTURES / "23.08-no-timeline.pipe")
    (tmp_path / "farm/notes.txt").write_text("not a capture")
    run = layerscope("batch", "farm", "-o", "out [1]", cwd=tmp_path, env=os.environ | {"COLUMNS": "150"})
    assert (run.returncode, run.stderr) == (0, "")
    for text in (
        "4 read now",
        "1 file could not be read\n  farm/notes.txt",
        "no whole inference",
        "Conv2D:0:",
    ):
        assert text in run.stdout
    assert "[red]\\x1b / old" in run.stdout
    assert "\x1b" not in run.stdout

    sql = "SELECT build FROM networks WHERE device = 'a' ORDER BY median_ns DESC LIMIT 1"
    run = layerscope("query", "out [1]", sql, "--csv", cwd=tmp_path)
    assert run.stdout == "build\nold\n"
    assert "1 file could not be read" in run.stderr


def test_the_numbers_are_those_of_the_independent_decoder(in_this_process, tmp_path):
    data_set = batch([CAPTURES / name for name in EXPECTED], tmp_path, warmup=0).data_set
    for name, expected in EXPECTED.items():
        ours = pl.col("path") == str(CAPTURES / name)
        latencies = [pl.Series(network["whole_inference_ns"]) for network in expected["networks"]]
        rows = data_set["networks"].filter(ours).select("inferences", "min_ns", "max_ns", "median_ns").rows()
        assert rows == [
            (len(each), each.min(), each.max(), pytest.approx(each.median(), abs=1)) for each in latencies
        ]
        totals = [layer["total_ns"] for network in expected["networks"] for layer in network["layers"]]
        assert sorted(data_set["layers"].filter(ours)["total_ns"]) == sorted(totals)


def test_a_rerun_reads_only_what_changed(in_this_process, tmp_path):
    farm, out = tmp_path / "farm", tmp_path / "farm/summary"
    files = make_farm(farm, 5)
    (farm / "bad.pipe").write_bytes(b"rubbish")
    assert counts(batch([farm], out)) == (6, 0, 0)
    assert counts(batch([farm, files[0]], out)) == (0, 6, 0)

    files[0].unlink()
    files[1].unlink()
    put(files[1], CAPTURES / "20.05-branch.pipe")
    put(farm / "site=lab/new.json", EVENT_LOGS / "23.08-resnet.json")
    assert counts(batch([farm], out, keep_missing=True)) == (2, 4, 0)
    assert counts(batch([farm], out)) == (0, 6, 1)
    assert_same_data_set(DataSet(out), batch([farm], tmp_path / "fresh").data_set)
    assert counts(batch([farm], out, warmup=2)) == (6, 0, 0)


def test_other_folders_stay_and_a_moved_one_is_not_counted_twice(in_this_process, tmp_path):
    for day in ("monday", "tuesday"):
        put(tmp_path / day / f"{day}.pipe", CAPTURES / "20.05-branch.pipe")
        batch([tmp_path / day], tmp_path / "out")
    shutil.rmtree(tmp_path / "monday")
    (tmp_path / "tuesday").rename(tmp_path / "archive")
    paths = batch([tmp_path / "archive"], tmp_path / "out").data_set["networks"]["path"]
    assert paths.to_list() == [f"{tmp_path}/archive/tuesday.pipe", f"{tmp_path}/monday/monday.pipe"]


@pytest.mark.parametrize("differs_in", ["time", "content"])
def test_a_new_file_of_the_same_name_and_size_is_not_a_moved_one(differs_in, in_this_process, tmp_path):
    for day in (1, 2):
        path = put(tmp_path / f"day{day}/run.json", EVENT_LOGS / "23.08-resnet.json")
        if differs_in == "content":
            path.write_text(re.sub(r'("raw": \[\s*)\d', rf"\g<1>{day}", path.read_text()))
        os.utime(path, (0, day if differs_in == "time" else 0))
        result = batch([path.parent], tmp_path / "out", warmup=0)
        shutil.rmtree(path.parent)
    assert result.data_set["files"]["size_bytes"].n_unique() == 1
    assert (result.removed, result.data_set["networks"].height) == (0, 2)


def test_deleted_files_that_were_not_searched_for_stay(in_this_process, tmp_path):
    put(tmp_path / "farm/a.pipe", CAPTURES / "20.05-branch.pipe")
    log = put(tmp_path / "farm/b.json", EVENT_LOGS / "23.08-resnet.json")
    batch(tmp_path / "farm", tmp_path / "out")
    log.unlink()
    assert batch(tmp_path / "farm", tmp_path / "out", include="*.pipe").removed == 0
    assert batch(tmp_path / "farm", tmp_path / "out").removed == 1


def test_a_file_that_is_out_of_reach_keeps_its_rows(in_this_process, tmp_path):
    capture = put(tmp_path / "disk/run.pipe", CAPTURES / "20.05-branch.pipe")
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/run.pipe").symlink_to(capture)
    layers = batch(tmp_path / "farm", tmp_path / "out").data_set["layers"]
    capture.unlink()
    messages = []
    assert batch(tmp_path / "farm", tmp_path / "out", say=messages.append).data_set["layers"].equals(layers)
    assert "keeps its earlier rows" in messages[0]


def test_a_damaged_table_is_made_again_only_if_no_row_is_lost(in_this_process, tmp_path):
    days = [put(tmp_path / f"day{day}/run.pipe", CAPTURES / "20.05-branch.pipe") for day in (1, 2)]
    data_set = batch(days, tmp_path / "out").data_set
    data_set.path_of("findings").write_text("damaged")
    with pytest.raises(LayerscopeError, match="would lose the rows of 1 file"):
        batch(days[1], tmp_path / "out")
    assert data_set["networks"].height == 2
    assert batch(days, tmp_path / "out").data_set["networks"].height == 2
    assert not data_set.unfinished


def test_a_capture_and_its_log_are_one_run_in_whichever_order_they_come(in_this_process, tmp_path):
    farm, out = tmp_path / "farm", tmp_path / "out"
    capture = put(farm / "run.pipe", CAPTURES / "23.08-resnet.pipe")
    assert batch(farm, out).data_set["layers"]["macs"].sum() == 0
    log = put(farm / "run.json", EVENT_LOGS / "23.08-resnet.json")
    result = batch(farm, out)
    assert result.data_set["files"]["used_as"].to_list() == ["joined", "run"]
    assert result.data_set["networks"]["path"].to_list() == [str(capture)]
    assert result.data_set["layers"]["macs"].sum() > 12_000_000
    assert overview(result).untimed == []
    assert counts(batch(farm, out)) == (0, 2, 0)
    capture.unlink()
    assert batch(farm, out).data_set["networks"]["path"].to_list() == [str(log)]


def test_a_rerun_goes_on_after_a_kill(in_this_process, tmp_path):
    make_farm(tmp_path / "farm", 8)
    script = """
import os, signal
from layerscope.fleet.update import batch
batch(["farm"], "out", jobs=1, progress=lambda done, _: done == 3 and os.kill(os.getpid(), signal.SIGKILL))
"""
    # A worker that outlived its parent would hold the pipes open, and this would time out.
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=60)
    assert run.returncode == -signal.SIGKILL
    assert DataSet(tmp_path / "out").unfinished
    result = batch([tmp_path / "farm"], tmp_path / "out")
    assert counts(result) == (5, 3, 0)
    assert_same_data_set(result.data_set, batch([tmp_path / "farm"], tmp_path / "fresh").data_set)


@pytest.mark.parametrize("table", ["files", "layers"])
def test_a_rerun_mends_a_crash_between_two_tables(table, in_this_process, tmp_path, monkeypatch):
    farm, write = tmp_path / "farm", DataSet.write
    files = make_farm(farm, 3)
    batch([farm], tmp_path / "out")
    files[0].unlink()
    put(files[0], CAPTURES / "20.05-branch.pipe")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            DataSet, "write", lambda self, name, *rest: 1 / 0 if name == table else write(self, name, *rest)
        )
        batch([farm], tmp_path / "out")
    result = batch([farm], tmp_path / "out")
    assert counts(result) == (0, 3, 0)
    assert_same_data_set(result.data_set, batch([farm], tmp_path / "fresh").data_set)


def test_a_file_that_kills_its_worker_takes_no_other_with_it():
    # The first signal does nothing.
    signals = [signal.SIGWINCH, signal.SIGKILL, signal.SIGWINCH]
    jobs = [
        f"__import__('os').kill(__import__('os').getpid(), {each:d}) or {at}"
        for at, each in enumerate(signals)
    ]
    assert dict(run_locally(eval, jobs, 2)) == dict(zip(jobs, [0, None, 2], strict=True))


def test_odd_files_are_listed_and_those_not_at_fault_are_tried_again(in_this_process, tmp_path):
    farm = tmp_path / "farm"
    put(farm / os.fsdecode(b"caf\xe9.pipe"), CAPTURES / "20.05-branch.pipe")
    (farm / "empty.pipe").touch()
    (farm / "link.pipe").symlink_to("nowhere")
    os.mkfifo(farm / "queue.pipe")
    files = batch([farm], tmp_path / "out").data_set["files"]
    assert files["status"].to_list() == ["ok", "unreadable", "failed", "failed"]
    assert files["error"].null_count() == 1
    assert counts(batch([farm], tmp_path / "out")) == (2, 2, 0)


def test_one_path_and_one_pattern_need_no_list(in_this_process, tmp_path):
    put(tmp_path / "farm/run.pipe", CAPTURES / "20.05-branch.pipe")
    (tmp_path / "farm/notes.txt").write_text("not a capture")
    assert counts(batch(str(tmp_path / "farm"), tmp_path / "out", include="*.pipe")) == (1, 0, 0)


def test_slips_are_refused(in_this_process, tmp_path, capsys):
    capture = str(CAPTURES / "20.05-branch.pipe")

    def error(*args):
        assert main(["batch", *map(str, args)]) == 2
        return capsys.readouterr().err

    assert "found no files" in error(tmp_path, "-o", tmp_path / "out")
    assert "No such file" in error(tmp_path / "typo", "-o", tmp_path / "out")
    assert "no tag 'device'" in error(capture, "-o", tmp_path / "out", "--by", "device")
    with open_journal(tmp_path / "out" / DataSet.JOURNAL):
        assert "another batch" in error(capture, "-o", tmp_path / "out")
    (tmp_path / "layers.parquet").write_text("the user's own")
    assert "would be overwritten" in error(capture, "-o", tmp_path)
    assert "none of the files" in error(tmp_path / "layers.parquet", "-o", tmp_path / "other")


def test_tags_come_from_folders_and_from_the_name():
    assert path_tags("/x/Device=a/device=pi 4/os-version=6.1/name=a=b/run=1.5.pipe") == {
        "device": "pi 4",
        "os_version": "6.1",
        "tag_name": "a=b",
        "run": "1.5",
    }


def test_models_are_never_mixed_but_releases_of_one_are_compared(in_this_process, tmp_path):
    for release in ("20.08", "23.08"):
        for model in ("kws-counters", "vww", "resnet"):
            put(tmp_path / f"farm/release={release}/{model}.pipe", CAPTURES / f"{release}-{model}.pipe")
    data_set = batch([tmp_path / "farm"], tmp_path / "out").data_set
    networks, layers = data_set["networks"], data_set["layers"]
    models = compare_groups(networks, layers, ["release"])
    assert len(models) == 3
    for model in models:
        same_model = pl.col("path").str.ends_with(os.path.basename(model.example))
        medians = networks.filter(same_model).sort("median_ns").select("release", "median_ns").rows()
        assert [(group.tags["release"], group.median_ns) for group in model.groups] == medians
        spreads = layers.filter(same_model).group_by("name").agg(by=pl.max("median_ns") - pl.min("median_ns"))
        widest = model.layers[0]
        assert (widest.name, widest.slowest_ns - widest.fastest_ns) == spreads.sort("by").row(-1)


def test_the_data_set_has_only_types_that_spark_has():
    assert {dtype for schema in SCHEMAS.values() for dtype in schema.values()} <= {
        pl.String,
        pl.Int64,
        pl.Float64,
    }


def test_a_data_set_that_release_0_1_wrote_can_be_queried_and_extended(in_this_process, tmp_path):
    sql = "SELECT release, inferences, max_ns FROM networks WHERE format = 'pipe' ORDER BY release"
    assert query(DataSet(VERSION_1), sql).rows() == [
        (release, len(times), max(times))
        for release in ("20.02", "20.05")
        for times in [EXPECTED[f"{release}-branch.pipe"]["networks"][0]["whole_inference_ns"]]
    ]
    shutil.copytree(VERSION_1, tmp_path / "out")
    result = batch([CAPTURES / "20.08-vww.pipe"], tmp_path / "out")
    for name in DataSet.TABLES:
        old = pl.read_parquet(VERSION_1 / f"{name}.parquet")
        assert old.height
        assert result.data_set[name].join(old, on="path", how="semi").select(old.columns).equals(old)
    assert sum(group.files for model in overview(result).models for group in model.groups) == 4
    assert query([result.data_set, DataSet(VERSION_1)], "SELECT count(*) FROM networks").item() == 7


def test_float_and_int8_are_different_models_and_a_model_file_is_no_run(in_this_process, tmp_path):
    log = (EVENT_LOGS / "23.08-resnet.json").read_text()
    for folder, text in (("float", log), ("int8", log.replace("Float32", "QAsymmS8"))):
        (tmp_path / f"farm/build={folder}").mkdir(parents=True)
        (tmp_path / f"farm/build={folder}/run.json").write_text(text)
    for name in ("executorch-a.etdp", "executorch-a.pte"):
        put(tmp_path / "farm/build=pte" / name, PROFILES / name)
    fleet = overview(batch(tmp_path / "farm", tmp_path / "out"))
    assert sorted(model.data_types for model in fleet.models) == ["float32", "float32", "int8"]
    assert fleet.update.data_set["networks"]["structure"].n_unique() == 3
    assert (fleet.untimed, fleet.problems) == ([], [])


def test_a_damaged_model_does_not_take_the_runs_beside_it(in_this_process, tmp_path):
    put(tmp_path / "farm/run.etdp", PROFILES / "executorch-a.etdp")
    (tmp_path / "farm/model.pte").write_bytes((PROFILES / "executorch-a.pte").read_bytes()[:200])
    assert batch(tmp_path / "farm", tmp_path / "out").data_set["files"]["status"].to_list() == [
        "unreadable",
        "ok",
    ]


def test_an_input_with_only_averages_counts_by_its_mean(in_this_process, tmp_path):
    result = batch(PROFILES / "benchmark-model-a.txt", tmp_path)
    ((median_ns, mean_ns, inferences),) = (
        result.data_set["networks"].select("median_ns", "mean_ns", "inferences").rows()
    )
    (group,) = overview(result).models[0].groups
    assert (median_ns, inferences, group.median_ns, group.has_means) == (None, 50, mean_ns, True)


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / DataSet.MARKER).write_text('{"version": 2}')
    with pytest.raises(LayerscopeError, match="version 2"):
        DataSet.create(tmp_path)


def test_the_manual_describes_every_column():
    manual = (ROOT / "docs/fleets.md").read_text()
    assert [column for schema in SCHEMAS.values() for column in schema if f"`{column}`" not in manual] == []
