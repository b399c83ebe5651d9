"""Adds the system's counters to a capture, from the file that `record` wrote beside it."""

import zlib
from contextlib import suppress
from dataclasses import replace

import polars as pl

from layerscope import system_counters as names
from layerscope.errors import InputError
from layerscope.side_files import SYSTEM_MARK, SYSTEM_SUFFIX, SYSTEM_VERSION, suffix_of
from layerscope.trace.model import ID, Trace
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.trace.source import Data, OpenFile, open_file

_CHECKS = (names.CHECKED_BYTES, names.CHECKSUM)


def read_system_file(file: OpenFile) -> Trace:
    """Returns the counters alone, as for a file that is named without its capture."""
    return _without_checks(read_pipe(file.data, file.name))


def with_system_counters(run: Trace, capture: Data, paths: list[str]) -> Trace:
    """Joins the first of the files that was written for this very capture."""
    for path in paths:
        with suppress(InputError):
            file = open_file(path)
            if suffix_of(file.data[:1024]) == SYSTEM_SUFFIX:
                system = read_pipe(file.data, file.name)
                if _belongs_to(capture, system):
                    return _joined(run, _without_checks(system))
    return run


def _belongs_to(capture: Data, system: Trace) -> bool:
    size, checksum = (system.counters.filter(name=name)["raw"].last() for name in _CHECKS)
    if system.metadata.info != SYSTEM_MARK + SYSTEM_VERSION or not isinstance(size, int):
        return False
    return zlib.crc32(capture[:size]) == checksum


def _joined(run: Trace, system: Trace) -> Trace:
    machine, pid = system.metadata.hardware_version, run.metadata.pid
    processes = tuple(
        each._replace(machine=each.machine or machine) if each.pid == pid else each for each in run.processes
    )
    run = replace(run, processes=processes)
    if not _share_a_clock(run, system):
        return run
    # These uids belong to the other file, and mean nothing in the capture.
    columns = {
        "uid": pl.lit(None, pl.UInt16),
        "track": (pl.col("track") + run.counter_tracks.height).cast(ID),
    }
    return replace(
        run,
        counter_tracks=pl.concat([run.counter_tracks, system.counter_tracks.with_columns(**columns)]),
        counters=pl.concat([run.counters, system.counters.with_columns(**columns)]),
    )


def _without_checks(system: Trace) -> Trace:
    tracks = system.counter_tracks.filter(~pl.col("name").is_in(_CHECKS))
    renumbered = pl.col("track").replace_strict(tracks["track"], range(tracks.height), return_dtype=ID)
    samples = system.counters.filter(pl.col("track").is_in(tracks["track"].to_list()))
    return Trace(
        (system.metadata._replace(format="system-counters"),),
        counter_tracks=tracks.with_columns(renumbered),
        counters=samples.with_columns(renumbered),
    )


def _share_a_clock(run: Trace, system: Trace) -> bool:
    """A program in a time namespace has a clock of its own, and so has Arm NN 20.08 on 32 bits."""
    starts, times = run.inferences["start_ns"].drop_nulls(), system.counters["time_ns"]
    if starts.is_empty() or times.is_empty():
        return True
    return starts.is_between(times[0] - 10**10, times[-1] + 10**10).any()
