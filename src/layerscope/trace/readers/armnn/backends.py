"""Arm NN's backends, and the prefix that each one gives to the names of its workloads."""

from layerscope.trace.runtime import Backend, BackendKind

_GPU = Backend(BackendKind.ACCELERATOR, queues=True)
_BY_PREFIX = {
    "Ref": ("CpuRef", Backend(BackendKind.REFERENCE, is_last_resort=True)),
    "TosaRef": ("TosaRef", Backend(BackendKind.REFERENCE)),
    "Neon": ("CpuAcc", Backend(BackendKind.CPU)),
    "Cl": ("GpuAcc", _GPU),
    "GpuFsa": ("GpuFsa", _GPU),
    "EthosN": ("EthosNAcc", Backend(BackendKind.ACCELERATOR)),
}

BACKENDS = dict(_BY_PREFIX.values())
BACKEND_OF_PREFIX = {prefix: name for prefix, (name, _) in _BY_PREFIX.items()}
GPU_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.queues)
