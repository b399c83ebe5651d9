"""Arm NN, through PyArmNN. Its profile comes through the pipe, or is its event log."""

from __future__ import annotations

from functools import partial
from typing import Callable, Sequence

from layerscope.run.device.drivers.armnn import DATA_TYPES, REFERENCE, backends_of
from layerscope.run.device.inputs import InputTensor
from layerscope.run.device.status import StatusFile
from layerscope.run.device.task import PassOutcome, RunError, Task, import_runtime
from layerscope.run.device.timing import ModelSession, time_session


def run(task: Task, status: StatusFile) -> PassOutcome:
    return time_session(PyArmnnSession(task), task, status)


class PyArmnnSession(ModelSession):
    def __init__(self, task: Task) -> None:
        pyarmnn = import_runtime("pyarmnn")
        self._armnn, self._model = pyarmnn, task.model
        self.version = pyarmnn.GetVersion()
        self._logs_events = task.profile and not task.through_pipe
        options = pyarmnn.CreationOptions()
        options.m_EnableGpuProfiling = self._logs_events
        self._runtime = pyarmnn.IRuntime(options)
        available = sorted(map(str, self._runtime.GetDeviceSpec().GetSupportedBackends()))
        wanted = backends_of(task)
        missing = [name for name in wanted if name not in available]
        if task.backend and missing:
            raise RunError(
                f"this Arm NN has no backend {missing[0]}. Its backends are: {', '.join(available)}"
            )
        self._backends = [name for name in wanted if name in available]
        if self._backends == [REFERENCE]:
            self.threads = task.threads
        elif task.threads:
            self.notes = ["PyArmNN cannot set the number of threads, so --threads had no effect."]

    def load(self) -> list[InputTensor]:
        armnn = self._armnn
        parser = armnn.ITfLiteParser()
        network = parser.CreateNetworkFromBinaryFile(self._model)
        backends = [armnn.BackendId(name) for name in self._backends]
        device = self._runtime.GetDeviceSpec()
        optimised, _ = armnn.Optimize(network, backends, device, armnn.OptimizerOptions())
        self._network, _ = self._runtime.LoadNetwork(optimised)
        if self._logs_events:
            self._runtime.GetProfiler(self._network).EnableProfiling(True)
        names = parser.GetSubgraphInputTensorNames(0)
        self._inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in names]
        output_names = parser.GetSubgraphOutputTensorNames(0)
        self._outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in output_names]
        types = {getattr(armnn, f"DataType_{name}", None): ours for name, ours in DATA_TYPES.items()}
        specs = []
        for name, (_, info) in zip(names, self._inputs):
            shape = [info.GetShape()[axis] for axis in range(info.GetNumDimensions())]
            data_type = types.get(info.GetDataType(), f"number {info.GetDataType()}")
            specs.append(InputTensor(name, data_type, shape))
        return specs

    def prepare(self, inputs: Sequence[InputTensor]) -> Callable[[], object]:
        import numpy

        self._arrays = [numpy.frombuffer(bytearray(each.data), each.data_type) for each in inputs]
        input_tensors = self._armnn.make_input_tensors(self._inputs, self._arrays)
        output_tensors = self._armnn.make_output_tensors(self._outputs)
        return partial(self._runtime.EnqueueWorkload, self._network, input_tensors, output_tensors)

    def save_profile(self, path: str) -> None:
        if self._logs_events:
            with open(path, "w", encoding="utf-8") as file:
                file.write(self._runtime.GetProfiler(self._network).as_json())
        # Arm NN sends the end of its profile through the pipe when its runtime is destroyed.
        del self._runtime
