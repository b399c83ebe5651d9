"""A long capture of counters alone gives the same summary, whether its samples are kept or added up."""

import random

import pytest

import layerscope
from layerscope.trace.readers.armnn.pipe import gather
from layerscope.wire.counter_directory import Category, Counter, CounterDirectory
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.metadata import StreamMetadata


@pytest.mark.parametrize("streams", [1, 2])
def test_the_summary_is_the_same(tmp_path, monkeypatch, streams):
    monkeypatch.setattr(gather, "SAMPLES_ALWAYS_KEPT", 10)
    monkeypatch.setattr(gather, "CHUNK_SIZE", 1000)
    rng = random.Random(0)
    counters = Counter(1, 1, "scaled", multiplier=0.5), Counter(2, 2, "negative", multiplier=-2.0)
    messages = [StreamMetadata(1), CounterDirectory(categories=(Category("test", counters),))]
    for time_ns in range(300):
        # One counter has samples only at the start, and one only at the end.
        uids = (1, 2, 7) if time_ns < 3 else (1, 2, 65535) if time_ns > 200 else (1, 2)
        messages.append(PeriodicCapture(time_ns, tuple((uid, rng.getrandbits(32)) for uid in uids)))
    path = tmp_path / "counters.pipe"
    path.write_bytes(b"".join(message.to_packet().encode() for message in messages) * streams)
    whole, added_up = layerscope.load(path), layerscope.load(path, keep_all_samples=False)
    assert added_up.counters.height < whole.counters.height / 4
    assert len(layerscope.summarise(whole).counters) == 4 * streams
    assert layerscope.summarise(added_up).counters == layerscope.summarise(whole).counters
