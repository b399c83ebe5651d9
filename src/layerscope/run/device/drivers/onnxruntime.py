"""ONNX Runtime, through its Python interface."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Callable, Sequence

from layerscope.run.device.inputs import InputTensor
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import PassOutcome, RunError, Task, import_runtime
from layerscope.run.device.timing import ModelSession, time_session

_DATA_TYPES = {"float": "float32", "double": "float64"}
_SUFFIX = "ExecutionProvider"
_BFLOAT16 = 16  # its number in ONNX


def run(task: Task, status: StatusFile) -> PassOutcome:
    return time_session(OnnxSession(task, status), task, status)


class OnnxSession(ModelSession):
    def __init__(self, task: Task, status: StatusFile) -> None:
        # Its telemetry would leave files in the home folder, and report our runs to its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        onnxruntime = import_runtime("onnxruntime")
        self.version, self.threads = onnxruntime.__version__, task.threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = task.threads or 0
        options.enable_profiling = task.profile
        options.profile_file_prefix = status.path("onnxruntime")
        available = onnxruntime.get_available_providers()
        self._providers = [_provider(name, available) for name in (task.backend or "CPU").split("+")]
        self._open = partial(onnxruntime.InferenceSession, task.model, options, self._providers)

    def load(self) -> list[InputTensor]:
        self._session = self._open()
        # ONNX Runtime only warns when it cannot start a provider, and then uses the CPU.
        for provider in self._providers:
            if provider not in self._session.get_providers():
                raise RuntimeError(f"{provider} did not start")
        self._session.disable_fallback()
        return [_spec(each) for each in self._session.get_inputs()]

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        session = self._session
        if all(each.type != "tensor(bfloat16)" for each in (*session.get_inputs(), *session.get_outputs())):
            return partial(session.run, None, {each.name: _array(each, each.data_type) for each in inputs})
        # `run` takes and returns NumPy's arrays, which cannot have that type.
        binding = session.io_binding()
        for tensor in inputs:
            binding.bind_ortvalue_input(tensor.name, _ort_value(tensor))
        for output in session.get_outputs():
            binding.bind_output(output.name)
        return partial(session.run_with_iobinding, binding)

    def save_profile(self, path: str) -> None:
        os.replace(self._session.end_profiling(), path)


def _array(tensor: InputTensor, data_type: str) -> Any:
    return import_runtime("numpy").frombuffer(tensor.data, data_type).reshape(tensor.shape)


def _ort_value(tensor: InputTensor) -> Any:
    values = import_runtime("onnxruntime").OrtValue
    if tensor.data_type != "bfloat16":
        return values.ortvalue_from_numpy(_array(tensor, tensor.data_type))
    if not hasattr(values, "ortvalue_from_numpy_with_onnx_type"):
        raise RunError(f"input {tensor.name} has the type bfloat16, which needs a newer ONNX Runtime")
    return values.ortvalue_from_numpy_with_onnx_type(_array(tensor, "uint16"), _BFLOAT16)


def _provider(name: str, available: Sequence[str]) -> str:
    for provider in available:
        if provider.lower() in (name.lower(), (name + _SUFFIX).lower()):
            return provider
    names = ", ".join(provider.replace(_SUFFIX, "") for provider in available)
    raise RunError(f"this ONNX Runtime has no backend {name}. Its backends are: {names}")


def _spec(argument: Any) -> InputTensor:
    data_type = argument.type[len("tensor(") : -1] if argument.type.startswith("tensor(") else argument.type
    shape, open_axes = list(argument.shape or []), {}
    for axis, size in enumerate(shape):
        if not isinstance(size, int) or size < 0:
            shape[axis], open_axes[axis] = 1, size if isinstance(size, str) else ""
    data_type = _DATA_TYPES.get(data_type, data_type)
    # An input whose rank the model does not state looks like a scalar.
    return InputTensor(argument.name, data_type, shape, open_axes, may_be_resized=not shape)
