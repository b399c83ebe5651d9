"""A capture of the pipe, as a Trace."""

import numpy as np

from layerscope.trace.combine import combine
from layerscope.trace.model import Problem, ProblemKind, Process, Trace, table
from layerscope.trace.readers.armnn.pipe import conventions
from layerscope.trace.readers.armnn.pipe.counters import counter_tables
from layerscope.trace.readers.armnn.pipe.decode import EVENT_GUID, NONE, TIME
from layerscope.trace.readers.armnn.pipe.gather import GatheredStream, gather
from layerscope.trace.readers.armnn.pipe.graph import build_graph
from layerscope.trace.readers.armnn.pipe.link import START, THREAD
from layerscope.trace.readers.armnn.pipe.plain import PlainSpans
from layerscope.trace.readers.armnn.pipe.runs import Runs
from layerscope.trace.readers.armnn.pipe.scan import retry_if_joined
from layerscope.trace.readers.armnn.pipe.short_clock import fits_short_clock, repair_times
from layerscope.trace.readers.armnn.pipe.streams import Stream
from layerscope.trace.readers.armnn.pipe.structure import build_structure
from layerscope.trace.readers.armnn.pipe.wholeness import DamageSigns, mark_whole
from layerscope.trace.source import Data, Progress

NO_TIMELINE = Problem(
    ProblemKind.NO_TIMELINE,
    "The capture has no timeline, so it holds no layers or inferences. Switch on m_TimelineEnabled in C++ "
    "and PyArmNN, --timeline-profiling in ExecuteNetwork or timeline-profiling in the TFLite delegate, or "
    "use layerscope record, which activates it.",
)


def read_pipe(
    data: Data, source: str, progress: Progress | None = None, keep_all_samples: bool = True
) -> Trace:
    """Each stream in the data becomes a process."""
    return retry_if_joined(
        lambda thorough: combine(
            [
                _read_stream(each, source)
                for each in gather(data, source, progress, thorough, keep_all_samples)
            ]
        )
    )


def _read_stream(gathered: GatheredStream, source: str) -> Trace:
    stream = gathered.stream
    process, problems = _process(stream, source), stream.problems
    if not gathered.spans.length and fits_short_clock(stream, gathered.events[TIME], gathered.samples[TIME]):
        problems += repair_times(gathered.events[TIME], gathered.events[EVENT_GUID], gathered.samples[TIME])
    counters = counter_tables(gathered)
    is_ours = conventions.are_used(process)
    if not stream.has_records:
        # A capture that is cut before its timeline says nothing about the options.
        timeline_was_off = stream.directory is None and not problems and not is_ours
        trace = Trace(
            (process,), **counters, problems=(NO_TIMELINE,) if timeline_was_off else tuple(problems)
        )
        return conventions.with_names(trace) if is_ours else trace

    graph = build_graph(gathered)
    runs = Runs(gathered, graph)
    plain = PlainSpans(graph, runs.is_run, gathered.class_names)
    structure = build_structure(graph, runs.inference_rows, runs.network_run, runs.run_counts)
    started = runs.inference_rows[graph[START][runs.inference_rows] != NONE]
    tids = np.unique(np.concatenate([runs.tids, plain.tids, graph[THREAD][started]]))
    inferences, spans, counts = runs.tables(structure.network_of, structure.layer_of, tids)
    restated = np.isin(runs.inference_rows, graph.restated_runs)
    signs = DamageSigns(restated, plain.strays, counters["counters"], stream.activations)
    inferences, found = mark_whole(inferences, counts, structure, signs, not is_ours)
    layers, spans = plain.add_spans(structure.layers, spans, tids)
    trace = Trace(
        (process,),
        networks=structure.networks,
        layers=layers,
        connections=structure.connections,
        threads=table("threads", {"process": np.zeros(len(tids), np.uint32), "tid": tids.view(np.uint64)}),
        inferences=inferences,
        spans=spans,
        instants=plain.instants(tids),
        **counters,
        problems=(*problems, *found),
    )
    return conventions.apply(trace, graph) if is_ours else trace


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
