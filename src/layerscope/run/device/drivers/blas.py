"""Not a runtime: multiplies two matrices with the BLAS library that NumPy uses."""

from __future__ import annotations

import os
from functools import partial
from typing import Callable, Sequence

from layerscope.run.device.inputs import InputTensor
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, Task, import_runtime
from layerscope.run.device.timing import ModelSession, time_session

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# A NumPy that was built with the reference BLAS, or with none, says nothing about the device's limit.
_TUNED_LIBRARIES = ("openblas", "mkl", "blis", "armpl")


def run(task: Task, status: StatusFile) -> PassOutcome:
    return time_session(BlasSession(task), task, status)


class BlasSession(ModelSession):
    def __init__(self, task: Task) -> None:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(task.threads)))
        numpy = import_runtime("numpy")
        if not _has_tuned_library():
            raise MissingRuntimeError(
                "NumPy was left out, because it has no tuned BLAS library such as OpenBLAS"
            )
        self._numpy, self._shapes = numpy, task.shapes
        self.version, self.threads = numpy.__version__, task.threads

    def load(self) -> Sequence[InputTensor]:
        return [InputTensor(name, "float32", shape) for name, shape in self._shapes.items()]

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        left, right = (self._numpy.frombuffer(each.data, "float32").reshape(each.shape) for each in inputs)
        return partial(self._numpy.matmul, left, right, out=left @ right)


def _has_tuned_library() -> bool:
    try:
        with open("/proc/self/maps", errors="replace") as file:
            loaded = file.read()
    except OSError:  # macOS, where NumPy always has one
        return True
    return any(name in loaded for name in _TUNED_LIBRARIES)
