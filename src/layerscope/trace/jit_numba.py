"""Compiles a kernel with Numba, into machine code that runs without Numba."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from layerscope.trace.unaligned import number_at

Function = Callable[..., Any]
# NumPy's error model raises no exception for a division by zero.
_OPTIONS = {"forceinline": True, "error_model": "numpy"}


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
        _ = data[at + size - 1]  # costs nothing, and lets a bounds check see the read
        if size == 8:
            return _load64(data, at, big_endian)
        if size == 4:
            return _load32(data, at, big_endian)
        return _load16(data, at, big_endian) if size else 0

    return read


overload(number_at, jit_options=_OPTIONS)(_number_at)


@cache
def register(helper: Function) -> None:
    register_jitable(**_OPTIONS)(helper)


def machine_code(
    function: Function,
    helpers: Sequence[Function],
    signature: Sequence[tuple[str, int]],
    result_count: int,
    name: str,
    target_machine: Any,
) -> tuple[Any, bytes | None]:
    """Returns a C function `name(pointers, dimensions, results)`, and an object file that holds it.

    There is no object file if the code needs Numba's runtime.
    """
    for helper in (*helpers, function):
        register(helper)
    compiled = _entry(function, signature, result_count)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    # Once they are internal, LLVM drops the parts of Numba's runtime that the kernel does not call.
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    if any(each.is_declaration and not each.name.startswith("llvm.") for each in module.functions):
        return compiled, None
    return compiled, target_machine.emit_object(module)


def _entry(function: Function, signature: Sequence[tuple[str, int]], result_count: int) -> Any:
    """Compiles a C function that makes the kernel's arguments from pointers, and stores its results."""
    arguments, first = [], 0
    for index, (code, dimensions) in enumerate(signature):
        shape = "".join(f"dimensions[{at}], " for at in range(first, first + dimensions))
        array = f"carray(pointers[{index}], ({shape or '1,'}), np.{np.dtype(code).type.__name__})"
        arguments.append(array if dimensions else f"{array}[0]")
        first += dimensions
    stored = ", ".join(f"results[{index}]" for index in range(result_count)) or "_"
    scope = {"carray": numba.carray, "np": np, "kernel": function, "__name__": __name__}
    exec(f"def entry(pointers, dimensions, results): {stored} = kernel({', '.join(arguments)})", scope)
    pointers, integers = numba.types.CPointer(numba.types.voidptr), numba.types.CPointer(numba.int64)
    return numba.cfunc(numba.void(pointers, integers, integers))(scope["entry"])
