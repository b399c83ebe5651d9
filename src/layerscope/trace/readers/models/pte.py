"""Reads an ExecuTorch program. The numbers in this file are the slots of its schema."""

from layerscope.trace.aten import aten_macs, plain_name
from layerscope.trace.flatbuffer import DamagedError, FlatTable, root_table
from layerscope.trace.macs import convolution_macs
from layerscope.trace.model import Trace
from layerscope.trace.operators import WHOLE_SUBGRAPH
from layerscope.trace.readers.models.graph import ModelGraphs
from layerscope.trace.source import OpenFile
from layerscope.trace.tensors import Tensor, size_columns

_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_BOOL, _TENSOR, _TENSOR_LISTS = 3, 5, (10, 11)
_TYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
_TYPES |= {11: "bool", 12: "int8", 13: "uint8", 14: "int32", 15: "bfloat16", 27: "uint16", 28: "uint32"}
_TRANSPOSED_ARGUMENT = 6


def read_pte(file: OpenFile) -> Trace:
    """Each method is a network, and each call of a kernel or a delegate a layer."""
    graphs = ModelGraphs(file, "pte")
    with root_table(file) as program:
        for plan in program.tables(1):
            graphs.begin(plan.text(0))
            try:
                _add_method(graphs, plan)
            except IndexError:
                raise DamagedError("an instruction refers to something that the file does not have") from None
    return graphs.trace()


def _add_method(graphs: ModelGraphs, plan: FlatTable) -> None:
    values = [(value.number(0, "B"), value.table(1)) for value in plan.tables(2)]
    tensors = {at: _tensor(value) for at, (kind, value) in enumerate(values) if kind == _TENSOR and value}
    operators = [f"{each.text(0)}.{each.text(1)}".rstrip(".") for each in plan.tables(6)]
    backends = [delegate.text(0) for delegate in plan.tables(7)]
    written = set(plan.integers(3))
    instructions = [each for chain in plan.tables(5)[:1] for each in chain.tables(2)]
    for index, instruction in enumerate(instructions):
        kind, call = instruction.number(0, "B"), instruction.table(1)
        if kind not in (_KERNEL_CALL, _DELEGATE_CALL) or call is None:
            continue
        arguments = call.integers(1)
        if kind == _KERNEL_CALL:
            # A kernel's last argument is its result, which repeats the arguments that it writes to.
            writes = _tensor_ids(arguments[-1:], values, tensors)
            reads = [each for each in _tensor_ids(arguments[:-1], values, tensors) if each not in writes]
            operator, backend = operators[call.number(0, "I")], None
        else:
            ids = _tensor_ids(arguments, values, tensors)
            reads = [each for each in ids if each in written or tensors[each].is_constant]
            writes = [each for each in ids if each not in reads]
            operator, backend = WHOLE_SUBGRAPH, backends[call.number(0, "I")]
        written.update(writes)
        inputs, outputs = [tensors[each] for each in reads], [tensors[each] for each in writes]
        layer = {"name": f"{index}: {backend or operator}", "operator": operator, "backend": backend}
        layer |= size_columns(inputs, outputs)
        shapes = [tensor.shape for tensor in inputs]
        macs = aten_macs(operator, shapes)
        if plain_name(operator) == "convolution" and len(shapes) > 1 and outputs:
            flag_kind, flag = values[arguments[_TRANSPOSED_ARGUMENT]]
            is_transposed = flag_kind == _BOOL and flag is not None and flag.number(0, "B")
            macs = convolution_macs(shapes[0] if is_transposed else outputs[0].shape, shapes[1], 1)
        if backend:
            layer["weight_bytes"] = None  # the program does not show a delegate's weights
        graphs.add(layer | {"macs": macs, "model_index": index}, reads, writes)


def _tensor(tensor: FlatTable) -> Tensor:
    """The sizes of a tensor with a dynamic shape are only upper bounds."""
    shape = tensor.shape(2)
    is_dynamic = tensor.number(8, "B")
    is_constant = bool(tensor.number(5, "I")) and tensor.table(6) is None
    return Tensor([-1] * len(shape) if is_dynamic else shape, _TYPES.get(tensor.number(0, "B")), is_constant)


def _tensor_ids(
    arguments: list[int], values: list[tuple[int, FlatTable | None]], tensors: dict[int, Tensor]
) -> list[int]:
    ids = []
    for argument in arguments:
        kind, value = values[argument]
        ids += value.integers(0) if kind in _TENSOR_LISTS and value else [argument]
    return [each for each in ids if each in tensors]
