"""A capture of the pipe, as a Trace."""

from dataclasses import replace

import numpy as np

from layerscope.trace.combine import combine
from layerscope.trace.model import Problem, ProblemKind, Process, Trace, table
from layerscope.trace.readers.armnn.pipe import conventions
from layerscope.trace.readers.armnn.pipe.counters import counter_tables
from layerscope.trace.readers.armnn.pipe.decode import EVENT_GUID, TIME
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream, gather
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.plain import PlainSpans
from layerscope.trace.readers.armnn.pipe.runs import Runs
from layerscope.trace.readers.armnn.pipe.scan import retry_if_joined
from layerscope.trace.readers.armnn.pipe.short_clock import ShortClock, fits_short_clock
from layerscope.trace.readers.armnn.pipe.streams import Stream
from layerscope.trace.readers.armnn.pipe.structure import StreamStructure
from layerscope.trace.readers.armnn.pipe.wholeness import check_armnn_run
from layerscope.trace.source import Data, Progress

NO_TIMELINE = Problem(
    ProblemKind.NO_TIMELINE,
    "The capture has no timeline, so it holds no layers or inferences. Switch on m_TimelineEnabled in C++ "
    "and PyArmNN, --timeline-profiling in ExecuteNetwork or timeline-profiling in the TFLite delegate, or "
    "use layerscope record, which activates it.",
)


def read_pipe(
    data: Data,
    source: str,
    progress: Progress | None = None,
    keep_all_samples: bool = True,
    clock: ShortClock | None = None,
) -> Trace:
    """Each stream in the data becomes a process. The parts of one live stream share a `clock`."""

    def read(thorough: bool) -> list[Trace]:
        streams = gather(data, source, progress, thorough, keep_all_samples)
        return [_read_stream(each, source, clock or ShortClock()) for each in streams]

    return combine(retry_if_joined(read))


def _read_stream(gathered: GatheredStream, source: str, clock: ShortClock) -> Trace:
    stream = gathered.stream
    process, problems = _process(stream, source), stream.problems
    is_ours = conventions.are_used(process)
    if not gathered.spans.length and fits_short_clock(stream, gathered.events[TIME], gathered.samples[TIME]):
        times, guids = gathered.events[TIME], gathered.events[EVENT_GUID]
        problems += clock.repair(times, guids, gathered.samples[TIME], gathered.samples_before_events)
    # A capture that is cut before its timeline says nothing about the options.
    if not (stream.has_records or stream.directory or problems or is_ours):
        problems = [NO_TIMELINE]
    trace = Trace((process,), **counter_tables(gathered), problems=tuple(problems))
    if not stream.has_records:
        return conventions.with_names(trace) if is_ours else trace

    graph = Graph(gathered)
    runs = Runs(gathered, graph)
    plain, structure = PlainSpans(graph, runs.is_run), StreamStructure(graph, runs)
    reused_guids = runs.assign(structure.network_of, structure.layer_of)
    problems += structure.unknown.values()
    if not is_ours:  # our own target counts its losses
        problems += check_armnn_run(graph, runs, structure, plain.strays, trace.counters, stream.activations)
    tids = np.unique(np.concatenate([runs.thread_ids(), plain.thread_ids()]))
    layers, spans = plain.add_spans(structure.layers, runs.span_table(tids), tids)
    trace = replace(
        trace,
        networks=structure.networks,
        layers=layers,
        connections=structure.connections,
        threads=table("threads", {"tid": tids.view(np.uint64)}, process=0),
        inferences=runs.inferences.to_table(tids),
        spans=spans,
        instants=plain.instants(tids),
        problems=(*problems, *reused_guids),
    )
    return conventions.apply(trace, graph, runs) if is_ours else trace


def _process(stream: Stream, source: str) -> Process:
    process = Process(
        source,
        "pipe",
        runtime="armnn",
        skipped_packets=stream.skipped_packets,
        skipped_records=stream.skipped_records,
    )
    if metadata := stream.metadata:
        return process._replace(
            pid=metadata.pid,
            name=metadata.process_name,
            software_version=metadata.software_version,
            hardware_version=metadata.hardware_version,
            info=metadata.info,
        )
    return process
