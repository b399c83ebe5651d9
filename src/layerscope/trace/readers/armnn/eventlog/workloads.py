"""What an event's label says about its layer: `Conv2D:0:3_NeonConvolution2dWorkload_Execute`."""

import re
from functools import lru_cache

from layerscope.trace.operators import canonical_operator, operator_family
from layerscope.trace.readers.armnn.names import KNOWN_OPERATORS, infer_operator
from layerscope.trace.readers.armnn.runtime import BACKEND_OF_PREFIX

_GENERIC = {"CopyMemGeneric": "MemCopy", "ImportMemGeneric": "MemImport", "SyncMemGeneric": "MemSync"}
# Several operators use these, so the layer's name may be more exact.
_SHARED_WORKLOADS = (None, "ElementwiseBinary", "ElementwiseUnary", "Pad", "Pooling2D", "Reshape", "Split")
# Older releases have a workload for each data type.
_DATA_TYPE = re.compile(r"(?<=[a-z0-9])(Float(16|32)?|Uint8)$")
_WORD_START = re.compile(r"(?<=.)(?=[A-Z]|$)")


@lru_cache(maxsize=1024)  # without the names of layers, labels repeat
def describe(label: str) -> tuple[str, str | None, str | None]:
    """Returns the layer's name, operator and backend. A layer without a name goes by its workload's."""
    name, _, workload = label.removesuffix("_Execute").rpartition("_")
    known = _workload(workload)
    if known is None:
        name = label.removesuffix("_Execute") or label
        return name, infer_operator(name), None
    operator, backend = known
    if name and operator in _SHARED_WORKLOADS:
        inferred = infer_operator(name)
        if inferred and operator in (None, operator_family(inferred)):
            operator = inferred
    return name or label.removeprefix("_"), operator, backend


@lru_cache(maxsize=1024)
def _workload(workload: str) -> tuple[str | None, str | None] | None:
    """Returns the operator and the backend, or None if this is not the name of a workload."""
    if workload in _GENERIC:
        return _GENERIC[workload], None
    if not workload.endswith("Workload") or len(workload) > 100:
        return None
    if workload == "RefFloatWorkload":  # Arm NN's misprint
        return "Floor", "CpuRef"
    stem = _DATA_TYPE.sub("", workload.removesuffix("Workload"))
    splits = [(stem[: word.start()], stem[word.start() :]) for word in _WORD_START.finditer(stem)]
    # A vendor's prefix is whatever stands before a known operator, or else the first word.
    candidates = (
        [split for split in splits if split[0] in BACKEND_OF_PREFIX]
        or [split for split in splits if split[1] in KNOWN_OPERATORS]
        or splits
    )
    if not candidates:
        return None
    prefix, layer_type = candidates[0]
    operator = canonical_operator(layer_type) or None
    return operator, BACKEND_OF_PREFIX.get(prefix, prefix)
