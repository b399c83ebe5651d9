"""The registry's entries for torch.profiler, and for Python programs that layerscope profiles itself."""

import re

from layerscope.trace.model import Trace
from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime, Topic
from layerscope.trace.source import OpenFile
from layerscope.trace.text import garbage_collector_paused

_ACCELERATORS = ("cuda", "hpu", "mps", "mtia", "vulkan", "xla", "xpu")
_OPERATOR_EVENT = re.compile(rb'"cat"\s*:\s*"cpu_op"')


def _read(file: OpenFile) -> Trace:
    from layerscope.trace.readers.pytorch.reader import read_torch_trace

    with garbage_collector_paused():
        return read_torch_trace(file)


def _explain_unreadable(start: bytes) -> str | None:
    if b'"traceEvents"' in start and b'"schemaVersion"' in start:
        return "it is a trace of torch.profiler without operators; profile with ProfilerActivity.CPU"
    return None


RUNTIME = Runtime(
    "pytorch",
    readers=[
        Reader(
            "torch-profiler",
            "a trace of torch.profiler",
            lambda data: bool(_OPERATOR_EVENT.search(data)),
            _read,
        )
    ],
    explain_unreadable=_explain_unreadable,
)
PYTHON = Runtime(
    "python",
    backends={
        "torch-cpu": Backend(BackendKind.CPU),
        **{f"torch-{device}": Backend(BackendKind.ACCELERATOR, queues=True) for device in _ACCELERATORS},
    },
    advice={
        Topic.DEVICE_NOT_TIMED: "Give instrument() a way to wait, such as synchronize=torch.cuda.synchronize."
    },
)
