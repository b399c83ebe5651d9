"""Takes real captures apart, and says what a trace claims."""

from collections import defaultdict
from functools import cache

from layerscope.trace.readers.armnn.pipe.reader import read_pipe
from layerscope.wire.packets import PacketReader
from tests.support import CAPTURES


@cache
def capture(name):
    return (CAPTURES / f"{name}.pipe").read_bytes()


def packets_of(name):
    return list(PacketReader().feed(capture(name)))


def joined(packets):
    return b"".join(packet.encode() for packet in packets)


def read(data):
    return read_pipe(data, "capture")


def kinds(trace):
    return [problem.kind for problem in trace.problems]


def whole_inferences(trace, process=0):
    """By GUID: the duration, and for each span its start, its time, and its layer's GUID and backend."""
    spans = defaultdict(list)
    with_layers = trace.spans.join(trace.layers, on="layer", how="left").sort("start_ns", "cost_ns")
    for inference, *span in with_layers.select("inference", "start_ns", "cost_ns", "guid", "backend").rows():
        spans[inference].append(tuple(span))
    inferences = trace.inferences.join(trace.networks.select("network", "process"), on="network")
    rows = inferences.filter(whole=True, process=process).select("inference", "guid", "duration_ns").rows()
    return {guid: (duration, spans[inference]) for inference, guid, duration in rows}


@cache
def original(name):
    return whole_inferences(read(capture(name)))


def assert_nothing_wrong(trace, truth):
    """Whatever is called whole is exact. A span's layer may be unknown, but only with a problem."""
    found = whole_inferences(trace)
    for guid, (duration, spans) in found.items():
        true_duration, true_spans = truth[guid]
        assert duration == true_duration
        assert [span[:2] for span in spans] == [span[:2] for span in true_spans]
        for span, true_span in zip(spans, true_spans, strict=True):
            assert span == true_span or (trace.problems and span[2:] in ((None, None), (true_span[2], None)))
    return found
