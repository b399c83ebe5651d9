"""Skims an ONNX file for its graphs. The `onnx` library would read every weight to parse it.

The numbers in this file are the field numbers of onnx.proto.
"""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from layerscope.errors import DecodeError
from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.source import Data
from layerscope.trace.tensors import UNKNOWN_SHAPE, Tensor

DEPTH_LIMIT = 64
_NUMBER, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_TYPES = """
- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128
bfloat16 float8 float8 float8 float8 uint4 int4
""".split()
# Shape inference needs the values of small constants, such as the new shape in a Reshape.
_SMALL = 1024
_TENSOR_VALUES = (4, 5, 6, 7, 9, 10, 11)
# For each kind of message, the fields that can lead to a tensor.
_INNER = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
    "tensor": {},
}


class _Field(NamedTuple):
    number: int
    value: int | None  # of a plain number
    head: int  # where its tag begins
    start: int
    end: int


class OnnxNode(NamedTuple):
    name: str
    operator: str
    domain: str
    inputs: list[str]
    outputs: list[str]


class OnnxGraph(NamedTuple):
    name: str
    nodes: list[OnnxNode]
    constants: dict[str, Tensor]

    def run_order(self) -> list[int]:
        """Returns the places of the nodes, each after those that feed it. Not every file keeps that rule."""
        writer_of = {name: at for at, node in enumerate(self.nodes) for name in node.outputs if name}
        feeders = {
            at: [writer_of[name] for name in node.inputs if name in writer_of]
            for at, node in enumerate(self.nodes)
        }
        if any(feeder > at for at in feeders for feeder in feeders[at]):
            with suppress(CycleError):  # no runtime loads such a model, so its order does not matter
                return list(TopologicalSorter(feeders).static_order())
        return list(feeders)


def declared_tensor(value_type: Any) -> Tensor:
    """Takes a TypeProto of the `onnx` library."""
    declared = value_type.tensor_type
    shape = [each.dim_value if each.HasField("dim_value") else -1 for each in declared.shape.dim]
    has_shape = declared.HasField("shape") and len(shape) <= RANK_LIMIT
    return Tensor(shape if has_shape else UNKNOWN_SHAPE, _data_type(declared.elem_type))


def _data_type(code: int) -> str | None:
    return _TYPES[code] if 0 < code < len(_TYPES) else None


def read_graphs(data: Data) -> list[OnnxGraph]:
    """Returns the main graph, and then those inside its branches and loops."""
    graphs: list[OnnxGraph] = []
    for field in _fields(data, 0, len(data)):
        if field.number == 7:
            _read_graph(data, field, "", graphs, 0)
    return graphs


def without_weights(data: Data) -> bytes:
    """Returns the model with the values of its large tensors left out."""
    return _stripped(data, 0, len(data), "model", 0)


def _read_graph(data: Data, place: _Field, name: str, graphs: list[OnnxGraph], depth: int) -> list[str]:
    """Returns the tensors that the graph reads, some of which may belong to a graph around it."""
    if depth > DEPTH_LIMIT:
        raise DecodeError(f"its graphs are nested more than {DEPTH_LIMIT} deep", place.head)
    graph = OnnxGraph(name, [], {})
    graphs.append(graph)
    for field in _fields(data, place.start, place.end):
        if field.number == 5:
            tensor_name, graph.constants[tensor_name] = _read_tensor(data, field)
        elif field.number == 1:
            texts: dict[int, list[str]] = {1: [], 2: [], 3: [], 4: [], 7: []}
            attributes: list[_Field] = []
            for part in _fields(data, field.start, field.end):
                if part.number in texts:
                    texts[part.number].append(_text(data, part))
                elif part.number == 5:
                    attributes += _fields(data, part.start, part.end)
            node_name, operator, domain = ("".join(texts[number]) for number in (3, 4, 7))
            node = OnnxNode(node_name, operator, domain, texts[1], texts[2])
            graph.nodes.append(node)
            attribute_name = ""
            for part in attributes:
                if part.number == 1:
                    attribute_name = _text(data, part)
                elif part.number == 5 and node.operator == "Constant" and node.outputs:
                    graph.constants[node.outputs[0]] = _read_tensor(data, part)[1]
                elif part.number in (6, 11):
                    inner_name = f"{node.name or node.operator} {attribute_name}"
                    node.inputs.extend(_read_graph(data, part, inner_name, graphs, depth + 1))
    written = {*graph.constants, *(output for node in graph.nodes for output in node.outputs)}
    return [each for node in graph.nodes for each in node.inputs if each not in written] if depth else []


def _read_tensor(data: Data, place: _Field) -> tuple[str, Tensor]:
    name, data_type = "", None
    shape: list[int] = []
    for field in _fields(data, place.start, place.end):
        if field.number == 1 and field.value is not None:
            shape.append(field.value)
        elif field.number == 1:  # a packed list
            at = field.start
            while at < field.end and len(shape) <= RANK_LIMIT:
                length, at = _varint(data, at, field.end)
                shape.append(length)
        elif field.number == 2:
            data_type = _data_type(field.value or 0)
        elif field.number == 8:
            name = _text(data, field)
    if len(shape) > RANK_LIMIT or max(shape, default=0) >= 2**63:
        raise DecodeError("a tensor has an impossible shape", place.head)
    return name, Tensor(shape, data_type, is_constant=True)


def _stripped(data: Data, start: int, end: int, kind: str, depth: int) -> bytes:
    if end - start <= _SMALL:
        return data[start:end]
    if depth > 4 * DEPTH_LIMIT:
        raise DecodeError(f"its graphs are nested more than {DEPTH_LIMIT} deep", start)
    parts = []
    for field in _fields(data, start, end):
        if field.number in _INNER[kind] and field.value is None:
            inner = _stripped(data, field.start, field.end, _INNER[kind][field.number], depth + 1)
            parts += [_encoded(field.number << 3 | _BYTES), _encoded(len(inner)), inner]
        elif kind != "tensor" or field.number not in _TENSOR_VALUES:
            parts.append(data[field.head : field.end])
    return b"".join(parts)


def _fields(data: Data, at: int, end: int) -> Iterator[_Field]:
    while at < end:
        head, value = at, None
        tag, start = _varint(data, at, end)
        if tag & 7 == _NUMBER:
            value, at = _varint(data, start, end)
        elif tag & 7 == _BYTES:
            size, start = _varint(data, start, end)
            at = start + size
        elif tag & 7 in _FIXED_SIZES:
            value, at = 0, start + _FIXED_SIZES[tag & 7]
        else:
            raise DecodeError("a field has no valid type", head)
        if at > end or not tag >> 3:
            raise DecodeError("a field runs past its end" if at > end else "a field has no number", head)
        yield _Field(tag >> 3, value, head, start, at)


def _varint(data: Data, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise DecodeError("a number has no end", at)


def _encoded(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _text(data: Data, field: _Field) -> str:
    return data[field.start : field.end].decode(errors="backslashreplace")
