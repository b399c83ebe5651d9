"""Hot loops that run compiled on large inputs, and as plain Python on small ones.

A kernel takes numbers and contiguous arrays. It allocates nothing, raises nothing, and indexes arrays without
slicing them. Its annotation says whether it returns nothing, an integer or a tuple of integers.
"""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Signature = tuple[tuple[str, int], ...]  # each argument's NumPy type code and number of dimensions

# The loop steps from which it pays to load a kernel from the cache, and to compile one for the cache.
_FIRST_KERNEL = 30_000, 100_000
_LATER_KERNELS = 500, 10_000

HELPERS: list[Callable[..., Any]] = []
_lock = threading.Lock()


def inlined(function: F) -> F:
    """Marks a function that kernels call."""
    HELPERS.append(function)
    return function


class Kernel(Generic[P, R]):
    _thresholds = _FIRST_KERNEL
    _can_compile = True

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self._loaded: dict[Signature, Callable[..., Any] | None] = {}  # None: it is not in the cache
        self._steps = 0

    def sized(self, steps: int) -> Callable[P, R]:
        """Returns the faster form for a job of about that many loop steps. Small jobs add up."""
        self._steps += steps
        worth_loading, worth_compiling = Kernel._thresholds
        if self._steps <= worth_loading:
            return self.uncompiled
        return self.compiled if self._steps > worth_compiling else partial(self._run, False)

    def uncompiled(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # A memoryview gives plain integers, several times as fast as an array gives its scalars.
        views: Any = (arg.data if isinstance(arg, np.ndarray) else arg for arg in args)
        return self.function(*views, **kwargs)

    def compiled(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(True, *args, **kwargs)

    def _run(self, may_compile: bool, /, *args: P.args, **kwargs: P.kwargs) -> R:
        arrays = [np.asarray(arg) for arg in args]
        signature = tuple((array.dtype.char, array.ndim) for array in arrays)
        with _lock:
            # The cache is searched only once. After that, only compiling can help.
            is_worth_trying = may_compile or signature not in self._loaded
            if not self._loaded.get(signature) and is_worth_trying and Kernel._can_compile:
                self._load(signature, may_compile)
        loaded = self._loaded.get(signature)
        if loaded is None or not all(array.flags.c_contiguous for array in arrays):
            return self.uncompiled(*args, **kwargs)
        result: R = loaded(arrays)
        return result

    def _load(self, signature: Signature, may_compile: bool) -> None:
        try:
            from layerscope.trace.jit_cache import load_kernel

            self._loaded[signature] = load_kernel(self.function, HELPERS, signature, may_compile)
            if self._loaded[signature]:
                Kernel._thresholds = _LATER_KERNELS
        except (ImportError, OSError) as error:
            Kernel._can_compile = False
            logging.getLogger("layerscope").warning(
                "Numba cannot be loaded (%s), so large inputs are read far more slowly.", error
            )


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(function)
