"""Model files, ETDumps and torch.profiler's traces, beside the tools that read them today."""

import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import CAPTURES, LAYERSCOPE, ROOT, Result, command, first_call, in_turn

PROFILES = ROOT / "tests/data/profiles"
_INSPECTOR = (
    "import sys; from executorch.devtools import Inspector; "
    "Inspector(etdump_path=sys.argv[1]).print_data_tabular()"
)
_TORCH_TRACE = """
import sys, torch
torch.set_num_threads(1)
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(16, 2, 32), 4).eval()
with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profiler:
    for _ in range(int(sys.argv[2])):
        with torch.profiler.record_function("inference"):
            model(torch.ones(4, 1, 16))
profiler.export_chrome_trace(sys.argv[1])
"""
_ETDUMP = """
import sys, torch
from executorch.runtime import Runtime
program = Runtime.get().load_program(sys.argv[1], enable_etdump=True)
method, image = program.load_method("forward"), torch.rand(1, 3, 64, 64)
for _ in range(int(sys.argv[3])):
    method.execute([image])
program.write_etdump_result_to_file(sys.argv[2], sys.argv[2] + ".unused")
"""


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    yield from _joins(scratch)
    yield from _large_models(scratch, 200 if quick else 2000)
    yield from _growth(scratch, quick)
    if importlib.util.find_spec("executorch"):
        dump = PROFILES / "executorch-a.etdp"
        jobs = command(LAYERSCOPE, "report", dump), command(sys.executable, "-c", _INSPECTOR, dump)
        ours, inspector = in_turn(*jobs)
        yield Result("report, ETDump, beside the Inspector", ours.seconds, inspector.seconds, at_least=10)
    if importlib.util.find_spec("torch"):
        trace = scratch / "torch-trace.json"
        if not trace.exists():
            command(sys.executable, "-c", _TORCH_TRACE, trace, "600")()
        ours, parser = in_turn(
            first_call("from layerscope import load", "load(sys.argv[1])", trace),
            first_call("import json", "json.load(open(sys.argv[1]))", trace),
        )
        measure = f"load, torch trace, {trace.stat().st_size / 1e6:.0f} MB, beside json.load"
        yield Result(measure, ours.seconds, parser.seconds, at_most=0.5)


def _joins(scratch: Path) -> Iterator[Result]:
    from tests.readers.builders import small_onnx
    from tests.readers.test_model_files import profile

    onnx_model = small_onnx(scratch / "small.onnx")
    pairs = [
        (CAPTURES / "23.08-resnet.pipe", _like("pretrainedResnet.tflite", scratch)),
        (Path(profile(onnx_model, "ORT_ENABLE_ALL")), onnx_model),
        (PROFILES / "executorch-a.etdp", PROFILES / "executorch-a.pte"),
    ]
    for run, model in pairs:
        jobs = command(LAYERSCOPE, "report", run, model), command(LAYERSCOPE, "report", run)
        joined, alone = in_turn(*jobs, repeats=15)
        yield Result(
            f"report with a {model.suffix} model, beside without", joined.seconds, alone.seconds, at_most=1.15
        )


def _like(name: str, scratch: Path) -> Path:
    """A model with the operators and shapes of one of MLPerf Tiny's, but not its weights."""
    from tests.readers.builders import tflite_model

    operators, tensors = [], {}
    for index, each in enumerate(
        json.loads((PROFILES / "expected.json").read_text())["models"][name]["operators"]
    ):
        inputs = [f"t{index}", *(f"w{index}.{place}" for place in range(1, len(each["input_shapes"])))]
        tensors |= zip([*inputs, f"t{index + 1}"], each["input_shapes"] + each["output_shapes"], strict=True)
        operators.append((each["operator"], " ".join(inputs), f"t{index + 1}"))
    return tflite_model(scratch / name, operators, tensors)


def _large_models(scratch: Path, megabytes: int) -> Iterator[Result]:
    from tests.readers.builders import small_onnx

    small, large = small_onnx(scratch / "small.onnx"), scratch / f"large-{megabytes}.onnx"
    if not large.exists():
        small_onnx(large, wide=megabytes * 10**6 // 80)
    ours, peer = in_turn(command(LAYERSCOPE, "report", large), command(LAYERSCOPE, "report", small))
    yield Result(
        f"report, ONNX model of {megabytes} MB, beside a small one", ours.seconds, peer.seconds, at_most=1.1
    )


def _growth(scratch: Path, quick: bool) -> Iterator[Result]:
    """Ten times the input should take at most twelve times as long."""
    inputs = {
        "operators of a .tflite model": (_long_tflite, 2_000),
        "nodes of an ONNX model": (_long_onnx, 2_000),
        "rows of benchmark_model": (_long_benchmark, 2_000),
    }
    if importlib.util.find_spec("executorch"):
        inputs["inferences of an ETDump"] = (_long_etdump, 6_000)
    for what, (make, count) in inputs.items():
        count //= 10 if quick else 1
        paths = [scratch / f"{make.__name__}-{size}" for size in (count, 10 * count)]
        for path, size in zip(paths, (count, 10 * count), strict=True):
            if not path.exists():
                make(path, size)
        small, large = in_turn(*(command(LAYERSCOPE, "report", path) for path in paths), repeats=3)
        yield Result(
            f"report, {10 * count:,} {what}, beside a tenth", large.seconds, small.seconds, at_most=12
        )


def _long_tflite(path: Path, count: int) -> None:
    from tests.readers.builders import tflite_model

    tensors = {"w": [8, 3, 3, 8]} | {f"t{index}": [1, 8, 8, 8] for index in range(count + 1)}
    tflite_model(path, [("CONV_2D", f"t{index} w", f"t{index + 1}") for index in range(count)], tensors)


def _long_onnx(path: Path, count: int) -> None:
    import numpy as np
    import onnx

    nodes = [onnx.helper.make_node("MatMul", [f"t{index}", "w"], [f"t{index + 1}"]) for index in range(count)]
    first = onnx.helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, [1, 8])
    weights = onnx.numpy_helper.from_array(np.ones((8, 8), np.float32), "w")
    path.write_bytes(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "", [first], [], [weights])).SerializeToString()
    )


def _long_benchmark(path: Path, count: int) -> None:
    rows = (f"CONV_2D, 1, 1, {100 / count}%, 100%, 0, 1, [t{index}]:{index}" for index in range(count))
    heading = "=== Run Order ===\nnode type, first, avg_ms, %, cdf%, mem KB, times called, name"
    path.write_text("\n".join([heading, *rows, f"Timings (microseconds): count=1 curr={1000 * count}"]))


def _long_etdump(path: Path, count: int) -> None:
    command(sys.executable, "-c", _ETDUMP, PROFILES / "executorch-a.pte", path, str(count))()
