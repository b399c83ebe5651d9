"""Sets of layers that are read together: those of one operator, or of one block of the model."""

import re

from layerscope.trace.model import Role

LAYER_GROUPINGS = ("operator", "block")
TOP_LEVEL, UNKNOWN_OPERATOR = "(top level)", "unknown"

# The number of a repeated part: layer.3, block_3, Conv2D:0:3 or a bare 3. The 2 of Conv2D is not one.
_INDEX = re.compile(r"(?<![^\W_])\d+(?::\d+)*(?![^\W_])")
_DEPTH_WITHOUT_INDEX = 2
_BLOCK_OF_ROLE: dict[str, str] = {
    Role.INPUT: "(inputs)",
    Role.OUTPUT: "(outputs)",
    Role.CONSTANT: "(constants)",
}
_OPERATOR_OF_ROLE: dict[str, str] = {Role.INPUT: "Input", Role.OUTPUT: "Output"}


def layer_key(by: str, name: str, operator: str | None, role: str) -> str:
    """Returns the name of the layer's set. `by` is one of `LAYER_GROUPINGS`."""
    if by == "operator":
        return operator or _OPERATOR_OF_ROLE.get(role, UNKNOWN_OPERATOR)
    return _BLOCK_OF_ROLE.get(role) or block_of(name)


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
    if len(parts) > _DEPTH_WITHOUT_INDEX:
        depths = (depth + 2 for depth, part in enumerate(parts) if _INDEX.search(part))
        parts = parts[: next(depths, _DEPTH_WITHOUT_INDEX)]
    block = separator.join(parts) or TOP_LEVEL
    return _INDEX.sub("*", block) if fold else block
