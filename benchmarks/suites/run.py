"""`layerscope run`: its latency beside a plain loop on the same runtime, and how long the command takes."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import LAYERSCOPE, ROOT, Cost, Result, command, in_turn
from tools import make_models

KWS = ROOT.parent / "shared/models/kws_ref_model.tflite"
SYSTEM_PYTHON = "/usr/bin/python3"
SECONDS_FOR_A_RUN, SECONDS_TO_CALIBRATE = 3, 10

# Each defines `infer`, through the runtime's usual Python interface, on one thread.
SET_UP = {
    "litert": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(model, num_threads=1)
interpreter.allocate_tensors()
for each in interpreter.get_input_details():
    interpreter.set_tensor(each["index"], np.random.random(each["shape"]).astype(each["dtype"]))
infer = interpreter.invoke
""",
    "onnxruntime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options)
feed = {each.name: np.random.random(each.shape).astype("float32") for each in session.get_inputs()}
infer = lambda: session.run(None, feed)
""",
    "armnn": """
import pyarmnn as armnn
parser, runtime = armnn.ITfLiteParser(), armnn.IRuntime(armnn.CreationOptions())
network = parser.CreateNetworkFromBinaryFile(model)
backends = [armnn.BackendId("CpuRef")]
optimised, _ = armnn.Optimize(network, backends, runtime.GetDeviceSpec(), armnn.OptimizerOptions())
number, _ = runtime.LoadNetwork(optimised)
binding = parser.GetNetworkInputBindingInfo(0, "input")
values = np.random.random(binding[1].GetNumElements()).astype("float32")
inputs = armnn.make_input_tensors([binding], [values])
outputs = armnn.make_output_tensors([parser.GetNetworkOutputBindingInfo(0, "probabilities")])
infer = lambda: runtime.EnqueueWorkload(number, inputs, outputs)
""",
    "executorch": """
import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
portable_lib._unsafe_reset_threadpool(1)
method = Runtime.get().load_program(model).load_method("forward")
inputs = [torch.rand(method.metadata.input_tensor_meta(0).sizes())]
infer = lambda: method.execute(inputs)
""",
}
PLAIN_LOOP = """
import statistics, sys, time
import numpy as np
model = sys.argv[1]
{set_up}
times, end = [], time.perf_counter() + 0.7
while time.perf_counter() < end:
    start = time.perf_counter()
    infer()
    times.append(time.perf_counter() - start)
print(statistics.median(times[1:]))
"""
EXPORT = """
import sys, torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
layers = [torch.nn.Conv2d(32, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)]
program = torch.export.export(torch.nn.Sequential(*layers).eval(), (torch.rand(1, 32, 128, 128),))
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().save(sys.argv[1])
"""


def _ours(runtime: str, model: Path) -> Cost:
    words = [LAYERSCOPE, "run", model, "--runtime", runtime, "--threads", "1", "--runs", "2", "--json"]
    return Cost(json.loads(subprocess.check_output(words))["networks"][0]["latency_ns"] / 1e9, 0)


def _plain_loop(runtime: str, model: Path) -> Cost:
    python = SYSTEM_PYTHON if runtime == "armnn" else sys.executable
    words = [python, "-c", PLAIN_LOOP.format(set_up=SET_UP[runtime]), model]
    return Cost(float(subprocess.check_output(words, stderr=subprocess.DEVNULL).split()[-1]), 0)


def _models(scratch: Path, quick: bool) -> dict[str, Path]:
    """Each takes over 1 ms."""
    contents = {
        "litert": ("large.tflite", make_models.classifier(size=512)),
        "armnn": ("small.tflite", make_models.classifier(size=32)),
        "onnxruntime": ("dense.onnx", make_models.dense_onnx(np.float32)),
    }
    for name, content in contents.values():
        (scratch / name).write_bytes(content)
    models = {runtime: scratch / name for runtime, (name, _) in contents.items()}
    if not quick and find_spec("executorch"):
        models["executorch"] = scratch / "convolutions.pte"
        if not models["executorch"].exists():
            subprocess.run(
                [sys.executable, "-c", EXPORT, models["executorch"]], check=True, capture_output=True
            )
    return models


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    for runtime, model in _models(scratch, quick).items():
        jobs = partial(_ours, runtime, model), partial(_plain_loop, runtime, model)
        ours, plain = (cost.seconds * 1000 for cost in in_turn(*jobs, repeats=3))
        yield Result(
            f"latency on {runtime}, beside a plain loop", ours, plain, "ms", at_most=1.05, at_least=0.95
        )

    model = KWS if KWS.exists() else make_models.DATA / "example.tflite"
    # The user's own stored limits must stay as they are.
    calibrate = command("env", f"XDG_DATA_HOME={os.path.abspath(scratch)}", LAYERSCOPE, "calibrate")
    whole_run, calibration = in_turn(command(LAYERSCOPE, "run", model), calibrate, repeats=3)
    yield Result(f"run {model.name}, beside its time limit", whole_run.seconds, SECONDS_FOR_A_RUN, at_most=1)
    yield Result("calibrate, beside its time limit", calibration.seconds, SECONDS_TO_CALIBRATE, at_most=1)
