"""Times the modules of a PyTorch model. PyTorch is the user's own, and only this file imports it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

if TYPE_CHECKING:
    from layerscope.target.profiler import Profiler


class _Layer(NamedTuple):
    module: Any  # held, so that no other module takes its id
    name: str
    operator: str
    is_leaf: bool
    has_weights: bool


class _Call(NamedTuple):
    layer: _Layer
    device: str
    leave: Callable[[None, None, None], object]
    frame: FrameType | None


class _Calls(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Call] = []


class ModuleHooks:
    """A call of the model is an inference, or a span where one is already running. Each module is a layer.

    The hooks are PyTorch's global ones, so the model itself is unchanged: it pickles and copies as before,
    and keeps the fused paths that a hook on a module would switch off.
    """

    def __init__(
        self, profiler: Profiler, model: Any, name: str, synchronize: Callable[[], object] | None
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"a model must be a torch.nn.Module, not {type(model).__name__}")
        self._profiler, self._model, self._synchronize = profiler, model, synchronize
        self._layers = {
            id(module): _Layer(
                module,
                path or name,
                type(module).__name__,
                is_leaf=next(module.children(), None) is None,
                has_weights=next(module.parameters(recurse=False), None) is not None,
            )
            for path, module in model.named_modules()
        }
        self._calls = _Calls()
        # Following tensors into compiled code would make PyTorch compile it a second time.
        self._wants_connections = not any(hasattr(module, "_orig_mod") for module in model.modules())
        self._handles = [
            register_module_forward_pre_hook(self._before),
            register_module_forward_hook(self._after, always_call=True),
        ]

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._abandon()

    def __enter__(self) -> ModuleHooks:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _before(self, module: Any, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or (layer := self._layers.get(id(module))) is None:
            return
        stack = self._calls.stack
        if module is self._model and stack and not _is_running(stack[0].frame):
            self._abandon()
        if stack and not (inputs and isinstance(inputs[0], torch.Tensor)):
            device = stack[-1].device
        else:
            tensor = inputs[0] if stack else next(chain(_tensors(inputs), module.parameters()), None)
            device = "cpu" if tensor is None or tensor.is_cpu else tensor.device.type
        queued = device != "cpu" and self._synchronize is None
        span = self._profiler.span(layer.name, layer.operator, f"torch-{device}", queued)
        if self._synchronize:
            self._synchronize()
        frame = None if stack else sys._getframe(1)
        if module is not self._model:
            # Looked up together, as `with` does, so that the span ends in the mode in which it began.
            enter, leave = span.__enter__, span.__exit__
            stack.append(_Call(layer, device, leave, frame))
            enter()
            return
        contexts = ExitStack()
        stack.append(_Call(layer, device, contexts.__exit__, frame))
        is_inference = not self._profiler.in_inference
        if is_inference:
            contexts.enter_context(self._profiler.inference(layer.name))
        if layer.is_leaf or not is_inference:
            contexts.enter_context(span)
        if self._wants_connections and self._profiler.is_recording:
            self._wants_connections = False
            contexts.enter_context(_DataFlow(stack, self._profiler.connect))

    def _after(self, module: Any, inputs: object, output: object) -> None:
        if torch.compiler.is_compiling():
            return
        stack = self._calls.stack
        if stack and stack[-1].layer.module is module:
            if self._synchronize:
                self._synchronize()
            stack.pop().leave(None, None, None)

    def _abandon(self) -> None:
        """PyTorch calls no hook after a KeyboardInterrupt, so such a call is ended here, and left out."""
        stack = self._calls.stack
        if stack:
            self._profiler.discard_inference()
        while stack:
            stack.pop().leave(None, None, None)


class _DataFlow(TorchFunctionMode):  # type: ignore[misc]
    """Follows tensors through one call, also through what happens between modules, such as `x + y`."""

    def __init__(self, stack: list[_Call], connect: Callable[[str, str], None]) -> None:
        super().__init__()
        self._stack, self._connect = stack, connect
        self._producers = WeakIdKeyDictionary()
        self._ranks: dict[str, int] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():
            return result
        outputs = list(_tensors(args[:1] if function is torch.Tensor.__setitem__ else result))
        if not outputs or not self._stack:
            return result
        producers = {name for tensor in _tensors((args, kwargs)) for name in self._producers.get(tensor, ())}
        layer = self._stack[-1].layer
        if layer.is_leaf or (layer.has_weights and len(self._stack) > 1):
            # A module that is called again would close a cycle, so later layers pass through it instead.
            rank = self._ranks.setdefault(layer.name, len(self._ranks))
            earlier = {name for name in producers if self._ranks[name] < rank}
            for producer in sorted(earlier):
                self._connect(producer, layer.name)
            producers = producers - earlier | {layer.name}
        for tensor in outputs:
            self._producers[tensor] = producers
        return result


def _tensors(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _is_running(wanted: FrameType | None) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame is not wanted:
        frame = frame.f_back
    return frame is not None
