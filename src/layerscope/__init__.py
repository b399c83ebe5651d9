"""The open profiler for neural networks on Arm devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.errors import InputError as InputError
    from layerscope.errors import LayerscopeError as LayerscopeError

__version__ = "0.1.0"

# Loaded on first use, so that a profiled program never pays for NumPy or Polars.
_HOMES = {
    "InputError": "errors",
    "LayerscopeError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"layerscope.{_HOMES[name]}"), name)
    return value


def __dir__() -> "list[str]":
    return __all__
