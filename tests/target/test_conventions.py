from hypothesis import given
from hypothesis import strategies as st

from layerscope import Profiler
from layerscope.trace.load import load
from layerscope.wire.conventions import VERSION, escape, unescape
from layerscope.wire.packets import PacketReader
from tests.support import ROOT
from tests.target.scripted import kinds, named_spans

STORED = ROOT / "tests/target/conventions-1.pipe"


@given(st.text())
def test_escaping_gives_printable_ascii_and_can_be_undone(text):
    assert escape(text).isascii() and escape(text).isprintable()
    assert unescape(escape(text)) == text


def test_the_stored_capture_of_version_1_still_reads_the_same():
    trace = load(STORED)
    assert trace.metadata.info == f"layerscope conventions {VERSION}"
    assert trace.networks["name"].to_list() == ["détecteur"]
    assert trace.layers.select("name", "network", "parent", "operator", "backend", "timing").rows() == [
        ("load", 0, None, None, "Python", "wall"),
        ("fetch", 0, 0, None, "Python", "wall"),
        ("parse", 0, 1, None, "Python", "wall"),
        ("畳み込み 100%", 0, None, "Conv2d", "NPU", "queue"),
        ("tidy", None, None, None, "Python", "wall"),
        ("open at the close", None, None, None, "Python", "wall"),
    ]
    assert trace.connections.rows() == [(0, 0, 3)]
    assert trace.inferences["whole"].to_list() == [True, False]
    assert trace.counters.filter(name="images vues ✓")["value"].sum() == 2
    assert kinds(trace) == ["dropped", "loss"]
    assert "dropped 1 spans" in trace.problems[0].message
    _, *fetches, first_parse, second_parse, _, _ = named_spans(trace)
    for fetch, parse in zip(fetches, (first_parse, second_parse), strict=True):
        assert fetch["cost_ns"] == fetch["duration_ns"] - parse["duration_ns"]


def test_a_newer_version_is_named(path):
    path.write_bytes(STORED.read_bytes().replace(b"layerscope conventions 1", b"layerscope conventions 9"))
    assert "version" in kinds(load(path))


def test_whichever_packet_is_lost_no_inference_that_lacks_spans_is_whole(path):
    with Profiler(file=path) as profiler:
        for _ in range(4):
            with profiler.inference():
                for _ in range(10):
                    with profiler.span("outer"), profiler.span("inner"):
                        pass
    packets = [packet.encode() for packet in PacketReader().feed(path.read_bytes())]
    for lost in range(3, len(packets)):
        for kept in (packets[:lost] + packets[lost + 1 :], packets[:lost]):
            path.write_bytes(b"".join(kept))
            trace = load(path)
            whole = trace.inferences.filter("whole")
            assert trace.spans.join(whole, on="inference").drop_nulls("layer").height == 20 * whole.height
            assert trace.problems or whole.height == 4 or len(kept) == 3
