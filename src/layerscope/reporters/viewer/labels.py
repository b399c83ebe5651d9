"""What the page calls each layer and block. Every label differs from the others of its network."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from layerscope.analysis.blocks import TOP_LEVEL, block_of
from layerscope.text import layer_labels
from layerscope.trace.load import backend_named

_TABLE_LETTERS, _NODE_LETTERS = 300, 48


def add_labels(layers: Sequence[dict[str, Any]], name_suffix: str) -> None:
    """Gives the layers of one network a `label` for tables, a `short` one for the graph, and their block."""
    names = {layer["layer"]: layer["name"] for layer in layers}
    labels = layer_labels(names, _TABLE_LETTERS)
    short = layer_labels({row: name.removesuffix(name_suffix) for row, name in names.items()}, _NODE_LETTERS)
    # Layers that all have the same name are repeats of one operator, and no block.
    block_of_name = {name: block_of(name, fold=False) for name in names.values()}
    short_blocks = _short_blocks(block_of_name.values())
    for layer in layers:
        row, backend = layer["layer"], layer["backend"]
        layer.update(label=labels[row], short=short[row])
        layer["short_backend"] = backend and (backend_named(backend).short_name or backend)
        if (block := block_of_name[names[row]]) in short_blocks:
            layer.update(block=block, short_block=short_blocks[block])


def _short_blocks(blocks: Iterable[str]) -> dict[str, str]:
    """A label for each block that has several layers."""
    shared = [block for block, layers in Counter(blocks).items() if layers > 1 and block != TOP_LEVEL]
    return dict(zip(shared, layer_labels(dict(enumerate(shared)), _NODE_LETTERS).values(), strict=True))
