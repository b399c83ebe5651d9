"""Tensor shapes, data types and MACs from the `Graph` part of a document."""

import re
from typing import Any

from layerscope.trace.macs import RANK_LIMIT, family_macs
from layerscope.trace.readers.armnn.eventlog.keys import Node
from layerscope.trace.tensors import Tensor, size_columns

_DIMENSION = re.compile(r"\d{1,18}")
# The details do not say which inputs are constants. For these operators, all but the first usually are.
_WITH_WEIGHTS = ("Conv2D", "Conv3D", "DepthwiseConv2D", "FullyConnected", "TransposeConv")


def parse_guid(value: Any) -> int | None:
    try:
        guid = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return guid if 0 <= guid < 2**64 else None


def read_details(root: Node) -> dict[int, Node]:
    """Returns the details of each workload that has some, by its GUID."""
    found = {}
    for key, member in root.items():
        if "_measurements" not in key:
            for entry in member if isinstance(member, list) else [member]:
                if isinstance(entry, dict) and (guid := parse_guid(entry.get("GUID"))) is not None:
                    found[guid] = entry
    return found


def detail_columns(entry: Node, operator: str | None) -> dict[str, Any]:
    """Returns the columns that a workload's details give to its layer."""
    inputs, outputs = _tensors(entry, "Input"), _tensors(entry, "Output")
    if len(inputs) == 1:  # older releases keep the weights in the layer
        inputs += _tensors(entry, "Weights") + _tensors(entry, "Bias")
    if operator in _WITH_WEIGHTS:
        inputs[1:] = [each._replace(is_constant=True) for each in inputs[1:]]
    data_type = next((each.data_type for each in inputs + outputs if each.data_type), None)
    macs = None
    if inputs and outputs:
        weights = inputs[1].shape if len(inputs) > 1 else None
        channel_axis = 1 if entry.get("DataLayout") in ("NCHW", "NCDHW") else -1
        macs = family_macs(operator, inputs[0].shape, weights, outputs[0].shape, channel_axis)
    return size_columns(inputs, outputs) | {"data_type": data_type, "macs": macs}


def _tensors(entry: Node, kind: str) -> list[Tensor]:
    tensors: list[Tensor] = []
    while isinstance(tensor := entry.get(f"{kind} {len(tensors)}"), dict):
        tensors.append(Tensor(_shape(tensor), str(tensor["DataType"]) if "DataType" in tensor else None))
    return tensors


def _shape(tensor: Node) -> list[int]:
    dimensions = _DIMENSION.findall(str(tensor.get("Shape")))
    return list(map(int, dimensions)) if len(dimensions) <= RANK_LIMIT else []
