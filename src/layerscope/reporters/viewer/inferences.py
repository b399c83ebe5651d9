"""Single inferences: where each lies on the timeline, and what its layers did."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from layerscope.analysis.samples import NetworkSamples
from layerscope.reporters.viewer.subject import Side
from layerscope.reporters.viewer.timeline import SliceTrack
from layerscope.reporters.viewer.usual import UsualTimes, work_of
from layerscope.text import shapes_text

_MOST_SHAPES = 3
_END = pl.col("start_ns") + pl.col("duration_ns")


def _spans_of(side: Side, ids: Sequence[int]) -> pl.DataFrame:
    return side.trace.spans.filter(pl.col("inference").is_in(ids))


def places(side: Side, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """An inference's place covers its spans too, which may come after its end if it is asynchronous."""
    own = side.trace.inferences[ids].with_columns(pl.col("duration_ns").fill_null(0))
    parts = pl.concat(each.select("inference", "start_ns", end=_END) for each in (own, _spans_of(side, ids)))
    extents = parts.group_by("inference").agg(start=pl.min("start_ns"), end=pl.max("end")).drop_nulls()
    timeline = side.timeline
    track_of = {
        (track.process, track.owner.thread): number
        for number, track in reversed(list(enumerate(timeline.tracks)))
        if isinstance(track, SliceTrack) and track.kind == "inference"
    }
    found = {}
    for row in own.join(extents, on="inference").iter_rows(named=True):
        process = side.summary.networks[row["network"]].process
        found[row["inference"]] = {
            "start": str(row["start"] - timeline.origins[process]),
            "length": row["end"] - row["start"],
            "track": track_of.get((process, row["thread"])),
        }
    return found


def _headline(row: dict[str, Any], samples: NetworkSamples, usual: UsualTimes) -> dict[str, Any]:
    """What stands above an inference's layers."""
    shapes = shapes_text((row["input_shapes"] or [])[:_MOST_SHAPES])
    extra_outside_ns = None
    if row["whole"] and usual.outside_ns is not None:
        column = samples.inferences.searchsorted(row["inference"])
        extra_outside_ns = int(samples.outside_ns[column]) - usual.outside_ns
    return {
        **{key: row[key] for key in ("number", "state", "whole", "duration_ns")},
        "id": row["inference"],
        "inputs": f"{row['label'] or ''} {shapes}".strip(),
        "median_ns": usual.duration_ns,
        "extra_outside_ns": extra_outside_ns,
    }


def breakdowns(side: Side, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """Each inference's layers in the order of their start, which counts from its place."""
    keys = "inference", "layer"
    extent = pl.min("start_ns"), (_END.max() - pl.min("start_ns")).alias("length")
    # A GPU layer's span is only the time to queue it, so it is shown where its kernels run.
    on_gpu = side.timeline.gpu_kernels.filter(pl.col("inference").is_in(ids)).group_by(keys).agg(extent)
    layers = (
        _spans_of(side, ids)
        .drop_nulls(["layer", "start_ns"])
        .group_by(keys)
        .agg(*extent, pl.sum("cost_ns"))
        .sort("start_ns", "layer")
        .update(on_gpu, on=keys, maintain_order="left")
    )
    found: dict[int, dict[str, Any]] = {}
    usual, starts_ns = {}, {}
    for inference, place in places(side, ids).items():
        row = side.inferences.row(inference, named=True)
        network = side.summary.networks[row["network"]]
        starts_ns[inference] = int(place["start"]) + side.timeline.origins[network.process]
        usual[inference] = side.usual_times(network, *work_of(network, row["group"], inference))
        found[inference] = _headline(row, network.samples, usual[inference]) | place | {"layers": []}
    for inference, layer, start_ns, length, cost_ns in layers.iter_rows():
        start = start_ns - starts_ns[inference]
        median_ns = usual[inference].layers_ns.get(layer)
        found[inference]["layers"].append(
            {"layer": layer, "start": start, "length": length, "cost_ns": cost_ns, "median_ns": median_ns}
        )
    return found
