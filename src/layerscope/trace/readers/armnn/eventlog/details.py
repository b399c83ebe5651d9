"""Tensor shapes, data types and MACs from the `Graph` part of a document."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from layerscope.trace.macs import RANK_LIMIT, family_macs
from layerscope.trace.readers.armnn.eventlog.keys import Node
from layerscope.trace.tensors import Tensor, size_columns

_DIMENSION = re.compile(r"\d{1,18}")
# The details do not say which inputs are constants. For these operators, all but the first usually are.
_WITH_WEIGHTS = ("Conv2D", "Conv3D", "DepthwiseConv2D", "FullyConnected", "TransposeConv")


class Details(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    channel_axis: int

    def columns(self, operator: str | None) -> dict[str, Any]:
        """Returns the columns that these details give to a layer."""
        inputs = self.inputs[:1]
        inputs += [each._replace(is_constant=operator in _WITH_WEIGHTS) for each in self.inputs[1:]]
        data_type = next((each.data_type for each in inputs + self.outputs if each.data_type), None)
        macs = None
        if inputs and self.outputs:
            weights = inputs[1].shape if len(inputs) > 1 else None
            macs = family_macs(operator, inputs[0].shape, weights, self.outputs[0].shape, self.channel_axis)
        return size_columns(inputs, self.outputs) | {"data_type": data_type, "macs": macs}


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
        channel_axis = 1 if entry.get("DataLayout") in ("NCHW", "NCDHW") else -1
        found[guid] = Details(inputs, _tensors(entry, "Output"), channel_axis)
    return found


def _entries(root: Node) -> Iterator[Node]:
    for key, member in root.items():
        if "_measurements" not in key:
            entries = member if isinstance(member, list) else [member]
            yield from (entry for entry in entries if isinstance(entry, dict))


def _tensors(entry: Node, kind: str) -> list[Tensor]:
    tensors: list[Tensor] = []
    while isinstance(tensor := entry.get(f"{kind} {len(tensors)}"), dict):
        tensors.append(Tensor(_shape(tensor), str(tensor["DataType"]) if "DataType" in tensor else None))
    return tensors


def _shape(tensor: Node) -> list[int]:
    dimensions = _DIMENSION.findall(str(tensor.get("Shape")))
    return list(map(int, dimensions)) if len(dimensions) <= RANK_LIMIT else []
