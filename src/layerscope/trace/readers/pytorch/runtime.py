"""PyTorch's entry in the registry."""

from layerscope.trace.runtime import Backend, BackendKind, Runtime, Topic

_ACCELERATORS = ("cuda", "hpu", "mps", "mtia", "vulkan", "xla", "xpu")

RUNTIME = Runtime(
    "python",
    backends={
        "torch-cpu": Backend(BackendKind.CPU),
        **{f"torch-{device}": Backend(BackendKind.ACCELERATOR, queues=True) for device in _ACCELERATORS},
    },
    advice={
        Topic.DEVICE_NOT_TIMED: "Give instrument() a way to wait, such as synchronize=torch.cuda.synchronize."
    },
)
