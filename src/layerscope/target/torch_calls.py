"""Passes each call of a PyTorch module to whoever watches that module.

It wraps `Module.__call__`, and leaves the modules themselves alone. PyTorch's own hooks are not enough: those
of a module switch its fused path off, and the global ones see no keyword inputs and no compiled module.
"""

from __future__ import annotations

from typing import Any, Callable, Dict, Optional, Tuple

import torch
from torch.compiler import is_compiling
from torch.jit import is_tracing

Args = Tuple[Any, ...]
Keywords = Dict[str, Any]
# Runs a module with `plain_call`, and returns its output.
Caller = Callable[[Any, Args, Keywords], Any]
# Returns the caller of a module, or None for a module that it does not watch.
Watcher = Callable[[Any], Optional[Caller]]

plain_call = torch.nn.Module.__call__
_watchers: tuple[Watcher, ...] = ()
_is_wrapped = False
# PyTorch has no public functions for these.
_compiler = torch._C._dynamo.eval_frame
_active_compiler = getattr(_compiler, "get_eval_frame_callback", lambda: None)
_backward_pass = torch._C._current_graph_task_id


def _watched_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The backward pass calls a module only to recompute a checkpoint, and ends that call with an error.
    if not is_compiling() and _active_compiler() is None and not is_tracing() and _backward_pass() == -1:
        for watcher in _watchers:
            if caller := watcher(module):
                return caller(module, args, kwargs)
    return plain_call(module, *args, **kwargs)


def add_watcher(watcher: Watcher) -> None:
    """If several watch one module, the newest gets its calls."""
    global _watchers, _is_wrapped, plain_call
    _watchers = (watcher, *_watchers)
    if not _is_wrapped:
        plain_call = torch.nn.Module.__call__
        torch.nn.Module.__call__, _is_wrapped = _watched_call, True


def remove_watcher(watcher: Watcher) -> None:
    global _watchers, _is_wrapped
    _watchers = tuple(other for other in _watchers if other != watcher)
    if not _watchers and torch.nn.Module.__call__ is _watched_call:
        torch.nn.Module.__call__, _is_wrapped = plain_call, False


def uncompiled(module: Any) -> Any:
    """Returns the module that `torch.compile` was given, or else the module itself."""
    # Asking any other module would run its own `__getattr__`.
    return module._orig_mod if type(module).__name__ == "OptimizedModule" else module


def is_compiled(module: Any) -> bool:
    return (
        uncompiled(module) is not module
        or getattr(module, "_compiled_call_impl", None) is not None
        or isinstance(module, torch.jit.ScriptModule)
        or hasattr(module.forward, "_torchdynamo_orig_callable")
    )


# Compiled as a function of its own, the wrapper would use up the compiler's limit on recompiling.
if hasattr(_compiler, "set_code_exec_strategy"):
    _skip = _compiler._FrameExecStrategy(_compiler._FrameAction.SKIP, _compiler._FrameAction.DEFAULT)
    _compiler.set_code_exec_strategy(_watched_call.__code__, _skip)
