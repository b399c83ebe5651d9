"""ExecuTorch's entry in the registry."""

from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime, imported_on_call

KERNEL_BACKEND, XNNPACK_BACKEND = "kernel", "XnnpackBackend"
_ACCELERATORS = ("CudaBackend", "EthosUBackend", "NeuropilotBackend", "QnnBackend", "VulkanBackend")

_read = imported_on_call("executorch.reader", "read_etdump")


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
        KERNEL_BACKEND: Backend(BackendKind.CPU, is_last_resort=True),
        XNNPACK_BACKEND: Backend(BackendKind.CPU, short_name="XNNPACK"),
        **dict.fromkeys(_ACCELERATORS, Backend(BackendKind.ACCELERATOR)),
    },
    explain_unreadable=_explain_unreadable,
    model_joins={"pte": imported_on_call("executorch.model_join", "place_in_model")},
)
