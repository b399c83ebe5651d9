"""`record` keeps the facts of the model that a program names or opens."""

import json
import subprocess

from layerscope.host import link
from layerscope.host.collector import Collector
from layerscope.host.model_search import ModelSearch
from layerscope.host.remote import Remote
from layerscope.trace.load import load
from tests.host.helpers import dense_model, pyarmnn
from tests.support import peer

OPENS_BY_ITSELF = """
import numpy as np, pyarmnn as ann
parser = ann.ITfLiteParser()
network = parser.CreateNetworkFromBinaryFile("weights" + ".bin")
runtime = ann.IRuntime(ann.CreationOptions())
backends = [ann.BackendId("CpuRef")]
optimised, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), ann.OptimizerOptions())
runtime.LoadNetwork(optimised)
"""


def macs(capture):
    return load(capture).layers["macs"].sum()


def test_a_named_model_gives_sizes_now_and_after_it_is_gone(network):
    model = dense_model(network.folder / "model.tflite")
    result = network.record("--json", "--", peer("armnn-23.08"), "--off", model.name, report=True)
    assert 32 in [layer["macs"] for layer in json.loads(result.stdout)["networks"][0]["layers"]]
    model.unlink()
    assert macs(network.folder / "run.pipe") == 32
    (network.folder / "run.pipe").unlink()
    network.record("--", peer("armnn-23.08"), "--off", dense_model(model, outputs=2))
    assert macs(network.folder / "run.pipe") == 16


def test_a_model_that_only_the_parser_is_told_of_is_found(network):
    dense_model(network.folder / "weights.bin")
    result = network.record("--", pyarmnn()[0], "-c", OPENS_BY_ITSELF)
    assert "kept the facts of weights.bin" in result.stderr
    assert macs(network.folder / "run.pipe") == 32


def test_of_two_models_that_fit_none_is_kept(network):
    models = [dense_model(network.folder / f"{outputs}.tflite", outputs) for outputs in (2, 4)]
    result = network.record("--", peer("armnn-23.08"), "--off", *models)
    assert "2.tflite and 4.tflite each fit run.pipe" in result.stderr
    assert not macs(network.folder / "run.pipe")


def test_models_are_found_in_options_and_among_open_files(tmp_path):
    for name in ("a.tflite", "b.onnx", "open.pte", "notes.txt"):
        (tmp_path / name).write_text("x")
    command = [
        "sh",
        "-c",
        "exec 3<open.pte; echo; read x",
        "--models=a.tflite,b.onnx",
        "notes.txt",
        "no.onnx",
    ]
    search = ModelSearch()
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        search.look_at(process.pid)
    assert list(search.paths) == [str(tmp_path / name) for name in ("a.tflite", "b.onnx", "open.pte")]


def test_a_model_that_a_board_names_but_never_sends_is_not_read_from_this_machine(tmp_path):
    path = str(tmp_path / "model.tflite")
    messages = link.encode(link.Kind.READY) + link.encode(link.Kind.MODEL, 0, json.dumps(path).encode())
    (tmp_path / "messages").write_bytes(link.GREETING + messages)
    ssh = ["sh", "-c", f"cat {tmp_path / 'messages'}"]
    with Collector(None, remote=Remote("board", ssh)) as collector:
        assert collector.wait().models == [(path, b"")]
