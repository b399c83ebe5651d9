"""Collects the operators of a model file into a Trace."""

from collections.abc import Hashable, Iterable, Sequence

from layerscope.errors import InputError
from layerscope.text import listed
from layerscope.trace.model import Problem, ProblemKind, Process, Trace, table, table_of_rows
from layerscope.trace.model_facts import Row
from layerscope.trace.source import OpenFile

OPERATOR_LIMIT = 200_000
_KINDS_NAMED = 5


class ModelGraphs:
    """Each graph of the model, such as the body of a loop, is a network."""

    def __init__(self, file: OpenFile, format: str) -> None:
        if file.options.input_shapes and format != "onnx":
            raise InputError(
                f"{file.name}: the sizes of a .{format} model cannot be worked out for other input shapes; "
                "--shape is for .onnx models"
            )
        self._process = Process(file.name, format, runtime="models")
        self._names: list[str | None] = []
        self._layers: list[Row] = []
        self._connections: list[tuple[int, int]] = []
        self._writer_of: dict[Hashable, int] = {}

    def begin(self, name: str) -> None:
        self._names.append(name or None)
        self._writer_of = {}

    def add(self, layer: Row, reads: Iterable[Hashable], writes: Iterable[Hashable]) -> None:
        """`reads` and `writes` identify tensors within the graph."""
        network, row = len(self._names) - 1, len(self._layers)
        if max(network, row) >= OPERATOR_LIMIT:
            raise InputError(f"{self._process.source}: the model has over {OPERATOR_LIMIT:,} operators")
        self._layers.append(layer | {"network": network})
        for producer in {self._writer_of[each] for each in reads if each in self._writer_of}:
            self._connections.append((producer, row))
        self._writer_of.update(dict.fromkeys(writes, row))

    def trace(self, problems: Sequence[Problem] = ()) -> Trace:
        if not self._layers:
            raise InputError(f"{self._process.source}: the model has no operators")
        uncounted = sorted({layer["operator"] for layer in self._layers if layer["macs"] is None})
        if uncounted:
            kinds = listed(uncounted, _KINDS_NAMED)
            message = f"The totals leave out the MACs of {kinds}, which cannot be counted from the file."
            problems = [*problems, Problem(ProblemKind.ASSUMED, message)]
        trace = model_trace(self._process, self._names, self._layers, self._connections)
        return trace.with_problems(*problems)


def model_trace(
    process: Process, names: list[str | None], layers: list[Row], connections: list[tuple[int, int]]
) -> Trace:
    """`names` are those of the graphs, and `connections` are pairs of rows of `layers`."""
    pairs = [{"network": layers[a]["network"], "producer": a, "consumer": b} for a, b in connections]
    return Trace(
        (process,),
        networks=table("networks", {"name": names}, process=0),
        layers=table_of_rows("layers", layers),
        connections=table_of_rows("connections", pairs),
    )
