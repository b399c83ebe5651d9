"""Inferences that ran while the timeline was off are counted by Arm NN, but were not lost."""

import pytest

from layerscope.live.monitor import Monitor
from layerscope.wire.counter_directory import (
    ARMNN_CATEGORY,
    INFERENCES_RUN,
    Category,
    Counter,
    CounterDirectory,
)
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.robustness.captures import joined, read
from tools.fuzz.timelines import LAYERS, Timeline

COUNTERS = CounterDirectory(categories=(Category(ARMNN_CATEGORY, (Counter(4, 4, INFERENCES_RUN),)),))


def recorded(steps):
    """Each `run` loads a new network, so that no replay shows an activation."""
    built, packets = Timeline(), [StreamMetadata(1).to_packet(), COUNTERS.to_packet()]

    def sample():
        built.now += 100
        packets.append(PeriodicCapture(built.now, ((4, 1),)).to_packet())

    for step in steps.split():
        if step == "activate":
            packets.append(TimelineDirectory().to_packet())
        elif step == "list":
            packets += [COUNTERS.to_packet(), TimelineDirectory().to_packet()]
        elif step == "unseen":
            for _ in range(5):
                sample()
        else:
            network, _, workloads = built.network(LAYERS)
            for _ in range(4):
                built.inference(network, workloads)
                packets += TimelineCodec().to_packets(built.records)
                built.records.clear()
                sample()
    return joined(packets)


@pytest.mark.parametrize(
    ("steps", "is_loss"),
    [
        ("activate run unseen activate run", False),
        ("unseen activate run", False),
        ("list unseen activate run", False),
        ("activate run unseen run", True),
        ("activate run list unseen run", True),
        ("list activate run unseen run", True),
    ],
)
def test_the_counter_shows_loss_only_while_the_timeline_is_on(steps, is_loss):
    data, monitor = recorded(steps), Monitor()
    monitor.feed(data)
    monitor.closed(None)
    stored = [problem.message for problem in read(data).problems]
    for problems in (stored, monitor.views()[0].problems):
        assert len(problems) == is_loss
        assert all("did not arrive" in problem for problem in problems)
