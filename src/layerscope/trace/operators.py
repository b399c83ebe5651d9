"""Infers a layer's operator from its name, since the pipe does not carry it."""

import re

from layerscope.trace.model import Role

# The TFLite parser writes Operator:subgraph:index, and the delegate Operator:index.
_NUMBERED = re.compile(r"([A-Za-z][A-Za-z0-9_]*)(?::\d+){1,2}(:[A-Z][A-Z0-9_]*)?")
# The optimiser's copies and imports between backends: [ producer (slot) -> consumer (slot) ].
_BETWEEN_BACKENDS = re.compile(r"\[ .* \(\d+\) -> .* \(\d+\) \]", re.DOTALL)


def infer_operator(name: str) -> str | None:
    if name.startswith("Constant:"):
        return "Constant"
    if name.startswith("fused-"):
        name = name.rpartition("-into-")[2]
    elif name.endswith(") ]") and _BETWEEN_BACKENDS.fullmatch(name):
        return "MemCopy"
    match = _NUMBERED.fullmatch(name)
    if match is None:
        return None
    return "Activation" if match[2] else match[1]


def role_of(operator: str | None) -> Role:
    return {"Constant": Role.CONSTANT, "MemCopy": Role.COPY}.get(operator or "", Role.COMPUTE)
