"""Adds the system's counters of all the passes of a run to its trace."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from layerscope.run.device.task import PassResult
from layerscope.system_counters import CPU_TIME, CPU_WAIT_FOR_OTHERS, PEAK_MEMORY, RESIDENT_MEMORY
from layerscope.trace.model import ID, Trace, table
from layerscope.trace.readers.armnn.pipe.reader import read_pipe


def with_system_state(trace: Trace, rounds: Sequence[PassResult], profiled: PassResult) -> Trace:
    """The memory is that of the passes without the profiler, whose buffers can be larger than the model."""
    is_memory = pl.col("name").is_in([RESIDENT_MEMORY, PEAK_MEMORY])
    samples = pl.concat([_samples(rounds), _samples([profiled]).filter(~is_memory), trace.counters])
    samples = samples.with_columns(process=pl.lit(0, ID), uid=pl.lit(None, pl.UInt16))
    tracks = table("counter_tracks", samples.drop("track").unique("name", keep="first", maintain_order=True))
    track = pl.col("name").cast(pl.String).replace_strict(tracks["name"], tracks["track"], return_dtype=ID)
    return replace(trace, counter_tracks=tracks, counters=samples.with_columns(track=track))


def share_lost_to_others(passes: Sequence[PassResult]) -> float:
    """Returns the share of the time that the passes wanted a CPU in which other programs had it."""
    samples = _samples(passes)
    used = float(samples.filter(name=CPU_TIME)["value"].sum())
    waited = float(samples.filter(name=CPU_WAIT_FOR_OTHERS)["value"].sum())
    return waited / max(used + waited, 1)


def _samples(passes: Sequence[PassResult]) -> pl.DataFrame:
    streams = b"".join(each.system for each in passes)
    return read_pipe(streams, "the system's counters").counters if streams else table("counters")
