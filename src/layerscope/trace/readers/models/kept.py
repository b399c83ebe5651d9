"""The facts of a model, kept beside a capture so that later reports do not need the model file."""

from typing import Annotated

import msgspec

from layerscope.errors import InputError
from layerscope.trace.json_values import JSON_ERRORS
from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.model import Process, Trace
from layerscope.trace.model_files import run_identity
from layerscope.trace.readers.models.graph import model_trace
from layerscope.trace.source import OpenFile

VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Row = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Shape = Annotated[
    list[Annotated[int, msgspec.Meta(ge=-(2**31), le=2**63 - 1)]], msgspec.Meta(max_length=RANK_LIMIT)
]


class _Operator(msgspec.Struct):
    network: _Row
    name: str
    operator: str
    backend: str | None
    model_index: _Row
    input_shapes: list[_Shape]
    output_shapes: list[_Shape]
    output_names: list[str] | None
    data_type: str | None
    macs: _Count | None
    weight_bytes: _Count | None
    activation_bytes: _Count | None
    is_unused: bool | None = None


class _KeptModel(msgspec.Struct):
    version: int = msgspec.field(name="layerscope_model")
    run: str
    source: str
    format: str
    graphs: list[str | None]
    operators: list[_Operator]
    connections: list[tuple[_Row, _Row]]


def encode_kept(model: Trace, run: Trace) -> bytes:
    kept = _KeptModel(
        VERSION,
        run_identity(run),
        model.metadata.source,
        model.metadata.format,
        model.networks["name"].to_list(),
        msgspec.convert(model.layers.to_dicts(), list[_Operator]),
        model.connections.select("producer", "consumer").rows(),
    )
    return msgspec.json.encode(kept)


def decode_kept(file: OpenFile) -> Trace:
    """Returns the model, with the identity of its run as the process's `info`."""
    try:
        kept = msgspec.json.decode(file.data, type=_KeptModel)
    except JSON_ERRORS as error:
        raise InputError(f"{file.name}: the model's facts are damaged: {error}") from None
    if kept.version != VERSION:
        raise InputError(f"{file.name}: a newer layerscope wrote this file, in version {kept.version}")
    graphs = [each.network for each in kept.operators]
    is_sound = all(a < b < len(graphs) and graphs[a] == graphs[b] for a, b in kept.connections)
    if not is_sound or graphs != sorted(graphs) or max(graphs, default=0) >= len(kept.graphs):
        raise InputError(f"{file.name}: the model's facts are damaged: a row that they use is missing")
    process = Process(kept.source, kept.format, info=kept.run, runtime="models")
    return model_trace(process, kept.graphs, msgspec.to_builtins(kept.operators), kept.connections)
