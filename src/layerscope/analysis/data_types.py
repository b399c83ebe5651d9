"""The kinds of number that a network computes with, named in the same way for every runtime."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerscope.trace.macs import element_bytes
from layerscope.trace.model import Role

# Wider integers are indices and shapes, which a float model has too.
_WIDEST_QUANTIZED_BYTES = 2


def data_types(layers: Iterable[Mapping[str, Any]]) -> str | None:
    """Takes rows of `Trace.layers`, and returns a text such as `float32 int8`, or None if none is known."""
    names = {row["data_type"].lower() for row in layers if row["data_type"] and row["role"] == Role.COMPUTE}
    return " ".join(sorted(set(filter(None, map(_plain_name, names))))) or None


def _plain_name(name: str) -> str | None:
    size = element_bytes(name)
    if name.startswith("bool"):
        return None
    if size is None or name.startswith("bfloat"):
        return name
    if "float" in name or name in ("half", "double"):
        return f"float{8 * size}"
    return f"int{8 * size}" if size <= _WIDEST_QUANTIZED_BYTES else None
