"""The types and shapes that a profile lists for a node's inputs and outputs."""

from functools import lru_cache
from math import prod
from typing import Annotated, NamedTuple

import msgspec

from layerscope.trace.macs import RANK_LIMIT, element_bytes

_Dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
_Shape = Annotated[tuple[_Dimension, ...], msgspec.Meta(max_length=RANK_LIMIT)]
_TENSORS = msgspec.json.Decoder(list[dict[str, _Shape]], strict=False)


class ListedTensor(NamedTuple):
    data_type: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes, or 0 if the type is not known."""
        return prod(self.shape) * (element_bytes(self.data_type) or 0)


@lru_cache(maxsize=4096)
def tensors_of(text: bytes) -> tuple[ListedTensor, ...]:
    """Parses a list such as `[{"float":[1,8]}]`. It omits weights that the provider has repacked."""
    try:
        return tuple(ListedTensor(*item) for tensor in _TENSORS.decode(text) for item in tensor.items())
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ()
