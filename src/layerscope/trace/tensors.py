"""Tensors and their sizes in bytes."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from layerscope.trace.macs import element_bytes, storable

UNKNOWN_SHAPE = (-1,)

_BITS_UNDER_A_BYTE = {"int2": 2, "int4": 4, "uint4": 4}


class Tensor(NamedTuple):
    shape: Sequence[int] = UNKNOWN_SHAPE  # -1 stands for a length that is not known
    data_type: str | None = None  # such as float32
    is_constant: bool = False

    @property
    def is_known(self) -> bool:
        return min(self.shape, default=0) >= 0

    @property
    def size(self) -> int | None:
        """In bytes, if its shape and type are known."""
        data_type = self.data_type or ""
        bits = _BITS_UNDER_A_BYTE.get(data_type) or 8 * (element_bytes(data_type) or 0)
        return (prod(self.shape) * bits + 7) // 8 if bits and self.is_known else None


def total_bytes(tensors: Iterable[Tensor]) -> int | None:
    """Returns None unless every shape and type is known."""
    total = 0
    for tensor in tensors:
        if (size := tensor.size) is None:
            return None
        total += size
    return storable(total)


def size_columns(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[str, Any]:
    """Returns the columns of `layers` that follow from an operator's tensors."""
    return {
        "input_shapes": [list(tensor.shape) for tensor in inputs],
        "output_shapes": [list(tensor.shape) for tensor in outputs],
        "data_type": next((each.data_type for each in (*outputs, *inputs) if each.data_type), None),
        "weight_bytes": total_bytes(tensor for tensor in inputs if tensor.is_constant),
        "activation_bytes": total_bytes([*(each for each in inputs if not each.is_constant), *outputs]),
    }
