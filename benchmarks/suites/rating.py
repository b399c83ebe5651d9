"""Whether layers of known kinds get the right rating against this machine's measured limits.

Each result is a layer's rate beside the limit that `layerscope calibrate` has just measured.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness import LAYERSCOPE, Result

NEAR, FAR = 0.7, 0.1


def _model(path: Path, operator: str, shape: list[int], weights: list[int] | None) -> Path:
    def tensor(name: str, dimensions: list[int]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dimensions)

    inputs, constants, output = [tensor("x", shape)], [], shape
    if weights:
        values = np.random.default_rng(0).standard_normal(weights, np.float32)
        constants, output = [numpy_helper.from_array(values, "w")], [shape[0], weights[1]]
    else:
        inputs.append(tensor("w", shape))
    node = helper.make_node(operator, ["x", "w"], ["y"], name="layer")
    graph = helper.make_graph([node], path.stem, inputs, [tensor("y", output)], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def _layerscope(scratch: Path, *words: str | Path) -> Any:
    environment = os.environ | {"XDG_DATA_HOME": str(scratch / "limits")}
    done = subprocess.run([LAYERSCOPE, *words, "--json"], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def _rated_layers(scratch: Path, *words: str | Path) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """Returns the run's rated layers, the costliest first, and its limits."""
    report = _layerscope(scratch, "run", *words)
    if any(finding["kind"] == "disturbed" for finding in report["findings"]):
        print("Other programs took the CPU during the next measurement.")
    layers = [layer for layer in report["networks"][0]["layers"] if layer["rating"]]
    for layer in layers:
        if layer["rating"]["share_of_bound"] > 1 and not layer["rating"]["reason"]:
            raise RuntimeError(f"{layer['name']} is over its limit, and the report gives no reason")
    limits = {rate["kind"]: rate["per_second"] for rate in report["processes"][0]["limits"]}
    return sorted(layers, key=lambda layer: -layer["self_ns"]), limits


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    _layerscope(scratch, "calibrate")
    cases = {
        "dense 384x1536x1536": ("compute", "MatMul", [384, 1536], [1536, 1536]),
        "dense of one row, 150 MB": ("memory", "MatMul", [1, 4096], [4096, 9216]),
        "addition, 290 MB": ("memory", "Add", [24_000, 1000], None),
    }
    for title, (bound, *layer_of) in cases.items():
        model = _model(scratch / "one-layer.onnx", *layer_of)
        for threads in ("1",) if quick else ("1", "2"):
            (layer, *_), _ = _rated_layers(scratch, model, "--threads", threads, "--runs", "15")
            if layer["rating"]["bound"] != bound:
                raise RuntimeError(f"{title} is rated as bound by {layer['rating']['bound']}")
            rate, unit = ("macs_per_second", "GMAC") if bound == "compute" else ("bytes_per_second", "GB")
            limit = layer["rating"]["limit_per_second"]
            measure = f"{bound} limit beside {title}, threads: {threads}"
            yield Result(measure, limit / 1e9, layer[rate] / 1e9, unit, at_most=1 / NEAR)

    layers, limits = _rated_layers(scratch, "--example", "--runtime", "armnn", "--backend", "CpuRef")
    for rate, limit, unit in (
        ("macs_per_second", limits["float32"], "GMAC"),
        ("bytes_per_second", limits["memory"], "GB"),
    ):
        reached = layers[0][rate]
        yield Result(
            "CpuRef's costliest layer beside the limit", reached / 1e9, limit / 1e9, unit, at_most=FAR
        )
