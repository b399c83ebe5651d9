"""What to tell the users of ONNX Runtime."""

from layerscope.trace.model import Trace
from layerscope.trace.runtime import Advice, Topic


def _for_missing_gpu_times(trace: Trace, network: int) -> str:
    if trace.layers.filter(network=network, backend="CUDAExecutionProvider").is_empty():
        return ""
    return "They need a build of ONNX Runtime with --enable_cuda_profiling, and the CUPTI library."


ADVICE: dict[Topic, Advice] = {
    Topic.FALLBACK_WITHOUT_REASON: "With log_severity_level = 0, ONNX Runtime logs the nodes that a provider "
    "turns down.",
    Topic.COPIES: "Each change of provider copies a tensor: remove the fallbacks, or use one provider.",
    Topic.DEVICE_NOT_TIMED: _for_missing_gpu_times,
}
