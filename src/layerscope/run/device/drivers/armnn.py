"""What the two drivers of Arm NN share."""

from __future__ import annotations

from layerscope.run.device.task import Task

GPU, REFERENCE = "GpuAcc", "CpuRef"
BACKENDS = ("CpuAcc", GPU, REFERENCE)
DATA_TYPES = {
    "Float16": "float16",
    "Float32": "float32",
    "QAsymmS8": "int8",
    "QSymmS8": "int8",
    "QAsymmU8": "uint8",
    "QSymmS16": "int16",
    "Signed32": "int32",
    "Signed64": "int64",
    "Boolean": "bool",
}


def backends_of(task: Task) -> list[str]:
    """In order of preference. Each layer runs on the first backend that supports it."""
    spelling = {name.lower(): name for name in BACKENDS}
    return [spelling.get(name.lower(), name) for name in (task.backend or f"CpuAcc+{REFERENCE}").split("+")]


def prefers_pipe(task: Task) -> bool:
    """The pipe names the layers in every release. Only the event log has the times of a GPU's kernels."""
    return task.profile and task.driver in ("pyarmnn", "execute_network") and GPU not in backends_of(task)
