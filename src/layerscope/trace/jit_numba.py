"""The Numba side of `jit`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from layerscope.trace.jit import number_at

# Without its runtime Numba counts no references to arrays, which would cost more than the loops do.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def _unaligned_load(size: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, at, big_endian = args
        start = context.make_array(signature.args[0])(context, builder, data).data
        word = ir.IntType(8 * size)
        value = builder.load(builder.bitcast(builder.gep(start, [at]), word.as_pointer()), align=1)
        # Numba runs on little-endian machines only.
        return builder.zext(builder.select(big_endian, builder.bswap(value), value), ir.IntType(64))

    def load(_context: Any, data: Any, at: Any, big_endian: Any) -> Any:
        return numba.int64(data, numba.int64, numba.boolean), lower

    return intrinsic(load)


_load16, _load32, _load64 = map(_unaligned_load, (2, 4, 8))


def _number_at(data, at, size, big_endian):  # type: ignore[no-untyped-def]
    def read(data, at, size, big_endian):  # type: ignore[no-untyped-def]
        _ = data[at + size - 1]  # costs nothing, and lets NUMBA_BOUNDSCHECK see the read
        if size == 8:
            return _load64(data, at, big_endian)
        if size == 4:
            return _load32(data, at, big_endian)
        return _load16(data, at, big_endian) if size else 0

    return read


overload(number_at, jit_options={**_OPTIONS, "forceinline": True})(_number_at)


def compile_kernel(function: Callable[..., Any], new_helpers: Iterable[Callable[..., Any]]) -> Any:
    for helper in new_helpers:
        register_jitable(forceinline=True, **_OPTIONS)(helper)
    try:
        compiled = numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return numba.njit(function, nogil=True, **_OPTIONS)
    # Before it reads its cache, Numba imports all that it would need to compile, which takes as long as
    # scanning 400 MB. Kernels need none of it to run, and compiling imports it anyway.
    with suppress(AttributeError):
        compiled._cache.load_overload = partial(_load_cached, compiled._cache._load_overload)
    return compiled


def _load_cached(load: Callable[..., Any], *key: Any) -> Any:
    try:
        return load(*key)
    except OSError:
        return None
