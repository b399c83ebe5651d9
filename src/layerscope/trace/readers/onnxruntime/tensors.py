"""The types and shapes that a profile lists for a node's inputs and outputs."""

from functools import lru_cache
from typing import Annotated

import msgspec

from layerscope.trace.json_values import JSON_ERRORS
from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.tensors import Tensor

_Dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
_Shape = Annotated[tuple[_Dimension, ...], msgspec.Meta(max_length=RANK_LIMIT)]
_TENSORS = msgspec.json.Decoder(list[dict[str, _Shape]], strict=False)


@lru_cache(maxsize=4096)
def tensors_of(text: bytes) -> tuple[Tensor, ...]:
    """Parses a list such as `[{"float":[1,8]}]`. It omits weights that the provider has repacked."""
    try:
        return tuple(Tensor(shape, kind) for each in _TENSORS.decode(text) for kind, shape in each.items())
    except JSON_ERRORS:
        return ()
