"""ExecuTorch, through the Python interface of its wheel."""

from __future__ import annotations

import re
from functools import partial
from typing import Callable, Sequence

from layerscope.run.device.inputs import InputTensor
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, RunError, Task, import_runtime
from layerscope.run.device.timing import ModelSession, time_session

# Older wheels were built without the profiler.
OLDEST = (1, 5)
_DATA_TYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64",
    11: "bool", 15: "bfloat16",
}  # fmt: skip


def run(task: Task, status: StatusFile) -> PassOutcome:
    if task.backend:
        raise RunError("a .pte file gets its backends when it is exported, so --backend cannot choose one")
    return time_session(ExecuTorchSession(task), task, status)


class ExecuTorchSession(ModelSession):
    def __init__(self, task: Task) -> None:
        self.version = import_runtime("executorch.version").__version__
        if tuple(map(int, re.findall("[0-9]+", self.version)[:2])) < OLDEST:
            raise MissingRuntimeError(f"ExecuTorch {self.version} has no profiler")
        portable_lib = import_runtime("executorch.extension.pybindings.portable_lib")
        # ExecuTorch has no public function for the number of threads.
        if task.threads:
            portable_lib._unsafe_reset_threadpool(task.threads)
        self.threads = portable_lib._threadpool_get_thread_count()
        runtime = import_runtime("executorch.runtime").Runtime.get()
        self._open = partial(runtime.load_program, task.model, enable_etdump=task.profile)

    def load(self) -> list[InputTensor]:
        self._program = self._open()
        names = sorted(self._program.method_names)
        if "forward" not in names and len(names) != 1:
            raise RunError(f"the model has no method named forward. Its methods are: {', '.join(names)}")
        self._method = self._program.load_method("forward" if "forward" in names else names[0])
        specs = []
        for index in range(self._method.metadata.num_inputs()):
            try:
                tensor = self._method.metadata.input_tensor_meta(index)
            except (RuntimeError, IndexError):
                raise RunError(f"input {index} is not a tensor, and layerscope has no value for it") from None
            data_type = _DATA_TYPES.get(tensor.dtype(), f"number {tensor.dtype()}")
            specs.append(InputTensor(str(index), data_type, tensor.sizes(), may_be_resized=True))
        return specs

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        import torch

        tensors = [
            torch.frombuffer(bytearray(each.data), dtype=getattr(torch, each.data_type)).reshape(each.shape)
            for each in inputs
        ]
        return partial(self._method.execute, tensors)

    def save_profile(self, path: str) -> None:
        self._program.write_etdump_result_to_file(path, f"{path}.tensors")
