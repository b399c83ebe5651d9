"""Reads the tables that a capture under layerscope's conventions holds as labels: rows in JSON."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec
import polars as pl

from layerscope.trace.model import LONGEST_NS, Fallback, Problem, ProblemKind, Timing, Trace, table
from layerscope.trace.readers.armnn.pipe.attributes import Attributes
from layerscope.wire.conventions import Attribute

_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
_Guid = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Time = Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)]
_Duration = Annotated[int, msgspec.Meta(ge=0, le=LONGEST_NS)]
_ROW_TYPES: dict[Attribute, Any] = {
    Attribute.UNPROFILED: list[tuple[_Guid, _Number, _Time, _Duration]],
    Attribute.PHASES: list[tuple[str, _Number, _Time, _Duration]],
    Attribute.KERNELS: list[tuple[_Guid, _Time, str, _Duration]],
    Attribute.FALLBACKS: list[tuple[str, str, str]],
    Attribute.PROBLEMS: list[tuple[str, str, _Guid | None]],
}


def add_stored_tables(trace: Trace, stated: Attributes) -> Trace:
    rows: dict[Attribute, list[Any]] = {attribute: [] for attribute in _ROW_TYPES}
    damaged = {}
    for attribute, row_type in _ROW_TYPES.items():
        decoder = msgspec.json.Decoder(row_type)
        for text in stated.all_texts(attribute):
            try:
                rows[attribute] += decoder.decode(text or "")
            except msgspec.DecodeError:
                damaged[attribute] = Problem(
                    ProblemKind.DAMAGED, f"Some rows of {attribute.value} are damaged."
                )

    network_of = dict(trace.networks.select("guid", "network").rows())
    unprofiled = [
        (network_of[guid], *rest) for guid, *rest in rows[Attribute.UNPROFILED] if guid in network_of
    ]
    # A later release may know more kinds of problem.
    kinds = {kind.value: kind for kind in ProblemKind}
    problems = [
        Problem(kinds.get(kind, ProblemKind.VERSION), message, network=network_of.get(guid))
        for kind, message, guid in rows[Attribute.PROBLEMS]
    ]
    return replace(
        _with_kernels(trace, rows[Attribute.KERNELS]),
        unprofiled=_table_of("unprofiled", unprofiled),
        phases=_table_of("phases", [(0, *row) for row in rows[Attribute.PHASES]]),
        fallbacks=tuple(Fallback(*row) for row in rows[Attribute.FALLBACKS]),
        problems=(*problems, *trace.problems, *damaged.values()),
    )


def _table_of(name: str, rows: list[Any]) -> pl.DataFrame:
    return pl.DataFrame(rows, table(name).schema, orient="row")


def _with_kernels(trace: Trace, rows: list[Any]) -> Trace:
    """A kernel names its span by the layer and the start. It is what a layer on a GPU costs."""
    if not rows:
        return trace
    schema = pl.Schema({"guid": pl.UInt64, "start_ns": pl.Int64, "name": pl.String, "duration_ns": pl.Int64})
    spans = trace.spans.with_row_index("span")
    keys = spans.select("span", "start_ns", guid=trace.layers["guid"].gather(spans["layer"]))
    keys = keys.unique(["guid", "start_ns"], keep="first")
    kernels = pl.DataFrame(rows, schema, orient="row").join(keys, ["guid", "start_ns"], maintain_order="left")
    totals = kernels.group_by("span").agg(total=pl.col("duration_ns").sum().clip(0, LONGEST_NS))
    spans = spans.join(totals, "span", "left", maintain_order="left")
    by_kernels = trace.layers["timing"].gather(spans["layer"]) == Timing.KERNELS.value
    cost = pl.when(by_kernels).then(pl.col("total").fill_null(0)).otherwise("cost_ns")
    return replace(
        trace, spans=table("spans", spans.with_columns(cost_ns=cost)), kernels=table("kernels", kernels)
    )
