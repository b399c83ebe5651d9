"""The registry's entries for torch.profiler, and for Python programs that layerscope profiles itself."""

import re

from layerscope.trace.model import Timing, Trace
from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime, Topic, imported_on_call

_ACCELERATORS = ("cuda", "hpu", "mps", "mtia", "vulkan", "xla", "xpu")
_OPERATOR_EVENT = re.compile(rb'"cat"\s*:\s*"cpu_op"')

_read = imported_on_call("pytorch.reader", "read_torch_trace")


def _explain_unreadable(start: bytes) -> str | None:
    if b'"traceEvents"' in start and b'"schemaVersion"' in start:
        return "it is a trace of torch.profiler without operators; profile with ProfilerActivity.CPU"
    return None


def _for_queued_layers(trace: Trace, network: int) -> str:
    """A span that the program itself marks as queued need not be PyTorch's."""
    backends = trace.layers.filter(network=network, timing=Timing.QUEUE.value)["backend"].drop_nulls()
    if not backends.str.starts_with("torch-").any():
        return "To time the device, wait for it inside the span, and leave out queued=True."
    example = (
        ", such as synchronize=torch.cuda.synchronize" if "torch-cuda" in backends else " for the device"
    )
    return f"Give instrument() a way to wait{example}."


RUNTIME = Runtime(
    "pytorch",
    readers=[Reader("torch-profiler", "a trace of torch.profiler", _OPERATOR_EVENT.search, _read)],
    explain_unreadable=_explain_unreadable,
)
PYTHON = Runtime(
    "python",
    backends={
        "torch-cpu": Backend(BackendKind.CPU),
        **{f"torch-{device}": Backend(BackendKind.ACCELERATOR, queues=True) for device in _ACCELERATORS},
    },
    advice={Topic.DEVICE_NOT_TIMED: _for_queued_layers},
)
