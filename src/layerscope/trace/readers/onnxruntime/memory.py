"""Counters of memory. Recent releases note the state of a provider's arena at the end of each node."""

import polars as pl

from layerscope.trace.model import ID, table
from layerscope.trace.readers.onnxruntime.events import MEMORY_FIGURES, EventKind, Profile

_NAMES = dict(zip(MEMORY_FIGURES, ("memory in use", "peak memory in use", "memory reserved"), strict=True))


def memory_counters(profile: Profile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the tracks and their samples. Each provider of each session has an arena of its own."""
    providers = list(dict.fromkeys(each.provider for each in profile.types))
    numbers = {provider: number for number, provider in enumerate(providers)}
    nodes = profile.events.filter(
        pl.any_horizontal(pl.col(MEMORY_FIGURES).is_not_null()), kind=EventKind.NODE
    ).select(
        "network",
        *MEMORY_FIGURES,
        time_ns=pl.col("start_ns") + pl.col("duration_ns"),
        provider=profile.of_type((numbers[each.provider] for each in profile.types), ID),
    )
    arenas = nodes.partition_by("network", "provider", as_dict=True, include_key=False)
    names: list[str] = []
    samples = [table("counters")]
    for (network, provider), arena in arenas.items():
        owner = f" ({providers[provider]}, network {network})" if len(arenas) > 1 else ""
        if not arena["time_ns"].is_sorted():
            arena = arena.sort("time_ns", maintain_order=True)
        for figure, name in _NAMES.items():
            if arena[figure].count():
                values = arena.select("time_ns", value=figure).drop_nulls()
                samples.append(table("counters", _on_track(values, pl.lit(name + owner), pl.lit(len(names)))))
                names.append(name + owner)
    tracks = _on_track(
        pl.DataFrame({"name": names}, {"name": pl.String}), pl.col("name"), pl.int_range(pl.len())
    )
    return table("counter_tracks", tracks), pl.concat(samples)


def _on_track(rows: pl.DataFrame, name: pl.Expr, track: pl.Expr) -> pl.DataFrame:
    return rows.with_columns(track=track, process=0, name=name, units=pl.lit("bytes"), delta=False)
