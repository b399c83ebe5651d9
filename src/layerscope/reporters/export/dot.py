"""The graph of layers in Graphviz's language, with the report's times."""

import mmap
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from textwrap import wrap
from typing import Any, BinaryIO

import polars as pl

from layerscope.analysis.summary import Summary
from layerscope.text import counted, duration, printable
from layerscope.trace.model import Role, Timing

_NAME_WIDTH, _NAME_LINES = 48, 8
_START = b'digraph layers {\n  node [shape=box, style="rounded,filled", fontname="sans-serif"];\n'


def write_dot(summary: Summary, file: BinaryIO) -> None:
    file.write(_START)
    file.writelines(f"{line}\n".encode() for line in _graph(summary))


def is_our_dot(content: mmap.mmap) -> bool:
    return content[: len(_START)] == _START


def _graph(summary: Summary) -> Iterator[str]:
    trace = summary.trace
    problems = (line for problem in trace.problems for line in wrap(f"problem: {problem.message}", 120))
    yield f'  graph [fontname="sans-serif", labelloc=t, label={_quoted(*problems)}];'
    connections = trace.connections.unique(maintain_order=True).partition_by("network", as_dict=True)
    layers = trace.layers.partition_by("network", as_dict=True)
    for network in summary.networks:
        key = (network.network,)
        yield f"  subgraph cluster_{network.network} {{"
        yield f"    label={_quoted(*wrap(network.name, 120))};"
        times_ns = {each.layer: each.typical_ns or each.stats.median_ns for each in network.layers}
        lines = _network(layers.get(key, trace.layers.clear()), connections.get(key), times_ns)
        yield from (f"    {line};" for line in lines)
        yield "  }"
    yield "}"


def _network(
    layers: pl.DataFrame, connections: pl.DataFrame | None, times_ns: Mapping[int, int | None]
) -> Iterator[str]:
    shown = {row["layer"]: row for row in layers.to_dicts() if row["role"] != Role.CONSTANT}
    edges = [] if connections is None else connections.select("producer", "consumer").rows()
    constants = Counter(consumer for producer, consumer in edges if producer not in shown)
    ranked = {
        layer: times_ns.get(layer) or 0
        for layer, row in shown.items()
        if row["role"] != Role.WAIT and row["timing"] != Timing.QUEUE
    }
    longest_ns = max(ranked.values(), default=0) or 1
    for layer, row in shown.items():
        label = _quoted(*_label(row, times_ns.get(layer), constants[layer]))
        saturation = 0.7 * ranked.get(layer, 0) / longest_ns
        yield f'n{layer} [label={label}, fillcolor="0.08 {saturation:.3f} 1"]'
    if edges:
        yield from (f"n{a} -> n{b}" for a, b in edges if a in shown and b in shown)
    else:
        in_turn = (layer for layer, row in shown.items() if row["parent"] is None)
        yield from (f"n{a} -> n{b} [style=dashed]" for a, b in pairwise(in_turn))
    for layer, row in shown.items():
        if row["parent"] in shown:
            yield f"n{row['parent']} -> n{layer} [style=dotted, arrowhead=none]"


def _label(layer: Mapping[str, Any], time_ns: int | None, constants: int) -> Iterator[str]:
    yield from wrap(printable(layer["name"] or "unnamed layer"), _NAME_WIDTH, max_lines=_NAME_LINES)
    time = None if time_ns is None else duration(time_ns)
    if time and layer["timing"] == Timing.QUEUE:
        time += " to queue"
    shapes = " ".join("x".join(map(str, shape)) for shape in layer["output_shapes"] or ())
    if details := ", ".join(filter(None, (layer["backend"], shapes, time))):
        yield from wrap(details, _NAME_WIDTH, max_lines=_NAME_LINES)
    if constants:
        yield f"with {counted(constants, 'constant')}"


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities even in a plain string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'
