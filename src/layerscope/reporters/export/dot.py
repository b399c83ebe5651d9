"""The graph of layers in Graphviz's language, with the report's times."""

import mmap
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from textwrap import wrap
from typing import BinaryIO

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.text import counted, duration, printable, shapes_text
from layerscope.trace.model import Role, Timing

_NAME_WIDTH, _NAME_LINES = 48, 8
_START = b'digraph layers {\n  node [shape=box, style="rounded,filled", fontname="sans-serif"];\n'


def write_dot(summary: Summary, file: BinaryIO) -> None:
    file.write(_START)
    file.writelines(f"{line}\n".encode() for line in _graph(summary))


def is_our_dot(content: mmap.mmap) -> bool:
    return content[: len(_START)] == _START


def _graph(summary: Summary) -> Iterator[str]:
    problems = (line for each in summary.trace.problems for line in wrap(f"problem: {each.message}", 120))
    yield f'  graph [fontname="sans-serif", labelloc=t, label={_quoted(*problems)}];'
    for network in summary.networks:
        yield f"  subgraph cluster_{network.network} {{"
        yield f"    label={_quoted(*wrap(network.name, 120))};"
        yield from (f"    {line};" for line in _network(network))
        yield "  }"
    yield "}"


def _network(network: NetworkSummary) -> Iterator[str]:
    edges = dict.fromkeys(network.connections)
    shown = {layer.layer: layer for layer in network.layers if layer.role != Role.CONSTANT}
    constants = Counter(consumer for producer, consumer in edges if producer not in shown)
    ranked = {row: layer.typical_ns or 0 for row, layer in shown.items() if layer.share is not None}
    longest_ns = max(ranked.values(), default=0) or 1
    for row, layer in shown.items():
        saturation = 0.7 * ranked.get(row, 0) / longest_ns
        yield f'n{row} [label={_quoted(*_label(layer, constants[row]))}, fillcolor="0.08 {saturation:.3f} 1"]'
    if edges:
        yield from (f"n{a} -> n{b}" for a, b in edges if a in shown and b in shown)
    else:
        outermost = (row for row, layer in shown.items() if layer.parent is None)
        yield from (f"n{a} -> n{b} [style=dashed]" for a, b in pairwise(outermost))
    for row, layer in shown.items():
        if layer.parent in shown:
            yield f"n{layer.parent} -> n{row} [style=dotted, arrowhead=none]"


def _label(layer: LayerSummary, constants: int) -> Iterator[str]:
    yield from wrap(printable(layer.name or "unnamed layer"), _NAME_WIDTH, max_lines=_NAME_LINES)
    time = None if layer.stats.typical_ns is None else duration(layer.stats.typical_ns)
    if time and layer.timing == Timing.QUEUE:
        time += " to queue"
    shapes = shapes_text(layer.output_shapes or ())
    if details := ", ".join(filter(None, (layer.backend, shapes, time))):
        yield from wrap(details, _NAME_WIDTH, max_lines=_NAME_LINES)
    if constants:
        yield f"with {counted(constants, 'constant')}"


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities even in a plain string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'
