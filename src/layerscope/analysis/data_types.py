"""The kinds of number that a network computes with, named in the same way for every runtime."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerscope.trace.macs import element_bytes
from layerscope.trace.model import Role

# Wider integers are indices and shapes, which a float model has too.
_WIDEST_QUANTIZED_BYTES = 2


def data_types(layers: Iterable[Mapping[str, Any]]) -> str | None:
    """Takes rows of `Trace.layers`, and returns a text such as `float32 int8`, or None if none is known."""
    names = {row["data_type"] for row in layers if row["data_type"] and row["role"] == Role.COMPUTE}
    return " ".join(sorted(set(filter(None, map(_kind_of_number, names))))) or None


def usual_type_name(name: str) -> str:
    """Runtimes spell floats in several ways: `float` and `Float32` both become `float32`."""
    name, size = name.lower(), element_bytes(name)
    is_float = ("float" in name and not name.startswith("bfloat")) or name in ("half", "double")
    return f"float{8 * size}" if is_float and size else name


def _kind_of_number(name: str) -> str | None:
    name, size = usual_type_name(name), element_bytes(name)
    if name.startswith("bool"):
        return None
    if size is None or "float" in name:
        return name
    return f"int{8 * size}" if size <= _WIDEST_QUANTIZED_BYTES else None
