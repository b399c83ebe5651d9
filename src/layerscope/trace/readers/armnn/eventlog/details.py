"""Tensor shapes, data types and MACs from the `Graph` part of a document."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from layerscope.trace.macs import RANK_LIMIT, convolution_macs, dense_macs, matmul_macs
from layerscope.trace.readers.armnn.eventlog.keys import Node

_DIMENSION = re.compile(r"\d{1,18}")


class Details(NamedTuple):
    inputs: list[list[int]]
    outputs: list[list[int]]
    data_type: str | None
    channel_axis: int

    def columns(self, operator: str | None) -> dict[str, Any]:
        """Returns the columns that these details give to a layer."""
        shapes = {"input_shapes": self.inputs, "output_shapes": self.outputs}
        return {**shapes, "data_type": self.data_type, "macs": self._macs(operator)}

    def _macs(self, operator: str | None) -> int | None:
        if not self.inputs or not self.outputs:
            return None
        source, result = self.inputs[0], self.outputs[0]
        match operator:
            case "FullyConnected":
                return dense_macs(source, result)
            case "BatchMatMul":
                return matmul_macs(source, result)
            case "Conv2D" | "Conv3D" | "DepthwiseConv2D" if len(self.inputs) > 1:
                return convolution_macs(result, self.inputs[1], self.channel_axis)
            case "TransposeConv" if len(self.inputs) > 1:
                return convolution_macs(source, self.inputs[1], self.channel_axis)
        return None


def parse_guid(value: Any) -> int | None:
    try:
        guid = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return guid if 0 <= guid < 2**64 else None


def read_details(root: Node) -> dict[int, Details]:
    """Returns the details of each workload that has some, by its GUID."""
    found = {}
    for entry in _entries(root):
        if (guid := parse_guid(entry.get("GUID"))) is None:
            continue
        inputs = _tensors(entry, "Input")
        if len(inputs) == 1:  # older releases keep the weights in the layer
            inputs += _tensors(entry, "Weights") + _tensors(entry, "Bias")
        outputs = _tensors(entry, "Output")
        data_type = next(
            (str(tensor["DataType"]) for tensor in inputs + outputs if "DataType" in tensor), None
        )
        channel_axis = 1 if entry.get("DataLayout") in ("NCHW", "NCDHW") else -1
        found[guid] = Details(list(map(_shape, inputs)), list(map(_shape, outputs)), data_type, channel_axis)
    return found


def _entries(root: Node) -> Iterator[Node]:
    for key, member in root.items():
        if "_measurements" not in key:
            entries = member if isinstance(member, list) else [member]
            yield from (entry for entry in entries if isinstance(entry, dict))


def _tensors(entry: Node, kind: str) -> list[Node]:
    tensors: list[Node] = []
    while isinstance(tensor := entry.get(f"{kind} {len(tensors)}"), dict):
        tensors.append(tensor)
    return tensors


def _shape(tensor: Node) -> list[int]:
    dimensions = _DIMENSION.findall(str(tensor.get("Shape")))
    return list(map(int, dimensions)) if len(dimensions) <= RANK_LIMIT else []
