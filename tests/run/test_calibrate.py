"""`layerscope calibrate`, and the stored limits."""

import gzip
import json
import os
import subprocess
import sys
import venv

import numpy as np
import pytest

from layerscope import InputError
from layerscope.analysis.limits import (
    BUSY,
    DeviceLimits,
    Rate,
    limits_path,
    read_limits,
    store_limits,
    stored_limits,
)
from layerscope.cli.main import main
from layerscope.machine import this_machine
from layerscope.run import calibration
from tests.run.conftest import needs


def test_the_limits_are_stored_and_rate_a_later_run_of_this_machine(command, small_tflite):
    needs("onnxruntime")
    printed = command("calibrate", "--json")
    limits = stored_limits(this_machine())
    assert limits.to_json() == printed
    assert {rate.kind for rate in limits.rates if rate.threads == 1} == {"float32", "int8", "memory"}
    assert all("best of" in rate.method for rate in limits.rates)
    report = command("run", small_tflite, "--duration", "1ms", "--json")
    assert limits.rate("float32", 1)._asdict() in report["processes"][0]["limits"]


def test_a_python_with_no_library_measures_the_memory_and_says_what_to_install(capsys):
    venv.create("empty", symlinks=True)
    assert main(["calibrate", "--python", "empty/bin/python", "-o", "limits.json"]) == 0
    assert "no kernel for float32 or int8" in capsys.readouterr().err
    assert {rate.kind for rate in read_limits("limits.json").rates} == {"memory"}


def test_limits_serve_only_their_own_machine():
    store_limits(DeviceLimits("a board, id 1", (Rate("memory", 1, 1e9, "stated"),)))
    assert stored_limits("a board, id 1")
    assert stored_limits("a board, id 2") is stored_limits("a/board/id/1") is stored_limits("") is None
    assert limits_path("../../elsewhere").parent == limits_path("a board").parent


def test_a_run_is_held_to_what_its_own_threads_can_reach():
    limits = DeviceLimits(
        "m",
        (
            Rate("int8", 1, 10, ""),
            Rate("int8", 4, 35, ""),
            Rate("memory", 1, 9, ""),
            Rate("memory", 4, 8, ""),
        ),
    )
    assert [limits.rate("int8", threads).per_second for threads in (1, 2, 4, 8, None)] == [10, 20, 35, 35, 35]
    assert limits.rate("memory", 4).per_second == 9
    assert limits.rate("float32") is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not a valid file of limits"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "machine": "m"}', "'rates' is missing"),
        (json.dumps(DeviceLimits("m", (Rate("memory", 1, 0, ""),)).to_json()), "less than 1"),
    ],
)
def test_a_damaged_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "limits.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_limits(tmp_path / "limits.json")


def test_the_shipped_models_are_what_the_tool_builds(models):
    needs("onnx")
    assert (models.DATA / "example.tflite").read_bytes() == models.classifier()
    for data_type in (np.float32, np.int8):
        for ending, build in (("tflite", models.dense_tflite), ("onnx", models.dense_onnx)):
            packed = (models.DATA / f"dense-{np.dtype(data_type).name}.{ending}.gz").read_bytes()
            assert gzip.decompress(packed) == build(data_type)


def test_a_busy_machine_is_named_in_the_limits(monkeypatch):
    monkeypatch.setattr(calibration, "KERNELS", calibration.KERNELS[:1])
    messages, cpus = [], os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                limits = calibration.calibrate(notify=messages.append)
            finally:
                busy.kill()
    finally:
        os.sched_setaffinity(0, cpus)
    assert "may be too low" in messages[0]
    assert limits.rates[0].method.endswith("on a busy machine")


def test_a_busy_or_partial_calibration_does_not_spoil_the_stored_limits(capsys, monkeypatch):
    def stored_after(*rates):
        monkeypatch.setattr(calibration, "calibrate", lambda **options: DeviceLimits("m", rates))
        assert main(["calibrate"]) == 0
        return {rate.kind: rate.per_second for rate in stored_limits("m").rates}

    limits_path("m").parent.mkdir(parents=True)
    limits_path("m").write_text("damaged")
    stored_after(Rate("float32", 1, 50, ""), Rate("int8", 1, 90, ""), Rate("memory", 1, 20, ""))
    busy = Rate("int8", 1, 95, BUSY), Rate("memory", 1, 3, BUSY)
    assert stored_after(*busy) == {"float32": 50, "int8": 95, "memory": 20}
    assert "too low: float32 on 1 thread, memory on 1 thread." in capsys.readouterr().err
    assert stored_after(Rate("memory", 1, 15, ""))["memory"] == 15


def test_a_bad_output_is_refused_before_measuring(command, monkeypatch, tmp_path):
    monkeypatch.setattr(calibration, "calibrate", None)
    (tmp_path / "limits.json").write_text("{}")
    assert "already exists. Choose" in command("calibrate", "-o", "limits.json", status=2)
    assert "folder is missing" in command("calibrate", "-o", "absent/limits.json", status=2)
