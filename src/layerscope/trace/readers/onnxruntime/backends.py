"""ONNX Runtime's execution providers."""

from layerscope.trace.runtime import Backend, BackendKind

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
