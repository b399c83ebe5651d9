"""LiteRT, through the C interface of the library in its wheel. Its Python interface has no profiler."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from operator import attrgetter
from typing import Any, Callable, Sequence

from layerscope.run.device.inputs import InputTensor, shape_text
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import MissingRuntimeError, PassOutcome, RunError, Task, import_runtime
from layerscope.run.device.timing import ModelSession, time_session

# The C interface changes between versions, and a call with the wrong arguments would crash or mislead.
OLDEST, FIRST_UNKNOWN = (2, 1, 6), (2, 6)
REQUIREMENT = f"ai-edge-litert>={'.'.join(map(str, OLDEST))},<{'.'.join(map(str, FIRST_UNKNOWN))}"
KERNELS = ("xnnpack", "builtin", "reference")

_DATA_TYPES = {
    1: "float32", 2: "int32", 3: "uint8", 4: "int64", 5: "string", 6: "bool", 7: "int16", 9: "int8",
    10: "float16", 11: "float64", 13: "uint64", 16: "uint32", 17: "uint16", 19: "bfloat16",
}  # fmt: skip
_CPU, _FOR_WRITING = 1, 1
_SIGNATURE = c_size_t(0)
_EVENTS_IN_BUFFER = 1 << 19
_COLUMNS = ("tag", "type", "start_us", "elapsed_us", "meta1", "meta2")
# The library calls this when it is done with the text of an option. We free nothing.
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda text: None)


class _Layout(ctypes.Structure):
    _fields_ = (("rank", c_uint32, 7), ("dimensions", c_int32 * 8), ("strides", c_uint32 * 8))

    @property
    def sizes(self) -> list[int]:
        return list(self.dimensions[: self.rank])


class _TensorType(ctypes.Structure):
    _fields_ = (("element_type", c_int), ("layout", _Layout))


class _ProfiledEvent(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("meta1", c_uint64),
        ("meta2", c_uint64),
        ("source", c_int),
    )


def run(task: Task, status: StatusFile) -> PassOutcome:
    return time_session(LiteRtSession(task), task, status)


class LiteRtSession(ModelSession):
    def __init__(self, task: Task) -> None:
        ai_edge_litert = import_runtime("ai_edge_litert")
        self.version = getattr(ai_edge_litert, "__version__", "of an unknown version")
        if not OLDEST <= tuple(map(int, re.findall("[0-9]+", self.version)[:3])) < FIRST_UNKNOWN:
            raise MissingRuntimeError(f"LiteRT {self.version} is not supported")
        name = "libLiteRt.dylib" if sys.platform == "darwin" else "libLiteRt.so"
        self._library = ctypes.CDLL(os.path.join(ai_edge_litert.__path__[0], name))
        self._task = task
        self._kernels = (task.backend or "xnnpack").lower()
        if self._kernels not in KERNELS:
            raise RunError(f"LiteRT has no backend {task.backend}. Its backends are: {', '.join(KERNELS)}")
        self.threads = task.threads or 1

    def _call(self, name: str, *arguments: object) -> None:
        _check(getattr(self._library, f"LiteRt{name}")(*arguments), name)

    def _get(self, name: str, *arguments: object, kind: Any = c_void_p) -> Any:
        result = kind()
        self._call(name, *arguments, byref(result))
        return result

    def load(self) -> list[InputTensor]:
        self._environment = self._get("CreateEnvironment", 0, None)
        model = self._get("CreateModelFromFile", self._environment, os.fsencode(self._task.model))
        options = self._get("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        kernels = "" if self._kernels == "xnnpack" else f'kernel_mode = "{self._kernels}"\n'
        # The library keeps pointers to these texts.
        self._options = {
            b"runtime_options_string": f"enable_profiling = {json.dumps(self._task.profile)}\n".encode(),
            b"xnnpack": f"{kernels}num_threads = {self.threads}\n".encode(),
        }
        for identifier, text in self._options.items():
            self._call("AddOpaqueOptions", options, self._get("CreateOpaqueOptions", identifier, text, _KEEP))
        self._compiled = self._get("CreateCompiledModel", self._environment, model, options)
        # Most calls begin with these two arguments.
        self._method = self._compiled, _SIGNATURE
        self._signature = self._get("GetModelSignature", model, _SIGNATURE)
        return [self._spec(index, each) for index, each in enumerate(self._types("Input"))]

    def _types(self, side: str) -> list[_TensorType]:
        count = self._get(f"GetNumSignature{side}s", self._signature, kind=c_size_t).value
        call = f"GetSignature{side}TensorByIndex"
        tensors = [self._get(call, self._signature, c_size_t(index)) for index in range(count)]
        return [self._get("GetRankedTensorType", tensor, kind=_TensorType) for tensor in tensors]

    def _spec(self, index: int, tensor: _TensorType) -> InputTensor:
        name = self._get("GetSignatureInputName", self._signature, c_size_t(index), kind=c_char_p).value
        return InputTensor(
            name.decode(errors="replace"),
            _DATA_TYPES.get(tensor.element_type, f"number {tensor.element_type}"),
            [1 if size < 0 else size for size in tensor.layout.sizes],
            may_be_resized=True,
        )

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        input_types, output_types = self._types("Input"), self._types("Output")
        is_resized = False
        for index, (tensor, input_type) in enumerate(zip(inputs, input_types)):
            if tensor.shape != input_type.layout.sizes:
                self._resize(index, tensor, input_type.layout)
                is_resized = True
        if is_resized:
            layouts = (_Layout * len(output_types))()
            count = c_size_t(len(layouts))
            self._call("GetCompiledModelOutputTensorLayouts", *self._method, count, layouts, True)
            for output_type, layout in zip(output_types, layouts):
                output_type.layout = layout

        input_buffers = self._buffers("Input", input_types)
        output_buffers = self._buffers("Output", output_types)
        for buffer, tensor in zip(map(c_void_p, input_buffers), inputs):
            address = c_void_p()
            self._call("LockTensorBuffer", buffer, byref(address), _FOR_WRITING)
            room = self._get("GetTensorBufferPackedSize", buffer, kind=c_size_t).value
            ctypes.memmove(address, tensor.data, min(room, len(tensor.data)))
            self._call("UnlockTensorBuffer", buffer)
        if self._task.profile:
            self._profiler = self._get("CompiledModelGetProfiler", self._compiled)
            self._call("StartProfiler", self._profiler)
        buffers = c_size_t(len(input_buffers)), input_buffers, c_size_t(len(output_buffers)), output_buffers
        infer = partial(self._library.LiteRtRunCompiledModel, *self._method, *buffers)
        return lambda: _check(infer(), "RunCompiledModel")

    def _resize(self, index: int, tensor: InputTensor, layout: _Layout) -> None:
        sizes = (c_int32 * len(tensor.shape))(*tensor.shape)
        resize = self._library.LiteRtCompiledModelResizeInputTensor
        if len(sizes) != layout.rank or resize(*self._method, c_size_t(index), sizes, c_size_t(len(sizes))):
            own, asked = shape_text(layout.sizes), shape_text(tensor.shape)
            raise RunError(f"input {tensor.name} has the shape {own}, and the model does not allow {asked}")
        layout.dimensions[: len(sizes)] = tensor.shape

    def _buffers(self, side: str, types: Sequence[_TensorType]) -> ctypes.Array[c_void_p]:
        buffers = (c_void_p * len(types))()
        for index, tensor in enumerate(types):
            needs = self._get(f"GetCompiledModel{side}BufferRequirements", *self._method, c_size_t(index))
            buffers[index] = self._get(
                "CreateManagedTensorBufferFromRequirements", self._environment, byref(tensor), needs
            )
        return buffers

    def profiler_is_full(self) -> bool:
        """The buffer can be emptied, but that makes each later inference 10 to 40 times as slow."""
        return self._task.profile and self._event_count() > _EVENTS_IN_BUFFER * 3 // 4

    def _event_count(self) -> int:
        return int(self._get("GetNumProfilerEvents", self._profiler, kind=c_int).value)

    def save_profile(self, path: str) -> None:
        self._call("StopProfiler", self._profiler)
        events = (_ProfiledEvent * self._event_count())()
        if len(events) >= _EVENTS_IN_BUFFER:
            raise RunError(f"the model makes more events than the {_EVENTS_IN_BUFFER:,} that LiteRT can keep")
        self._call("GetProfilerEvents", self._profiler, len(events), events)
        numbers = attrgetter(*_COLUMNS[1:])
        rows = [(each.tag.decode(errors="replace"), *numbers(each)) for each in events]
        profile = {"litert": self.version, "kernels": self._kernels, "columns": _COLUMNS, "events": rows}
        with open(path, "w", encoding="ascii") as file:
            file.write(json.dumps(profile))


def _check(status: int, name: str) -> None:
    if status:
        raise RuntimeError(f"LiteRt{name} returned status {status}")
