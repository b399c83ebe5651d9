"""What a user is told when a model, an option or a runtime is at fault."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from layerscope.run.device.inputs import InputTensor, make_inputs
from layerscope.run.device.task import RunError, Task
from tests.support import CAPTURES, LAYERSCOPE, ROOT, is_running, peer, wait_for

PTE = ROOT / "tests/data/profiles/executorch-a.pte"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a package of the given text in the place of a runtime."""

    def install(name, source):
        (tmp_path / "packages" / name).mkdir(parents=True)
        (tmp_path / "packages" / name / "__init__.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))

    return install


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed (Segmentation fault) while starting"),
        ("import os; os.write(2, b'Fatal: no kernel'); os.abort()", "Its log says: Fatal: no kernel"),
        ("import os; os.write(2, b'WARNING: no NPU error\\nERROR: this'); os.abort()", "says: ERROR: this"),
        ("import os; os.kill(os.getpid(), 9)", "lack of memory"),
        ("import os; os._exit(0)", "ended with status 0"),
        (
            "__version__ = '2.1.5'",
            "LiteRT 2.1.5 is not supported. Install it with pip install 'ai-edge-litert>=2.1.6",
        ),
        ("import a_library", "is installed, but cannot be imported (No module named 'a_library')"),
        ("from . import a_part", "is installed, but cannot be imported (cannot import name 'a_part'"),
        ("__version__ = '2.6.0.dev1'", "LiteRT 2.6.0.dev1 is not supported"),
    ],
)
def test_a_broken_runtime_is_a_clear_error(command, stand_in, source, cause):
    stand_in("ai_edge_litert", source)
    assert cause in command("run", "--example", "-o", "run.pipe", status=2)
    assert not os.path.exists("run.pipe")


def test_a_runtime_that_hangs_is_stopped(command, stand_in, tmp_path, monkeypatch):
    stand_in("ai_edge_litert", "import time; time.sleep(600)")
    started = []
    original = os.killpg
    monkeypatch.setattr(os, "killpg", lambda pid, number: (started.append(pid), original(pid, number)))
    assert "did not respond for 0.3 s" in command("run", "--example", "--timeout", "300ms", status=2)
    assert started
    assert not any(map(is_running, started))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--example"], "pip install 'ai-edge-litert"),
        (["--example", "--runtime", "armnn"], "apt install python3-pyarmnn"),
        ([PTE], "pip install executorch"),
    ],
)
def test_a_missing_runtime_says_what_to_install(command, words, advice):
    venv.create("empty", symlinks=True)
    assert advice in command("run", *words, "--python", "empty/bin/python", status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name a model"),
        (["absent.tflite"], "No such file"),
        ([sys.executable], "is not a .tflite, .onnx or .pte model"),
        ([CAPTURES / "20.08-vww.pipe"], "is a profile, not a model"),
        (["--example", "--runtime", "tvm"], "no runtime named tvm"),
        (["--example", "--runtime", "onnxruntime"], "Use litert or armnn"),
        (["--example", "--runtime", "litert,armnn", "--backend", "CUDA"], "backend named CUDA"),
        (["--example", "--runs", "0"], "from 1 to"),
        (["--example", "--threads", "0"], "from 1 to"),
        (["--example", "--runs", "5", "--duration", "1"], "not both"),
        (["--example", "--python", "/absent/python"], "no Python at"),
        (["--example", "--input", sys.executable], "not a whole .npy"),
        (["--example", "-o", "absent/run.pipe"], "folder is missing"),
        (["--example", "--python", "/absent/python", "--limits", "absent.json"], "absent.json: No such"),
    ],
)
def test_bad_options(command, words, cause):
    assert cause in command("run", *words, status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--shape", "image=1x2"], "no input named image. The inputs are: input"),
        (["--shape", "input=2x16x16x3"], "has the shape 1x16x16x3, and the model does not allow 2x16x16x3"),
        (["--input", "doubles.npy"], "takes float32, but its file holds float64"),
        (["--backend", "gpu"], "Its backends are: xnnpack, builtin, reference"),
    ],
)
def test_inputs_that_do_not_fit(command, small_tflite, words, cause):
    np.save("doubles.npy", np.zeros((1, 16, 16, 3)))
    assert cause in command("run", small_tflite, *words, status=2)


def test_execute_network_cannot_work_in_a_folder_with_a_comma(tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    settings = {"TMPDIR": str(folder), "PATH": f"{peer('ExecuteNetwork').parent}:{os.environ['PATH']}"}
    words = [*LAYERSCOPE, "run", "--example", "--runtime", "armnn"]
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 2
    assert "a path with a comma. Set TMPDIR" in done.stderr


def test_a_model_that_is_cut_short(command, small_tflite):
    Path("cut.tflite").write_bytes(Path(small_tflite).read_bytes()[:5000])
    assert "cut short" in command("run", "cut.tflite", status=2)


def test_no_file_is_replaced_unasked(command, small_tflite):
    Path("run.pipe").write_text("mine")
    assert "--force" in command("run", small_tflite, "-o", "run.pipe", status=2)
    assert "is an input" in command("run", small_tflite, "-o", small_tflite, "--force", status=2)
    np.save("image.npy", np.zeros((1, 16, 16, 3), np.float32))
    words = "--input", "image.npy", "-o", "image.npy", "--force"
    assert "is an input" in command("run", small_tflite, *words, status=2)
    assert Path("run.pipe").read_text() == "mine"
    command("run", small_tflite, "-o", "run.pipe", "--force", "--duration", "1ms")
    assert command("report", "run.pipe", "--json")["networks"][0]["name"] == small_tflite


def test_a_budget_gates_the_run(command, small_tflite):
    assert "is not a budget" in command("run", small_tflite, "--budget", "fast", status=2)
    command("run", small_tflite, "--duration", "1ms", "--budget", "1ns", status=1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_driver_does_not_outlive_the_command(small_tflite, tmp_path, number):
    (folder := tmp_path / "temporary").mkdir()
    words = [*LAYERSCOPE, "run", small_tflite, "--duration", "5min"]
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(folder)}) as process:
        wait_for(lambda: any("done" in path.read_text() for path in folder.glob("*/status")))
        pid = json.loads(next(folder.glob("*/status")).read_text().splitlines()[0])["pid"]
        process.send_signal(number)
    wait_for(lambda: not is_running(pid))
    assert number == signal.SIGKILL or not list(folder.iterdir())


def test_an_npz_file_without_names_goes_in_order_and_an_empty_one_is_refused(command, small_tflite):
    np.savez("doubles.npz", np.zeros((1, 16, 16, 3)))
    assert "input input takes float32" in command("run", small_tflite, "--input", "doubles.npz", status=2)
    np.savez("empty.npz")
    assert "holds no arrays" in command("run", small_tflite, "--input", "empty.npz", status=2)


def test_a_file_in_the_users_folder_does_not_hide_the_standard_library(command):
    venv.create("empty", symlinks=True)
    Path("types.py").write_text("raise SystemExit(7)")
    assert "is not installed" in command("run", "--example", "--python", "empty/bin/python", status=2)


def test_a_wrong_shape_names_the_models_dimensions():
    spec = InputTensor("ids", "int64", [1, 1], {0: "batch", 1: "length"})
    for shapes in ({"lenght": [8]}, {"batch": [2, 8]}):
        with pytest.raises(RunError, match=r"inputs are: ids\. .* one number for each of: batch, length"):
            make_inputs([spec], Task("", shapes=shapes))
