"""ONNX Runtime's entry in the registry."""

import re

from layerscope.errors import EmptyProfileError
from layerscope.trace.model import Trace
from layerscope.trace.runtime import Backend, BackendKind, NameParts, Reader, Runtime, Topic, imported_on_call
from layerscope.trace.source import Data, OpenFile
from layerscope.trace.text import BETWEEN_TOKENS

# Providers that can run on a CPU as well as on another device, such as OpenVINO's, stay unknown.
_PROVIDERS = {
    "CPU": Backend(BackendKind.CPU, is_last_resort=True),
    **dict.fromkeys(("ACL", "Dnnl", "Xnnpack"), Backend(BackendKind.CPU)),
    **dict.fromkeys(
        ("CUDA", "Dml", "Js", "MIGraphX", "ROCM", "Tensorrt", "WebGpu"),
        Backend(BackendKind.ACCELERATOR, queues=True),
    ),
    **dict.fromkeys(("CANN", "QNN", "Rknpu", "VitisAI", "VSINPU"), Backend(BackendKind.ACCELERATOR)),
    **dict.fromkeys(("ArmNN", "CoreML", "Nnapi", "OpenVINO"), Backend()),
}
BACKENDS = {f"{name}ExecutionProvider": each._replace(short_name=name) for name, each in _PROVIDERS.items()}
QUEUEING_PROVIDERS = frozenset(name for name, backend in BACKENDS.items() if backend.queues)

_NO_EVENTS = re.compile(rb"\s*\[\s*\]\s*")
_EVENT = re.compile(BETWEEN_TOKENS.join([b'"cat"', b":", b'"(?:Session|Node)"']))
# The quantizer and the optimiser add these to the name of a node that they replace.
# On x86 a convolution goes by the name of its output, which is its own only if nothing was fused into it.
_ADDED_TO_NAME = re.compile(r"(?:_quant|_token_\d+|(?<=Conv)_output_0_nchwc|/MatMul[A-Za-z]*Fusion/?){1,3}$")
# The optimiser numbers the nodes that it adds, so the same name can be another node in another profile.
_ADDED_NODE = re.compile(r"([A-Z][A-Za-z]*)_token_\d+")

_read_profile = imported_on_call("onnxruntime.reader", "read_onnxruntime_profile")


def _parse_name(name: str) -> NameParts | None:
    if added := _ADDED_NODE.fullmatch(name):
        return NameParts(added[1], is_placeholder=True)
    base = _ADDED_TO_NAME.sub("", name)
    return NameParts(base) if base and base != name else None


def _is_profile(data: Data) -> bool:
    return bool(_EVENT.search(data) or _NO_EVENTS.fullmatch(data))


def _read(file: OpenFile) -> Trace:
    if _NO_EVENTS.fullmatch(file.data):
        cause = "if it is a profile of ONNX Runtime, run the session before you call end_profiling()"
        raise EmptyProfileError(f"{file.name} is an empty list: {cause}")
    trace: Trace = _read_profile(file)
    return trace


def _for_missing_gpu_times(trace: Trace, network: int) -> str:
    if trace.layers.filter(network=network, backend="CUDAExecutionProvider").is_empty():
        return ""
    return "They need a build of ONNX Runtime with --enable_cuda_profiling, and the CUPTI library."


RUNTIME = Runtime(
    "onnxruntime",
    readers=[Reader("onnxruntime", "an ONNX Runtime profile", _is_profile, _read)],
    backends=BACKENDS,
    profiler_memory=lambda spans: 10_000 * spans,
    parse_name=_parse_name,
    profiler_cost_per_gap=1.7,  # measured against runs with the profiler off
    advice={
        Topic.FALLBACK_WITHOUT_REASON: "With log_severity_level = 0, ONNX Runtime logs the nodes that a "
        "provider turns down.",
        Topic.COPIES: "Each change of provider copies a tensor: remove the fallbacks, or use one provider.",
        Topic.DEVICE_NOT_TIMED: _for_missing_gpu_times,
    },
    model_joins={"onnx": imported_on_call("onnxruntime.model_join", "place_in_model")},
)
