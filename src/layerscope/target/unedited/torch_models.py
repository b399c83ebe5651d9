"""Instruments each PyTorch module that an unedited program calls from outside any other module."""

from __future__ import annotations

import sys
import threading
import weakref
from itertools import count
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.utils.data import get_worker_info

from layerscope.target import torch_calls
from layerscope.target.pytorch import ModuleHooks
from layerscope.target.unedited import program


class OutermostModules:
    """Each is a network, named after its class."""

    def __init__(self) -> None:
        self._hooks: dict[int, ModuleHooks | None] = {}  # None for a model that cannot be profiled
        # For each name: the structure of its model, and the model if it is still alive.
        self._names: dict[str, tuple[object, weakref.ref[Any]]] = {}
        self._thread = threading.local()

    def caller_of(self, module: Any) -> torch_calls.Caller | None:
        running: ModuleHooks | None = getattr(self._thread, "hooks", None)
        if running:
            return running.caller_of(module)
        if program.profiles_itself() or torch.autograd._profiler_enabled() or _prepares_data(module):
            return None
        return self._call_outermost

    def _call_outermost(self, module: Any, args: torch_calls.Args, kwargs: torch_calls.Keywords) -> Any:
        if id(module) not in self._hooks:
            self._instrument(module)
        hooks = self._hooks[id(module)]
        caller = hooks.caller_of(module) if hooks else None
        if caller is None:
            return torch_calls.plain_call(module, *args, **kwargs)
        program.close_on_sigterm()
        self._thread.hooks = hooks
        try:
            return caller(module, args, kwargs)
        finally:
            self._thread.hooks = None

    def _instrument(self, model: Any) -> None:
        try:
            hooks = ModuleHooks(program.profiler(), model, self._name_for(model))
        except Exception as error:  # no model, however unusual, may make the program fail
            print(f"layerscope: cannot profile {type(model).__name__}: {error!r}", file=sys.stderr)
            hooks = None
        self._hooks[id(model)] = hooks
        weakref.finalize(model, self._hooks.pop, id(model), None)

    def _name_for(self, model: Any) -> str:
        """A model that is made anew for each call, such as `nn.Softmax(1)(x)`, stays one network."""
        kind = type(torch_calls.uncompiled(model)).__name__
        structure: list[object] = [(path, type(part).__name__) for path, part in model.named_modules()]
        structure += [
            (path, weights.size()) for path, weights in model.named_parameters() if not is_lazy(weights)
        ]
        for number in count(1):
            name = kind if number == 1 else f"{kind} ({number})"
            if name not in self._names or (
                self._names[name][0] == structure and self._names[name][1]() is None
            ):
                break
        self._names[name] = (structure, weakref.ref(model))
        return name


def _prepares_data(module: Any) -> bool:
    """Transforms are modules too, and each worker of each epoch would get a capture for them."""
    return get_worker_info() is not None and next(torch.nn.Module.parameters(module), None) is None


def attach() -> None:
    torch_calls.add_watcher(OutermostModules().caller_of)
