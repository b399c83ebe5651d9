"""Times the modules of a PyTorch model. Only a program that has PyTorch imports this file."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from torch.nn import Module

from layerscope.target import torch_calls
from layerscope.target.spans import Span
from layerscope.target.structure import LayerSizes
from layerscope.target.threads import log
from layerscope.target.torch_calls import Args, Keywords
from layerscope.target.torch_flow import DataFlow
from layerscope.target.torch_sizes import (
    WeightSummary,
    describe_inputs,
    has_formula,
    shapes_of,
    sizes_of,
    summarise_weights,
    tensors_in,
)
from layerscope.wire.conventions import CACHE_TYPE

if TYPE_CHECKING:
    from layerscope.target.profiler import Profiler

_SIZES_KEPT = 64
_NEVER_CALLED = (
    "layerscope saw no call of %s. It cannot see model.forward(x), or a call inside a compiled function."
)


class _ModuleLayer:
    """It does not hold its module, so that the program can free the model."""

    def __init__(self, module: Any, name: str) -> None:
        self.name = name
        self.operator = type(torch_calls.uncompiled(module)).__name__
        self.module = weakref.ref(module)
        self.spans: dict[str, Span] = {}  # by device
        self.weights: dict[object, WeightSummary] = {}  # by the type of the output, which `half()` changes
        # Both are looked up by the shapes of a call. The MACs are those that `DataFlow` has counted.
        self.sizes: dict[object, LayerSizes] = {}
        self.counted_macs: dict[object, int | None] = {}


class _OutermostCall:
    """The state of a call of the model, or of a part that the program calls by itself."""

    def __init__(self, device: str, flow: DataFlow | None, has_first_inputs: bool) -> None:
        self.device = device  # of the module that is running
        self.flow = flow
        self.has_first_inputs = has_first_inputs  # its inputs have the shapes that `DataFlow` saw
        self.module_calls = 0


class _ThreadState(threading.local):
    call: _OutermostCall | None = None


class ModuleHooks:
    """A call of the model is an inference, or a span where one is already running. Each module is a layer."""

    def __init__(
        self,
        profiler: Profiler,
        model: Any,
        name: str | None = None,
        synchronize: Callable[[], object] | None = None,
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"a model must be a torch.nn.Module, not {type(model).__name__}")
        self._profiler, self._synchronize = profiler, synchronize
        name = name or type(torch_calls.uncompiled(model)).__name__
        self._layers = {
            id(module): _ModuleLayer(module, path or name)
            for path, module in Module.named_modules(model)
            if "parametrizations" not in path.split(".")  # these compute a weight of the module above them
        }
        self._model = self._layers[id(model)]
        self._thread = _ThreadState()
        self._was_called = False
        self._first_inputs: dict[_ModuleLayer, object] = {}

    def start(self) -> ModuleHooks:
        torch_calls.add_watcher(self.caller_of)
        return self

    def remove(self) -> None:
        torch_calls.remove_watcher(self.caller_of)
        if self._profiler.is_recording and not self._was_called:
            log.warning(_NEVER_CALLED, self._model.name)

    def __enter__(self) -> ModuleHooks:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def caller_of(self, module: Any) -> torch_calls.Caller | None:
        layer = self._layers.get(id(module))
        if layer is None:
            module = torch_calls.uncompiled(module)
            layer = self._layers.get(id(module))
        # A new module can have the id of one that was freed.
        if layer is None or layer.module() is not module:
            return None
        call = self._thread.call
        if call is None:
            return partial(self._call_outermost, layer)
        return partial(self._call_layer_unseen if call.flow else self._call_layer, call, layer)

    def _call_outermost(self, layer: _ModuleLayer, module: Any, args: Args, kwargs: Keywords) -> Any:
        profiler = self._profiler
        self._was_called = True
        # A model can use names such as `children` for something of its own.
        has_parts = next(Module.children(module), None) is not None
        is_one_piece = not has_parts or has_formula(module) or torch_calls.is_compiled(module)
        # A part that the program calls by itself, such as an encoder, is a network of its own.
        is_inference = not profiler.in_inference and (layer is self._model or has_parts)
        shapes, types = describe_inputs(args, kwargs)
        device = _device_of(tensors_in((args, kwargs)) or list(islice(Module.parameters(module), 1)), "cpu")
        flow = None
        if layer not in self._first_inputs and profiler.is_recording:
            self._first_inputs[layer] = shapes
            flow = DataFlow(profiler.connect)
        call = _OutermostCall(device, flow, has_first_inputs=self._first_inputs.get(layer) == shapes)
        if not is_inference and CACHE_TYPE in types:
            # The program's own inference holds all steps of a generation, so it is no prefill.
            shapes, types = shapes[:-1], types[:-1]
        if self._synchronize:
            self._synchronize()
        try:
            self._thread.call = call
            with profiler.inference(layer.name) if is_inference else nullcontext():
                if shapes:
                    profiler.set_inputs(shapes, types)
                if is_one_piece or not is_inference:
                    return self._call_layer(call, layer, module, args, kwargs)
                return self._run(flow, None, module, args, kwargs)
        finally:
            self._thread.call = None

    def _call_layer_unseen(self, call: _OutermostCall, *rest: Any) -> Any:
        """Keeps `DataFlow` from following our own look at each tensor."""
        assert call.flow
        with call.flow.switched(on=False):
            return self._call_layer(call, *rest)

    def _call_layer(
        self, call: _OutermostCall, layer: _ModuleLayer, module: Any, args: Args, kwargs: Keywords
    ) -> Any:
        inputs = tensors_in((args, kwargs) if kwargs else args)
        outer_device, flow = call.device, call.flow
        call.device = device = _device_of(inputs, outer_device)
        span = layer.spans.get(device)
        if span is None:
            queued = device != "cpu" and self._synchronize is None
            span = self._profiler.span(layer.name, layer.operator, f"torch-{device}", queued)
            layer.spans[device] = span
        call.module_calls = calls = call.module_calls + 1
        input_shapes = shapes_of(inputs)
        if self._synchronize:
            self._synchronize()
        try:
            with span:
                output = self._run(flow, layer.name, module, args, kwargs)
        finally:
            call.device = outer_device
        outputs, is_leaf = tensors_in(output), call.module_calls == calls
        data_type = outputs[0].dtype if outputs else None
        key = (input_shapes, shapes_of(outputs), data_type, is_leaf)
        if flow and layer.counted_macs.setdefault(key, flow.last_macs) != flow.last_macs:
            layer.counted_macs[key] = None  # the shapes do not tell how much work it does
        sizes = layer.sizes.get(key)
        if sizes is None:
            if len(layer.sizes) >= _SIZES_KEPT:
                layer.sizes.clear()
            if is_leaf and data_type not in layer.weights:
                layer.weights[data_type] = summarise_weights(module)
            weights = layer.weights[data_type] if is_leaf else None
            sizes = layer.sizes[key] = sizes_of(module, args, kwargs, outputs, weights)
        if sizes.macs is None and call.has_first_inputs and layer.counted_macs.get(key):
            sizes = sizes._replace(macs=layer.counted_macs[key])
        self._profiler.set_sizes(span, sizes)
        return output

    def _run(self, flow: DataFlow | None, name: str | None, module: Any, args: Args, kwargs: Keywords) -> Any:
        if flow:
            output = flow.follow(name, module, args, kwargs)
        else:
            output = torch_calls.plain_call(module, *args, **kwargs)
        if self._synchronize:
            self._synchronize()
        return output


def _device_of(tensors: list[Any], default: str) -> str:
    if not tensors:
        return default
    return "cpu" if tensors[0].is_cpu else str(tensors[0].device.type)
