"""Sets of layers that are read together: those of one operator, or of one block of the model."""

import re

from layerscope.trace.model import Role

LAYER_GROUPINGS = ("operator", "block")
TOP_LEVEL, UNKNOWN_OPERATOR = "(top level)", "unknown"

# The number of a repeated part: layer.3, block_3, Conv2D:0:3 or a bare 3. The 2 of Conv2D is not one.
_INDEX = re.compile(r"(?<![^\W_])\d+(?::\d+)*(?![^\W_])")
_DEPTH_WITHOUT_INDEX = 2


def layer_key(by: str, name: str, operator: str | None, role: str) -> str:
    """Returns the name of the layer's set. `by` is one of `LAYER_GROUPINGS`."""
    is_end = role in (Role.INPUT, Role.OUTPUT)
    if by == "operator":
        return operator or (role.title() if is_end else UNKNOWN_OPERATOR)
    return f"({role}s)" if is_end or role == Role.CONSTANT else block_of(name)


def block_of(name: str, fold: bool = True) -> str:
    """Returns the start of a layer's name, up to the part that follows the first repeated one.

    `/encoder/layer.3/attention/self/MatMul` is in `encoder/layer.*/attention`, and `h.3.mlp.c_fc` is in
    `h.*.mlp`. Without `fold`, each repetition keeps its number and is a block of its own.
    """
    if "/" in name:
        # A path ends in the operator's own name. A path of modules, with dots, does not.
        separator, parts = "/", [part for part in name.split("/") if part][:-1]
    else:
        separator, parts = ".", name.split(".")
    repeated = (depth for depth, part in enumerate(parts) if _INDEX.search(part))
    first_repeated = next(repeated, None)
    depth = _DEPTH_WITHOUT_INDEX if first_repeated is None else first_repeated + 2
    block = separator.join(parts[:depth]) or TOP_LEVEL
    return _INDEX.sub("*", block) if fold else block
