"""The Perfetto export against the `perfetto` package, the other formats against it, and `batch`."""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent
from perfetto.trace_builder.proto_builder import StreamingTraceProtoBuilder

from benchmarks.harness import LAYERSCOPE, Result, command_time, farm, first_call, in_turn, stretched
from layerscope.reporters.export.timeline import INSTANT, NO_INFERENCE, ExportTimeline

LOADED = """
from pathlib import Path
from layerscope import export, load
trace = load(sys.argv[1])
"""
LAID_OUT = f"""{LOADED}
from benchmarks.suites.export import packet_by_packet
from layerscope.reporters.export.perfetto import LATEST_NS
from layerscope.reporters.export.timeline import build_timeline
timeline = build_timeline(trace, LATEST_NS)
"""


def packet_by_packet(timeline: ExportTimeline, path: Path) -> None:
    """The same slices, arguments and flows. It is given the layout, and interns its texts as we do."""
    starting, ending = defaultdict(list), defaultdict(list)
    for flow, (producer, consumer) in enumerate(timeline.flows.tolist(), 1):
        starting[producer].append(flow)
        ending[consumer].append(flow)
    with path.open("wb") as file:
        builder = StreamingTraceProtoBuilder(file)
        head = builder.create_packet()
        head.trusted_packet_sequence_id, head.sequence_flags = 1, head.SEQ_INCREMENTAL_STATE_CLEARED
        numbers = {}

        def interned(kind, text):
            if (kind, text) not in numbers:
                numbers[kind, text] = len(numbers) + 1
                content = {"str": text.encode()} if kind.endswith("values") else {"name": text}
                getattr(head.interned_data, kind).add(iid=len(numbers), **content)
            return numbers[kind, text]

        inference_key = interned("debug_annotation_names", "inference")
        templates = []
        for label in timeline.labels:
            event = TrackEvent(name_iid=interned("event_names", label.name))
            event.category_iids.append(interned("event_categories", label.category))
            for key, value in label.arguments.items():
                annotation = event.debug_annotations.add(name_iid=interned("debug_annotation_names", key))
                if isinstance(value, str):
                    annotation.string_value_iid = interned("debug_annotation_string_values", value)
                else:
                    annotation.int_value = value
            templates.append(event)
        builder.write_packet(head)
        for uuid, track in enumerate(timeline.tracks, 1):
            packet = builder.create_packet()
            packet.track_descriptor.uuid, packet.track_descriptor.name = uuid, track.name
            builder.write_packet(packet)

        def end(track, time_ns):
            packet = builder.create_packet()
            packet.timestamp, packet.trusted_packet_sequence_id = time_ns, 1
            packet.track_event.type, packet.track_event.track_uuid = TrackEvent.TYPE_SLICE_END, track + 1
            builder.write_packet(packet)

        open_slices = []
        for row, (track, label, inference, start_ns, duration_ns, depth) in enumerate(
            timeline.slices.iter_rows()
        ):
            while len(open_slices) > depth:
                end(*open_slices.pop())
            packet = builder.create_packet()
            packet.timestamp, packet.trusted_packet_sequence_id = start_ns, 1
            event = packet.track_event
            event.CopyFrom(templates[label])
            event.track_uuid = track + 1
            event.type = TrackEvent.TYPE_INSTANT if duration_ns == INSTANT else TrackEvent.TYPE_SLICE_BEGIN
            if inference != NO_INFERENCE:
                event.debug_annotations.add(name_iid=inference_key, int_value=inference)
            event.flow_ids.extend(starting.get(row, ()))
            event.terminating_flow_ids.extend(ending.get(row, ()))
            builder.write_packet(packet)
            if duration_ns != INSTANT:
                open_slices.append((track, start_ns + duration_ns))
        while open_slices:
            end(*open_slices.pop())


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    out = scratch / f"export-{os.getpid()}"
    out.mkdir()
    try:
        yield from _exports(scratch, out, quick)
        yield from _batch(out, files=200 if quick else 2000)
    finally:
        shutil.rmtree(out)


def _exports(scratch: Path, out: Path, quick: bool) -> Iterator[Result]:
    capture = stretched(scratch, "20.08-vww", 100)
    ours, peer = in_turn(
        first_call(LOADED, "export(trace, sys.argv[2])", capture, out / "ours.pftrace"),
        first_call(LAID_OUT, "packet_by_packet(timeline, Path(sys.argv[2]))", capture, out / "peer.pftrace"),
        repeats=3,
    )
    yield Result("export 100 MB to Perfetto / packet by packet", ours.seconds, peer.seconds, at_least=10)
    if quick:
        return
    commands = {
        f"export to .{extension}": ["export", "-o", out / f"ours.{extension}"]
        for extension in ("pftrace", "json", "parquet", "csv")
    } | {"query": ["query", "SELECT name, median(cost_ns) FROM named_spans GROUP BY ALL"]}
    for name, (command, *options) in commands.items():
        large, small = (
            command_time([LAYERSCOPE, command, path, *options], repeats=2)
            for path in (stretched(scratch, "20.08-vww", 1000), capture)
        )
        yield Result(f"{name}: the command on 1 GB / on 100 MB", large, small, at_most=12)


def _batch(out: Path, files: int) -> Iterator[Result]:
    command = [LAYERSCOPE, "batch", farm(out, files), "-o", out / "summary"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    first = time.perf_counter() - start
    again = command_time(command, repeats=3)
    yield Result(f"batch of {files:,} captures: a rerun / the first run", again, first)
