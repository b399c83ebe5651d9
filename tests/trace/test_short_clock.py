"""On 32-bit machines, Arm NN 20.08 keeps only the lower half of each time."""

import pytest

from layerscope.live.monitor import Monitor
from layerscope.trace.load import load
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.wire.counter_directory import (
    ARMNN_CATEGORY,
    INFERENCES_RUN,
    Category,
    Counter,
    CounterDirectory,
)
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, PacketReader
from layerscope.wire.records import Event
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.support import CAPTURES
from tools.fuzz.timelines import LAYERS, Timeline


def with_changed_times(data, change):
    codec, packets = TimelineCodec(), []
    for packet in PacketReader().feed(data):
        if packet.kind == Header.PERIODIC_COUNTER_CAPTURE:
            sample = PeriodicCapture.from_packet(packet)
            packet = sample._replace(time_ns=change(sample.time_ns)).to_packet()
        elif packet.kind == Header.TIMELINE_MESSAGES:
            records = (
                r._replace(time_ns=change(r.time_ns)) if type(r) is Event else r
                for _, r in codec.decode(packet)
            )
            packet = packet._replace(body=b"".join(map(codec.encode, records)))
        packets.append(packet.encode())
    return b"".join(packets)


def capture_with_times(name, change):
    return with_changed_times((CAPTURES / name).read_bytes(), change)


def with_times(name, change):
    return read_pipe(capture_with_times(name, change), name)


def sign_extended(time_ns):
    return ((time_ns + (1 << 31)) % (1 << 32) - (1 << 31)) % (1 << 64)


def test_a_real_capture_with_negative_times():
    trace = load(CAPTURES / "unusual/20.08-armv7.pipe")
    assert (trace.inferences["whole"].to_list(), trace.problems) == ([True, True], ())


@pytest.mark.parametrize("offset", [0, 1 << 30, 1 << 31, 3 << 30])
@pytest.mark.parametrize(("name", "slower"), [("20.08-kws-counters.pipe", 30), ("20.08-vww.pipe", 40)])
def test_times_that_start_again_give_the_true_durations(name, slower, offset):
    true = with_times(name, lambda ns: ns * slower + offset)
    wrapped = with_times(name, lambda ns: sign_extended(ns * slower + offset))
    assert true.inferences["start_ns"].max() - true.inferences["start_ns"].min() > 1 << 32
    assert wrapped.inferences["duration_ns"].equals(true.inferences["duration_ns"])
    assert sorted(wrapped.spans["duration_ns"]) == sorted(true.spans["duration_ns"])
    assert wrapped.problems == ()


def test_layers_of_seconds_come_with_a_warning():
    trace = with_times("20.08-resnet.pipe", lambda ns: sign_extended(ns * 300))
    assert [problem.kind for problem in trace.problems] == ["limit"]


def activated_after(seconds, clock):
    """A program runs 50 inferences in each second, and only 5 after the timeline has come on."""
    counters = CounterDirectory(categories=(Category(ARMNN_CATEGORY, (Counter(4, 4, INFERENCES_RUN),)),))
    packets = [StreamMetadata(1, software_version="Armnn 22.0").to_packet(), counters.to_packet()]
    built, period_ns = Timeline(), 200_000_000
    network, _, workloads = built.network(LAYERS, replayed=True)
    for sample in range(5 * seconds + 15):
        is_on = sample >= 5 * seconds
        if sample == 5 * seconds:
            packets.append(TimelineDirectory().to_packet())
        if is_on:
            built.inference(network, workloads)
            packets += TimelineCodec().to_packets(built.records)
            built.records.clear()
        built.now += period_ns
        packets.append(PeriodicCapture(built.now, ((4, 1 if is_on else 10),)).to_packet())
    return read_pipe(with_changed_times(b"".join(packet.encode() for packet in packets), clock), "late")


@pytest.mark.parametrize("seconds", [1, 5, 30])
def test_a_timeline_that_comes_on_late_keeps_in_step_with_the_counters(seconds):
    true, short = activated_after(seconds, lambda ns: ns + (1 << 32)), activated_after(seconds, sign_extended)
    assert short.problems == true.problems == ()
    assert short.spans.equals(true.spans)
    assert short.counters.equals(true.counters)


def live_figures(data):
    monitor, figures = Monitor(window_bytes=30_000), []
    for at in range(0, len(data), 20_000):
        monitor.feed(data[at : at + 20_000])
        if at + 20_000 >= len(data):
            monitor.closed(None)
        (view,) = monitor.views()
        problems = [problem for problem in view.problems if "starts again every" not in problem]
        figures.append((view.networks, view.counters, problems))
    return figures


@pytest.mark.parametrize("offset", [0, 1 << 31])
@pytest.mark.parametrize(("name", "slower"), [("20.08-kws-counters.pipe", 10), ("20.08-resnet.pipe", 8)])
def test_times_that_start_again_give_the_true_live_figures(name, slower, offset):
    true = live_figures(capture_with_times(name, lambda ns: ns * slower + offset))
    assert live_figures(capture_with_times(name, lambda ns: sign_extended(ns * slower + offset))) == true
