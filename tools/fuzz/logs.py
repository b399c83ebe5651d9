"""Builds an event log or an ONNX Runtime profile from a fuzzer's bytes, by bending a real one's lines."""

import re
from functools import cache
from pathlib import Path

from tools.fuzz.dice import Dice

TESTS = Path(__file__).parents[2] / "tests"
_TOKEN = re.compile(r'"[^"]*"|-?\d[\d.]*|[][{}]')
_NUMBERS = [
    "0",
    "-1",
    "1",
    "0.0004",
    "-0.0",
    "4e15",
    "4611686018427387",
    "1e308",
    "1e999",
    "9" * 19,
    "9" * 5000,
]
_NUMBERS += [
    "nan",
    "inf",
    "NaN",
    "Infinity",
    "null",
    "true",
    '"7"',
    "[]",
    "[1]",
    "[[1, 2], [3]]",
    "{}",
    "1,5",
]
_TEXTS = [
    *("", "type", "Event", "Measurement", "raw", "unit", "ms", "ns", "GUID", "Graph", "ArmNN", "Execute_#2"),
    *("Wall clock time_#1", "Wall clock time (Start)_#1", "Wall clock time (Stop)_#1", "layer_measurements"),
    *("inference_measurements_#1", "optimize_measurements_#1", "Synchronize buffers_#9"),
    *("Input 0", "Shape", "parent_name"),
    *("OpenClKernelTimer/0: k_#3", "ClConvolution2dWorkload_Execute_#4", "CopyMemGeneric_Execute_#3"),
    *("SyncMemGeneric_Execute_#5", "\\ud800", "\\u0000", "\x1b[2J", "_#²", "[0,0,0,0]"),
    f"[{'9' * 18},9,9,9]",
    *("model_run", "model_loading_uri", "SequentialExecutor::Execute", "a_kernel_time", "Kernel", "Session"),
    *("Node", "CUDAExecutionProvider", "MemcpyToHost", "Conv", "ConvTranspose", "MatMul", "Gemm"),
    *("Api", "front&Conv&p", "a_fence_before", "If", "Loop", "ReorderOutput", "a_nchwc_kernel_time"),
    *("QLinearConv", "FusedConv", "float", "int4", "9" * 18, "-7", "#011", "\xa0"),
]  # fmt: skip
_STRUCTURE = ["", "{", "}", "[", "]", "[" * 5000, '{"a_#1": ' * 900, '{\n"a_#1": ' * 100, "\r\n", "\0"]
_CONSOLE = [
    "Info: ArmNN v33.0.0",
    "Info: Optimization time: 9999999.9 ms",
    f"Info: Network loading time: {'9' * 400} ms",
    "Layer of type Pad is not supported on requested backend GpuAcc, falling back to the next backend",
    '{"cat":"Kernel","dur":5,"ts":9,"name":"k","args":{"parent_name":"conv1_kernel_time"}},',
    '{"cat":"Session","tid":11904,"dur":5,"ts":9,"name":"SequentialExecutor::Execute"},',
    '"ArmNN": {',
    "...",
    "[",
    "]",
    "\x1b[0m #011",
    "WARNING: RESIZE: not supported by armnn: why",
    '{"cat":"Session","tid":3,"dur":99999,"ts":2000,"name":"model_run"},',
]  # fmt: skip
_FAULTS = [
    *("cuda-reshape.json", "delegate-fallback.log", "excerpt-ort.json", "failed-runs.json"),
    *("graph-replay.json", "kernel-no-parent.json", "nameless.json", "shared-file.json", "webgpu-times.json"),
]  # fmt: skip


@cache
def _samples():
    logs = TESTS / "data/event-logs"
    profile = TESTS / "logs/data/onnxruntime.json"
    paths = [*sorted(logs.glob("made-up-*")), logs / "20.05-branch.json", logs / "23.08-resnet.json"]
    paths += [TESTS / f"data/faults/{name}" for name in _FAULTS]
    return [path.read_text(errors="replace").split("\n") for path in (*paths, profile, profile)]


def log(data):
    dice = Dice(data)
    lines = dice.pick(_samples()) * (2 if dice.rarely() else 1)
    encoding = "utf-16" if dice.rarely() else "utf-8"
    for _ in range(100):
        if not dice or not lines:
            break
        index, action = dice.below(len(lines)), dice.below(16)
        if action < 2:
            dice.reorder(lines)
        elif action == 5:
            del lines[index : index + dice.pick([1, 5, 20])]
        elif action == 2:
            lines.insert(index, dice.pick(_CONSOLE))
        elif tokens := _TOKEN.findall(lines[index]):
            old = dice.pick(tokens)
            choices = [f'"{text}"' for text in _TEXTS] if old[0] == '"' else _NUMBERS
            new = dice.pick(_STRUCTURE if action == 3 else _NUMBERS if action == 4 else choices)
            if action >= 13:  # everywhere, so that extreme values add up
                lines = [line.replace(old, new[:40], 1) for line in lines]
            else:
                lines[index] = lines[index].replace(old, new, 1)
    return "\n".join(lines).encode(encoding)
