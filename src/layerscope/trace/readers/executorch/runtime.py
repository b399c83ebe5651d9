"""ExecuTorch's entry in the registry."""

from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit
from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime
from layerscope.trace.source import OpenFile

_ACCELERATORS = ("CudaBackend", "EthosUBackend", "NeuropilotBackend", "QnnBackend", "VulkanBackend")


def _read(file: OpenFile) -> Trace:
    from layerscope.trace.readers.executorch.reader import read_etdump

    return read_etdump(file)


def _place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    from layerscope.trace.readers.executorch.model_join import place_in_model

    return place_in_model(run, network, model)


def _explain_unreadable(start: bytes) -> str | None:
    if b"base64 -d >etdump.bin" in start:
        return (
            "it is a log that holds an ETDump as text; run its base64 line, and give the file that it writes"
        )
    return None


RUNTIME = Runtime(
    "executorch",
    readers=[Reader("etdump", "an ETDump", lambda data: b"ED00" in (data[4:8], data[8:12]), _read)],
    backends={
        "kernel": Backend(BackendKind.CPU, is_last_resort=True),
        "XnnpackBackend": Backend(BackendKind.CPU, short_name="XNNPACK"),
        **dict.fromkeys(_ACCELERATORS, Backend(BackendKind.ACCELERATOR)),
    },
    explain_unreadable=_explain_unreadable,
    model_joins={"pte": _place_in_model},
)
