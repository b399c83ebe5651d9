"""Arm NN ends an asynchronous inference before its layers start, so the latency comes from the last layer."""

import polars as pl
import pytest

from layerscope.live.monitor import Monitor
from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.wire.packets import Header, PacketReader
from tests.support import CAPTURES

COMPLETE = (CAPTURES / "unusual/23.08-async-complete.pipe").read_bytes()
# What the program measured around each call, which also allocates and copies.
WALL_NS = [477302, 234460, 211135, 209192, 204095, 205366]
PACKETS = list(PacketReader().feed(COMPLETE))
LAST_OF_EACH = [p for p in PACKETS if p.kind == Header.TIMELINE_MESSAGES and len(p.body) == 1404]


def without(lost):
    return b"".join(packet.encode() for packet in PACKETS if packet not in lost)


def test_the_latency_is_from_the_start_to_the_end_of_the_last_layer():
    trace = read_pipe(COMPLETE, "test")
    ends = trace.spans.group_by("inference").agg(end=(pl.col("start_ns") + pl.col("duration_ns")).max())
    found = trace.inferences.join(ends, on="inference", maintain_order="left")
    assert trace.problems == ()
    assert found["whole"].to_list() == [True] * 6
    assert found["duration_ns"].to_list() == (found["end"] - found["start_ns"]).to_list()
    assert all(wall / 2 < ns < wall for ns, wall in zip(found["duration_ns"], WALL_NS, strict=True))


def test_one_that_lost_its_last_layers_has_no_latency():
    trace = read_pipe(without(LAST_OF_EACH[2:3]), "test")
    assert trace.inferences["duration_ns"].is_null().arg_true().to_list() == [2]
    assert (~trace.inferences["whole"]).arg_true().to_list() == [2]
    assert [problem.kind for problem in trace.problems] == ["loss"]


@pytest.mark.parametrize("layers_lost", [1, 2, 5])
def test_a_loss_that_all_share_gives_no_latency_even_if_it_ends_between_two_layers(layers_lost):
    execution_size = 260
    shortened = (
        p._replace(body=p.body[: -layers_lost * execution_size]) if p in LAST_OF_EACH else p for p in PACKETS
    )
    trace = read_pipe(b"".join(packet.encode() for packet in shortened), "test")
    assert trace.spans.height == 6 * (21 - layers_lost)
    assert trace.inferences["duration_ns"].null_count() == 6
    assert [problem.kind for problem in trace.problems] == ["asynchronous"]


@pytest.mark.parametrize(("lost", "incomplete"), [([], 0), (LAST_OF_EACH[3:4], 1)])
def test_top_gives_the_same_latencies_when_packets_come_one_by_one(lost, incomplete):
    monitor = Monitor(12_000)
    for packet in PacketReader().feed(without(lost)):
        monitor.handle(packet, None)
        assert lost or not monitor.views()[0].problems
    monitor.closed(None)
    (network,) = monitor.views()[0].networks
    expected = read_pipe(without(lost), "test").inferences["duration_ns"].drop_nulls().to_list()
    assert (network.recent_ns, network.incomplete) == (expected[1:], incomplete)
