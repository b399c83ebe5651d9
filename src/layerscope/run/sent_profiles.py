"""Turns the profiles that an unedited Python program has sent into layers of its capture."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from layerscope.errors import LayerscopeError
from layerscope.files import whole_file
from layerscope.run.capture import write_capture
from layerscope.trace.combine import combine
from layerscope.trace.load import read
from layerscope.trace.model import ID, Problem, ProblemKind, Process, Trace, table
from layerscope.trace.source import OpenFile
from layerscope.wire.sent_profiles import WITHOUT_LAYERS, ProfileHeader, split_profiles


def convert_sent_profiles(path: Path) -> None:
    """Each profile replaces the network of its name, whose inferences have no layers."""
    stream, profiles = split_profiles(path.read_bytes())
    live = read(OpenFile(str(path), stream))
    sessions, problems = {}, list(live.problems)
    later_runs: list[int] = []
    for header, data in profiles:
        try:
            profile = read(OpenFile(f"the profile of {header.network}", data))
            named = live.networks.filter(name=header.network)
            runs, profile = live.inferences.join(named, "network", "semi"), _placed(profile, header)
            later_runs += _after_the_end(profile, runs)
            sessions[header.network] = _with_refused_runs(profile, runs.filter("failed"))
        except LayerscopeError as error:
            problems.append(Problem(ProblemKind.UNREADABLE, f"{error}. Its inferences have no layers."))
    live = _without_replaced_runs(live, list(sessions), later_runs)
    traces = [_as_one_process(sessions, live.metadata)] if sessions else []
    if live.networks["process"].count() or problems:
        traces.append(replace(live, problems=tuple(problems)))
    with whole_file(path) as file:
        write_capture(combine(traces), file)


def _after_the_end(profile: Trace, runs: pl.DataFrame) -> list[int]:
    """Returns the runs that came when the profile was full. It holds a million events at most."""
    profiled, seen = profile.inferences.drop_nulls("network").filter("whole"), runs.filter("whole")
    if not 0 < profiled.height < seen.height:
        return []
    later = seen.filter(pl.col("start_ns") > profiled["start_ns"].max()).sort("start_ns")
    return later["inference"].tail(seen.height - profiled.height).to_list()


def _without_replaced_runs(live: Trace, names: list[str], later_runs: list[int]) -> Trace:
    """The writer leaves out a network that belongs to no process, and an inference of no network."""
    network = pl.col("network")
    is_replaced = network.is_in(live.networks.filter(pl.col("name").is_in(names))["network"].to_list())
    is_later = pl.col("inference").is_in(later_runs)
    has_later = network.is_in(live.inferences.filter(is_later)["network"].unique().to_list())
    return replace(
        live,
        networks=live.networks.with_columns(
            process=pl.when(~is_replaced | has_later).then("process"),
            name=pl.when(has_later).then(pl.col("name") + WITHOUT_LAYERS).otherwise("name"),
        ),
        inferences=live.inferences.with_columns(network=pl.when(~is_replaced | is_later).then("network")),
    )


def _placed(profile: Trace, header: ProfileHeader) -> Trace:
    """Names the network, moves it to the capture's clock, and keeps the runs with the timeline on."""
    start = pl.col("start_ns") + header.origin_ns
    # The middle of a run is safe from the rounding of the two clocks.
    middles = profile.inferences.select(start + pl.col("duration_ns").fill_null(0) // 2).to_series()
    is_wanted = pl.Series(sorted(header.switches_ns)).search_sorted(middles, "right") % 2 == 1
    inferences = profile.inferences.with_columns(start, network=pl.when(is_wanted).then("network"))
    is_unwanted = pl.col("inference").is_in(inferences.filter(~is_wanted)["inference"].implode())
    return replace(
        profile,
        processes=(profile.metadata._replace(software_version=f"ONNX Runtime {header.version}"),),
        networks=profile.networks.with_columns(name=pl.lit(header.network)),
        inferences=inferences,
        spans=profile.spans.with_columns(start, layer=pl.when(is_unwanted).then(None).otherwise("layer")),
        phases=profile.phases.with_columns(start),
        counters=profile.counters.with_columns(pl.col("time_ns") + header.origin_ns),
    )


def _with_refused_runs(profile: Trace, failed: pl.DataFrame) -> Trace:
    """A run whose inputs were refused is not in the profile. `failed` has all that the program saw fail."""
    known = profile.inferences.filter("failed")["start_ns"].sort()
    start, end = failed["start_ns"], failed["start_ns"] + failed["duration_ns"]
    refused = failed.filter(known.search_sorted(start) == known.search_sorted(end))
    rows = refused.select("start_ns", "duration_ns", "whole", "failed", network=0)
    inferences = pl.concat([profile.inferences, table("inferences", rows)])
    return replace(profile, inferences=table("inferences", inferences.drop("inference")))


def _as_one_process(sessions: dict[str, Trace], program: Process) -> Trace:
    traces = list(sessions.values())
    if len(traces) > 1:
        traces = [
            replace(trace, counter_tracks=trace.counter_tracks.with_columns(pl.col("name") + f" ({name})"))
            for name, trace in sessions.items()
        ]
    trace = combine(traces)
    process = trace.metadata._replace(pid=program.pid, name=program.name, machine=program.machine)
    tables: dict[str, Any] = {
        name: frame.with_columns(process=pl.lit(0, ID)) if "process" in frame.columns else frame
        for name, frame in trace.tables.items()
    }
    problems = tuple(problem._replace(process=0) for problem in trace.problems)
    return Trace((process,), problems=problems, **tables)
