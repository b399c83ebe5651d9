"""Reads a .tflite model. The numbers in this file are the slots of LiteRT's schema."""

from typing import Any

from layerscope.trace.flatbuffer import DamagedError, FlatTable, root_table
from layerscope.trace.macs import convolution_macs, product_macs
from layerscope.trace.model import Trace
from layerscope.trace.operators import builtin_operator
from layerscope.trace.readers.models.graph import ModelGraphs
from layerscope.trace.readers.models.tflite_codes import BUILTIN_OPERATORS, TENSOR_TYPES
from layerscope.trace.source import OpenFile
from layerscope.trace.tensors import Tensor, size_columns

# These may multiply and add, but their shapes do not tell how often.
_UNCOUNTED = ("CALL", "CUSTOM", "DELEGATE", "IF", "LSTM", "RFFT", "RNN", "STABLEHLO", "SVDF", "WHILE")
# These unpack weights that are stored in a smaller form.
_UNPACKING = ("DENSIFY", "DEQUANTIZE")


def read_tflite(file: OpenFile) -> Trace:
    graphs = ModelGraphs(file, "tflite")
    with root_table(file) as model:
        codes = [_operator_code(code) for code in model.tables(1)]
        has_data = [_has_data(buffer, len(file.data)) for buffer in model.tables(4)]
        for number, subgraph in enumerate(model.tables(2)):
            _add_subgraph(graphs, number, subgraph, codes, has_data)
    return graphs.trace()


def _add_subgraph(
    graphs: ModelGraphs, number: int, subgraph: FlatTable, codes: list[tuple[str, str]], has_data: list[bool]
) -> None:
    graphs.begin(subgraph.text(4))
    tensors = [_tensor(tensor, has_data) for tensor in subgraph.tables(0)]
    operators = subgraph.tables(3)
    links = [(_tensor_ids(operator, 1), _tensor_ids(operator, 2)) for operator in operators]
    used = _used_operators(links, subgraph.integers(2))
    for index, (operator, (reads, writes)) in enumerate(zip(operators, links, strict=True)):
        builtin, kind = _item(codes, operator.number(0, "I"), "operator code")
        inputs, outputs = ([_item(tensors, each, "tensor") for each in ids] for ids in (reads, writes))
        layer = {"name": f"{kind}:{number}:{index}", "operator": kind, "model_index": index}
        sizes = size_columns(inputs, outputs) | {"macs": _macs(builtin, operator, inputs, outputs)}
        if builtin in _UNPACKING and inputs and outputs and inputs[0].is_constant:
            # They count once, as they are stored, for the operator that reads the result.
            tensors[writes[0]], sizes["weight_bytes"] = inputs[0], 0
        graphs.add(layer | sizes | {"is_unused": index not in used}, reads, writes)


def _tensor_ids(operator: FlatTable, slot: int) -> list[int]:
    """An optional tensor that is absent has the id -1."""
    return [each for each in operator.integers(slot) if each != -1]


def _used_operators(links: list[tuple[list[int], list[int]]], outputs: list[int]) -> set[int]:
    """Returns those that the outputs depend on. `links` has the tensors that each one reads and writes."""
    needed, used = set(outputs), set()
    for index, (reads, writes) in reversed(list(enumerate(links))):
        # An operator without a result, such as an assignment to a variable, is there for what it changes.
        if not writes or needed.intersection(writes):
            used.add(index)
            needed.update(reads)
    return used


def _item(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {what} {index:,}, but has {len(items):,}")
    return items[index]


def _operator_code(code: FlatTable) -> tuple[str, str]:
    """Returns the schema's name and ours. Old files have the code in a byte, and new ones in a word."""
    number = max(code.number(0, "b"), code.number(3, "i"))
    if not 0 <= number < len(BUILTIN_OPERATORS):
        return "CUSTOM", f"Builtin{number}"
    builtin = BUILTIN_OPERATORS[number]
    return builtin, code.text(1) if builtin == "CUSTOM" else builtin_operator(builtin)


def _has_data(buffer: FlatTable, file_size: int) -> bool:
    """A model of over 2 GB has its weights after the FlatBuffer, at an offset."""
    offset, size = buffer.number(1, "Q"), buffer.number(2, "Q")
    if offset > 1 and offset + size > file_size:
        raise DamagedError("its weights run past the end of the file")
    return bool(buffer.length(0) or (offset > 1 and size))


def _tensor(tensor: FlatTable, has_data: list[bool]) -> Tensor:
    shape, kind, buffer = tensor.shape(0), tensor.number(1, "B"), tensor.number(2, "I")
    data_type = TENSOR_TYPES[kind] if kind < len(TENSOR_TYPES) else None
    return Tensor(shape, data_type, bool(buffer) and _item(has_data, buffer, "buffer"))


def _macs(builtin: str, operator: FlatTable, inputs: list[Tensor], outputs: list[Tensor]) -> int | None:
    """Biases, pooling and element-wise work are not counted."""
    if any(word.startswith(_UNCOUNTED) for word in builtin.split("_")):
        return None
    if "CONV" not in builtin and builtin not in ("FULLY_CONNECTED", "BATCH_MATMUL"):
        return 0
    if len(inputs) < 2 or not outputs or not all(each.is_known for each in (*inputs, *outputs)):
        return None
    source, weights, result = inputs[0].shape, inputs[1].shape, outputs[0].shape
    if builtin == "FULLY_CONNECTED":
        return product_macs(result, weights)
    if builtin == "BATCH_MATMUL":
        options = operator.table(4)
        is_transposed = options is not None and options.number(0, "B")
        return product_macs(result, source[:-1] if is_transposed else source)
    if "TRANSPOSE" in builtin:  # its inputs are the output's shape, the weights and the image
        return convolution_macs(inputs[2].shape, weights, -1) if len(inputs) > 2 else None
    return convolution_macs(result, weights, -1)
