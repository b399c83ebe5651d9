"""Keeps the machine code of kernels on disk, and calls it.

Importing Numba and reading its own cache takes as long as decoding 500 MB. Machine code needs only LLVM.
"""

import ctypes
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

import llvmlite.binding as llvm
import numpy as np

Function = Callable[..., Any]
Signature = Sequence[tuple[str, int]]

_HERE = Path(__file__).parent
_USER_CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
FOLDERS = [_HERE / "__pycache__", Path(_USER_CACHE, "layerscope")]
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_in_use: list[Any] = []  # Numba may free the code of a function that has no reference

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_CPU = llvm.get_host_cpu_name(), ""
with suppress(RuntimeError):  # LLVM cannot list the features on every system
    _CPU = _CPU[0], llvm.get_host_cpu_features().flatten()


def load_kernel(
    function: Function, helpers: Sequence[Function], signature: Signature, may_compile: bool
) -> Function | None:
    """Returns a function that takes the kernel's arguments as a list of arrays. It releases the GIL."""
    returned = get_type_hints(function)["return"]
    result_count = 1 if returned is int else len(get_args(returned))
    name = _name(function, helpers, signature)
    if code := _read(name):
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        entry = ctypes.CFUNCTYPE(None)(_engine().get_function_address(name))
    elif may_compile:
        from layerscope.trace.jit_numba import machine_code

        compiled, code = machine_code(function, helpers, signature, result_count, name, _target_machine())
        entry = ctypes.CFUNCTYPE(None)(compiled.address)
        _in_use.append(compiled)
        if code:
            _write(name, code)
    else:
        return None

    def call(arrays: list[Any]) -> Any:
        results = (ctypes.c_int64 * result_count)()
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        dimensions = np.array([size for array in arrays for size in array.shape], np.int64)
        entry(pointers, dimensions.ctypes, results)
        return results[0] if returned is int else tuple(results) or None

    return call


def _target_machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_CPU, opt=3, jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


def _name(function: Function, helpers: Sequence[Function], signature: Signature) -> str:
    """Changes with everything that the machine code depends on."""
    visible = list(function.__globals__.values())
    sources = [function, *(helper for helper in helpers if any(helper is value for value in visible))]
    paths = {_HERE / "jit_numba.py", *(Path(source.__code__.co_filename) for source in sources)}
    constants = [value for value in visible if isinstance(value, int)]
    digest = hashlib.sha256(repr((signature, constants, _CPU, llvm.llvm_version_info)).encode())
    for text in sorted(path.read_bytes() for path in paths):
        digest.update(text)
    return f"kernel_{function.__name__}_{digest.hexdigest()[:24]}"


def _read(name: str) -> bytes | None:
    for folder in FOLDERS:
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
            # Damaged code would crash the process.
            if hashlib.sha256(code).digest() == checksum:
                return code
    return None


def _write(name: str, code: bytes) -> None:
    """If no folder can be written, the next process compiles the kernel again."""
    for folder in FOLDERS:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(hashlib.sha256(code).digest() + code)
            return
