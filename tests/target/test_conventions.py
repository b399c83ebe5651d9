import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope import PacketWriter, Profiler
from layerscope.target.structure import labelled
from layerscope.trace.load import load
from layerscope.wire.conventions import VERSION, Attribute, as_text, escape, unescape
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


def with_attributes(path, statements):
    """Adds to the stored capture. `statements` has a head, an attribute and a value in each row."""
    with path.open("wb") as file, PacketWriter(file.write) as writer:
        file.write(STORED.read_bytes())
        for number, (head, attribute, value) in enumerate(statements):
            writer.send(*labelled(2**40 + number, head, attribute, as_text(value)))
    return load(path)


def test_sizes_inputs_and_the_runtime_are_read(path):
    stored = load(STORED)
    layer, inference = stored.layers["guid"][0], stored.inferences["guid"][0]
    of_layer = {"input_shapes": [[1, 3], []], "output_shapes": [[1, -1]], "data_type": "int8", "role": "copy"}
    of_layer |= {"macs": 2**40, "weight_bytes": 0, "activation_bytes": 7, "model_index": 3}
    of_inference = {"label": "é 1%", "input_shapes": [[], [2]], "input_types": ["int64", "é"]}
    statements = [(layer, Attribute[name.upper()], value) for name, value in of_layer.items()]
    statements += [(inference, Attribute[name.upper()], value) for name, value in of_inference.items()]
    trace = with_attributes(path, [*statements, *statements, (1, Attribute.RUNTIME, "litert")])
    assert trace.layers.select(*of_layer).row(0, named=True) == of_layer
    assert trace.inferences.select(*of_inference).row(0, named=True) == of_inference
    assert (stored.metadata.runtime, trace.metadata.runtime) == ("python", "litert")
    assert trace.layers[1:].equals(stored.layers[1:])


@pytest.mark.parametrize("value", ["[[1", "[1]", -1, 2**70, [[2**70]], [[1.5]], "[" * 5000, "", {"a": 1}])
def test_a_damaged_value_is_null(path, value):
    stored = load(STORED)
    attributes = (Attribute.INPUT_SHAPES, Attribute.MACS, Attribute.MODEL_INDEX, Attribute.ROLE)
    statements = [(stored.layers["guid"][0], attribute, value) for attribute in attributes]
    trace = with_attributes(path, [*statements, (stored.inferences["guid"][0], Attribute.INPUT_TYPES, value)])
    assert trace.layers.equals(stored.layers) and trace.inferences.equals(stored.inferences)


def test_a_layer_with_no_operator_has_none_whatever_its_name(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler, profiler.inference(), profiler.span("Conv2D:0:1"):
        pass
    assert load(tmp_path / "run.pipe").layers.select("name", "operator").rows() == [("Conv2D:0:1", None)]
