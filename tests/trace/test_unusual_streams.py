"""Streams that Arm NN or its backends can send, and of which there is no capture at hand."""

import random
import zlib

import pytest

import layerscope
from benchmarks.shapes import SHAPES
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.trace.readers.armnn.pipe.tables import decode_records
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counter_directory import Category, Counter, CounterClass, CounterDirectory
from layerscope.wire.counters import PeriodicCapture, PerJobCapture
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, STATIC_BIT, WellKnown
from layerscope.wire.records import Event, EventClass, Label
from tools.fuzz.timelines import Timeline
from tools.synthetic import Runtime

DURATIONS = [10, 1000, 2000, 3000, 20]
BACKENDS = ("CpuAcc", "CpuRef", "EthosNAcc")
LAYERS = list(zip(["CpuRef", *BACKENDS, "CpuRef"], DURATIONS, strict=True))


def summary_of(runtime):
    return layerscope.summarise(read_pipe(bytes(runtime), "test"), warmup=0)


def layers_of(network):
    return [(layer.backend, layer.stats.median_ns) for layer in network.layers]


def kinds(summary):
    return [problem.kind for problem in summary.trace.problems]


def ran(runtime, replay=False, inferences=3):
    network = runtime.describe(runtime.network(3), BACKENDS, replay)
    for _ in range(inferences):
        runtime.infer(network, DURATIONS)
    return network


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": ByteOrder.BIG},
        {"packet_size": 1},
        {"hash_text": lambda text: zlib.crc32(text.encode()) | STATIC_BIT},
    ],
    ids=["usual", "big-endian", "record-per-packet", "other-platform"],
)
def test_each_layer_gets_its_own_time_and_backend(options, replay):
    ran(runtime := Runtime(**options), replay)
    summary = summary_of(runtime)
    assert (layers_of(summary.networks[0]), kinds(summary)) == (LAYERS, [])


@pytest.mark.parametrize("replay", [False, True])
def test_the_order_of_packets_does_not_matter(replay):
    ran(
        runtime := Runtime(packet_size=1, hash_text=lambda text: zlib.crc32(text.encode()) | STATIC_BIT),
        replay,
    )
    rest = runtime.packets[1:]
    random.Random(0).shuffle(rest)
    runtime.packets[1:] = rest
    summary = summary_of(runtime)
    assert (layers_of(summary.networks[0]), kinds(summary)) == (LAYERS, [])


@pytest.mark.parametrize("first_is_replay", [False, True])
def test_reactivation_changes_nothing(first_is_replay):
    network = ran(runtime := Runtime(), first_is_replay)
    runtime.describe(network, BACKENDS, replay=True)
    runtime.infer(network, DURATIONS)
    summary = summary_of(runtime)
    (found,) = summary.networks
    assert (layers_of(found), found.stats.count, kinds(summary)) == (LAYERS, 4, [])
    assert summary.trace.connections.height == 4


@pytest.mark.parametrize("replay", [False, True])
def test_networks_optimised_from_one_model_share_guids_but_not_times(replay):
    runtime = Runtime()
    first = runtime.describe(runtime.network(3), BACKENDS, replay)
    second = runtime.describe(runtime.network(3, first.layers), ["CpuRef"], replay)
    for _ in range(3):
        runtime.infer(first, DURATIONS)
        runtime.infer(second, [7] * 5)
    summary = summary_of(runtime)
    assert [layers_of(network) for network in summary.networks] == [LAYERS, [("CpuRef", 7)] * 5]
    assert (summary.trace.connections["network"].to_list(), kinds(summary)) == ([0] * 4 + [1] * 4, [])


def test_a_replay_cut_anywhere_never_gives_a_layer_anothers_time():
    runtime = Runtime(packet_size=1)
    start = len(runtime.packets)
    network = runtime.describe(runtime.network(3), BACKENDS, replay=True)
    end = len(runtime.packets)
    for _ in range(3):
        runtime.infer(network, DURATIONS)
    packets = runtime.packets
    for cut in range(start, end - 1):
        runtime.packets = packets[:cut] + packets[end:]
        summary = summary_of(runtime)
        (found,) = summary.networks
        assert found.stats.count == 3
        for layer, duration in zip(found.layers, DURATIONS, strict=False):
            assert layer.stats.median_ns in (None, duration), cut
        assert kinds(summary) == ["incomplete-structure"], cut


def test_an_inference_that_lacks_layers_is_left_out():
    network = ran(runtime := Runtime())
    runtime.infer(network, DURATIONS[:3])
    summary = summary_of(runtime)
    assert (summary.trace.inferences["whole"].to_list(), kinds(summary)) == ([True] * 3 + [False], ["loss"])


