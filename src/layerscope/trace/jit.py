"""Hot loops that run compiled on large inputs, and as they are on small ones.

Importing Numba takes longer than a small capture takes to read, so nothing here does until it pays.
A kernel takes numbers and contiguous arrays, allocates nothing, and indexes arrays without slicing them.
"""

import struct
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# Uncompiled, this many loop steps take about as long as loading Numba, or as loading one more kernel.
_STEPS_WORTH_NUMBA = 100_000
_STEPS_WORTH_KERNEL = 10_000

_helpers: list[Callable[..., Any]] = []
_lock = threading.Lock()
_numba_loaded = False
_NUMBERS = {
    (size, big): struct.Struct("<>"[big] + code).unpack_from
    for size, code in ((2, "H"), (4, "I"), (8, "q"))
    for big in (False, True)
}


def number_at(data: Any, at: int, size: int, big_endian: bool) -> int:
    """Reads 0, 2, 4 or 8 bytes, whose bounds the caller has checked. Only 8 bytes are signed."""
    return _NUMBERS[size, big_endian](data, at)[0] if size else 0


def inlined(function: F) -> F:
    """Marks a function that kernels call."""
    _helpers.append(function)
    return function


class Kernel(Generic[P, R]):
    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._compiled: Callable[P, R] | None = None
        self._steps = 0

    def sized(self, steps: int) -> Callable[P, R]:
        """Returns the faster form for a job of about that many loop steps. Small jobs add up."""
        self._steps += steps
        worth = _STEPS_WORTH_KERNEL if _numba_loaded else _STEPS_WORTH_NUMBA
        return self.compiled if self._steps > worth else self.uncompiled

    def uncompiled(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # A memoryview gives plain integers, several times as fast as an array gives its scalars.
        views: Any = (arg.data if isinstance(arg, np.ndarray) else arg for arg in args)
        return self._function(*views, **kwargs)

    @property
    def compiled(self) -> Callable[P, R]:
        global _numba_loaded
        with _lock:
            if self._compiled is None:
                from layerscope.trace.jit_numba import compile_kernel

                self._compiled = compile_kernel(self._function, _helpers)
                _helpers.clear()
                _numba_loaded = True
            return self._compiled


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(function)
