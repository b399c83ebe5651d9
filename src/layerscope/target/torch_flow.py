"""Follows the tensors through the first call of a PyTorch model, to find connections and to count MACs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode
from torch.utils.weak import WeakIdKeyDictionary

from layerscope.target import torch_calls
from layerscope.target.torch_sizes import function_macs, has_formula, tensors_in


class DataFlow(TorchFunctionMode):  # type: ignore[misc]
    """Sees what happens between modules, such as `x + y` or the products of attention.

    A module that can tell that it is watched would take another path, so it runs with this mode off. There, a
    tensor that no module has made is taken to come from the module that ran last.
    """

    def __init__(self, connect: Callable[[str, str], None]) -> None:
        super().__init__()
        self.last_macs: int | None = None  # of the module that returned last, without those inside it
        self._connect = connect
        self._producers = WeakIdKeyDictionary()
        self._ranks: dict[str, int] = {}
        self._latest: set[str] = set()
        self._is_on = self._is_unwatched = False
        self._calls = 0
        self._macs: int | None = 0

    @contextmanager
    def switched(self, on: bool) -> Iterator[None]:
        """Under a mode of the program's own, this one cannot leave the stack, and stays on."""
        if on == self._is_on or not (on or _get_current_function_mode() is self):
            yield
            return
        self._switch(on)
        try:
            yield
        finally:
            self._switch(not on)

    def follow(self, name: str | None, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls the module. `name` is None for one that is no layer."""
        self._latest = producers = self._producers_of((args, kwargs))
        self._calls = calls = self._calls + 1
        outer = self._macs, self._is_unwatched
        self._macs, self._is_unwatched = 0, _must_run_unwatched(module)
        try:
            with self.switched(on=not self._is_unwatched):
                output = torch_calls.plain_call(module, *args, **kwargs)
            if name is not None and self._calls == calls:
                self._latest = self._add_layer(name, producers)
                self._note_producers(output, self._latest)
            elif self._is_unwatched:
                self._note_producers(output, self._producers_of(output))
            return output
        finally:
            self.last_macs = self._macs
            self._macs, self._is_unwatched = outer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():
            return result
        name = getattr(function, "__name__", "")
        outputs = tensors_in(args[0] if name == "__setitem__" else result)
        if outputs:
            self._note_producers(outputs, self._producers_of((args, kwargs)))
            macs = function_macs(name, args, result)
            self._macs = None if macs is None or self._macs is None else self._macs + macs
        return result

    def _switch(self, on: bool) -> None:
        self._is_on = on
        if on:
            self.__enter__()
        else:
            self.__exit__(None, None, None)

    def _add_layer(self, name: str, producers: set[str]) -> set[str]:
        """Connects the layer, and returns the producers of its output."""
        rank = self._ranks.setdefault(name, len(self._ranks))
        earlier = {producer for producer in producers if self._ranks[producer] < rank}
        for producer in sorted(earlier):
            self._connect(producer, name)
        # A module that is called again would close a cycle, so later layers pass through it instead.
        return producers - earlier | {name}

    def _producers_of(self, value: object) -> set[str]:
        tensors = tensors_in(value)
        if self._is_unwatched and tensors and tensors[0] not in self._producers:
            self._producers[tensors[0]] = self._latest
        return {name for tensor in tensors for name in self._producers.get(tensor, ())}

    def _note_producers(self, value: object, producers: set[str]) -> None:
        for tensor in tensors_in(value):
            self._producers[tensor] = producers


def _must_run_unwatched(module: Any) -> bool:
    return _checks_for_modes(module.__class__) or torch_calls.is_compiled(module) or has_formula(module)


@lru_cache(maxsize=1024)
def _checks_for_modes(module_type: type) -> bool:
    """PyTorch's transformer modules, for example, leave their fused path if `has_torch_function` is true."""
    methods = (
        value for cls in module_type.__mro__ for value in vars(cls).values() if inspect.isfunction(value)
    )
    codes = (getattr(inspect.unwrap(method), "__code__", method.__code__) for method in methods)
    return any(name.startswith("has_torch_function") for code in codes for name in code.co_names)