@pytest.mark.parametrize(("lost", "problems"), [(False, []), (True, ["loss"])])
def test_the_counter_shows_inferences_that_were_lost_whole(lost, problems):
    runtime = Runtime()
    counter = Counter(4, 4, "Inferences run")
    runtime.packets.append(CounterDirectory(categories=(Category("c", (counter,)),)).to_packet())
    network = runtime.describe(runtime.network(3))
    for number in range(6):
        before = len(runtime.packets)
        runtime.infer(network, DURATIONS)
        if lost and number == 2:
            del runtime.packets[before:]
        runtime.packets.append(PeriodicCapture(runtime.now, ((4, 1),)).to_packet())
    assert kinds(summary_of(runtime)) == problems


def test_a_backends_own_entities_are_plain_spans_and_instants():
    ran(runtime := Runtime())
    dma, marker = runtime.entity(None), runtime.entity(None)
    runtime.mark(dma, WellKnown.NAME, "DMA")
    runtime.event(dma, runtime.start_class)
    runtime.event(dma, runtime.end_class, 555)
    runtime.mark(marker, WellKnown.NAME, "interrupt")
    runtime.records.append(EventClass(STATIC_BIT + 1, runtime.label("inline")))
    runtime.event(marker, STATIC_BIT + 1)
    runtime.records.append(Event(runtime.now + 1, 7, next(runtime.guids)))
    summary = summary_of(runtime)
    assert [(span.name, span.stats.total_ns) for span in summary.other_spans] == [("DMA", 555)]
    assert summary.trace.instants["name"].to_list() == ["interrupt", "<Unnamed>"]
    assert (layers_of(summary.networks[0]), kinds(summary)) == (LAYERS, [])


def test_samples_get_their_counters_meaning():
    runtime = Runtime()
    per_core = Counter(20, 21, "cycles", multiplier=2)
    scaled = Counter(11, 11, "memory", units="bytes", counter_class=CounterClass.ABSOLUTE, multiplier=0.5)
    messages = (
        PeriodicCapture(5, ((21, 3), (11, 9), (99, 1))),
        PerJobCapture(6, 1 << 63, True, ((20, 4),)),
        CounterDirectory(categories=(Category("c", (per_core, scaled)),)),
    )
    runtime.packets += [message.to_packet() for message in messages]
    counters = read_pipe(bytes(runtime), "test").counters
    assert counters.select("name", "units", "delta", "time_ns", "value", "job").rows() == [
        ("cycles (core 1)", None, True, 5, 6.0, None),
        ("memory", "bytes", False, 5, 4.5, None),
        ("counter 99", None, False, 5, 1.0, None),
        ("cycles (core 0)", None, True, 6, 8.0, 1 << 63),
    ]


@pytest.mark.parametrize(
    "shape", ["32-threads", "record-per-packet", "big-endian", "sparse-guids", "distinct-labels"]
)
def test_large_captures_are_whole(shape):
    summary = layerscope.summarise(read_pipe(b"".join(SHAPES[shape](10_000_000)), shape), warmup=0)
    assert kinds(summary) == []
    for network in summary.networks:
        assert (network.layers[1].name, network.layers[1].backend) == ("Conv2D:0:0", "CpuRef")
        assert {layer.stats.count for layer in network.layers} == {network.inferences}
        # Only the jitter of the clock tells one inference from another.
        assert all(layer.stats.max_ns - layer.stats.min_ns < 180 for layer in network.layers)


def test_every_one_of_many_labels_keeps_its_text():
    labels = decode_records(b"".join(SHAPES["distinct-labels"](20_000_000)), "test").labels
    texts = labels["text"].filter(labels["text"].str.starts_with("tensor/"))
    assert texts.to_list() == [f"tensor/name/{number:09}" for number in range(200_000)]


def test_layers_with_no_guid_and_no_label_get_no_parent_and_no_name():
    built = Timeline(ours=True)
    built.records.append(Label((1 << 64) - 1, "damaged"))
    for kind in ("queue", "incomplete"):
        entity = built.entity(kind)
        built.mark(entity, START_CLASS_GUID)
        built.mark(entity, END_CLASS_GUID)
    built.network(["input"])
    trace = read_pipe(b"".join(packet.encode() for packet in built.packets()), "capture")
    assert trace.layers["parent"].to_list() == [None] * 3
    assert trace.networks["name"].to_list() == [None]
