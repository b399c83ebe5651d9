"""Counters of memory. Recent releases note the state of a provider's arena at the end of each node."""

import polars as pl

from layerscope.trace.model import table, table_of_rows
from layerscope.trace.readers.onnxruntime.events import EventKind, Profile

_NAMES = {"in_use": "memory in use", "peak": "peak memory in use", "reserved": "memory reserved"}


def memory_counters(profile: Profile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the tracks and their samples. Each provider of each session has an arena of its own."""
    has_figures = pl.any_horizontal(pl.col(*_NAMES).is_not_null())
    nodes = profile.events.filter(has_figures, kind=EventKind.NODE).select(
        "network",
        *_NAMES,
        time_ns=pl.col("start_ns") + pl.col("duration_ns"),
        provider=profile.by_type(lambda each: each.provider, pl.Categorical),
    )
    arenas = nodes.partition_by("network", "provider", as_dict=True, include_key=False)
    tracks: list[dict[str, object]] = []
    samples = [table("counters")]
    for (network, provider), arena in arenas.items():
        owner = f" ({provider}, network {network})" if len(arenas) > 1 else ""
        if not arena["time_ns"].is_sorted():
            arena = arena.sort("time_ns", maintain_order=True)
        for figure, name in _NAMES.items():
            if arena[figure].count():
                track = {
                    "track": len(tracks),
                    "process": 0,
                    "name": name + owner,
                    "units": "bytes",
                    "delta": False,
                }
                tracks.append(track)
                samples.append(table("counters", arena.select("time_ns", value=figure).drop_nulls(), **track))
    return table_of_rows("counter_tracks", tracks), pl.concat(samples)
