"""Captures that are cut short, joined, or have other output around them."""

from bisect import bisect_right

import pytest

from layerscope.errors import InputError
from layerscope.host.replay import replay
from layerscope.trace.load import load
from layerscope.trace.readers.armnn.pipe.tables import decode_records, read_records
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.packets import Frame, Header
from layerscope.wire.resync import walk
from layerscope.wire.timeline import TimelineCodec
from tests.robustness.captures import (
    assert_nothing_wrong,
    capture,
    joined,
    kinds,
    original,
    packets_of,
    read,
    whole_inferences,
)
from tools.fuzz.timelines import Timeline

CONSOLE = b"Info: ArmNN v33.0.0\r\nInfo: Inference time: 0.52 ms\n" * 30


def test_a_cut_at_any_byte_keeps_each_record_before_it():
    built = Timeline()
    built.records = built.records[:2]
    built.mark(built.entity("layer"), 5)
    packets = built.packets(limit=100)
    data = joined(packets)
    frames = list(walk(data))
    codec, record_ends = TimelineCodec(), []
    for frame in frames[2:]:
        record_ends += [at + len(codec.encode(record)) for at, record in codec.decode(frame.packet(data))]
    whole = decode_records(data, "capture")
    starts = [frame.start for frame in frames]
    for cut in range(1, len(data)):
        *tables, problems = decode_records(data[:cut], "capture")
        assert sum(map(len, tables)) == bisect_right(record_ends, cut)
        assert all(table.equals(full.head(len(table))) for table, full in zip(tables, whole, strict=False))
        start = starts[bisect_right(starts, cut) - 1]
        assert [(p.kind, p.offset) for p in problems] == [("truncated", start)] * (cut != start)


@pytest.mark.parametrize("name", ["20.08-resnet", "20.08-late", "23.08-threads", "20.05-branch"])
def test_a_cut_capture_keeps_the_inferences_before_the_cut(name):
    data, counts = capture(name), []
    for cut in [*range(101, len(data), len(data) // 12), len(data) - 1]:
        trace = read(data[:cut])
        counts.append(len(assert_nothing_wrong(trace, original(name))))
        assert trace.problems[0].kind == "truncated"
        assert f"{cut:,}" in trace.problems[0].message
    assert counts == sorted(counts)
    assert counts[-1] >= len(original(name)) - 1


@pytest.mark.parametrize(
    ("first", "second"), [("20.08-resnet", "23.08-late"), ("20.08-late", "20.05-branch")]
)
def test_the_start_of_a_joined_capture_is_found_after_any_cut(first, second):
    for cut in range(1, 3000):
        steps = walk(capture(first)[:cut] + capture(second)[:5000])
        step = next(step for step in steps if step.end > cut)
        assert isinstance(step, Frame)
        assert step.start == cut


def test_a_joined_capture_stays_apart_where_the_cut_packet_seems_to_end_at_one_of_its_packets():
    first, second = "20.08-resnet", "20.08-late"
    long = next(packet for packet in packets_of(first)[20:] if len(packet.body) > 4000)
    for packet in packets_of(second)[1:8]:
        cut = long.offset + len(long.encode()) - packet.offset
        trace = read(capture(first)[:cut] + capture(second))
        assert len(trace.processes) == 2
        assert whole_inferences(trace, 0) == whole_inferences(read(capture(first)[:cut]))
        assert whole_inferences(trace, 1) == original(second)
        assert (trace.problems[0].kind, trace.problems[0].offset) == ("truncated", long.offset)
        assert {problem.process for problem in trace.problems} == {0}


def test_a_magic_number_inside_a_record_starts_no_stream():
    built = Timeline()
    built.now = 0x45495434 - 10 - len(built.records) % 7
    built.mark(0, 5)
    data = joined(built.packets())
    assert data.count(b"4TIE") == 2
    assert all(isinstance(step, Frame) for step in walk(data))


@pytest.mark.parametrize(("before", "after"), [(CONSOLE, b""), (b"", CONSOLE), (b"$ ", b"\n")])
def test_console_text_around_a_capture_costs_nothing(before, after, tmp_path):
    (tmp_path / "run.pipe").write_bytes(before + capture("20.08-resnet") + after)
    trace = load(tmp_path / "run.pipe")
    assert whole_inferences(trace) == original("20.08-resnet")
    offsets = [0] * bool(before) + [len(before + capture("20.08-resnet"))] * bool(after)
    assert [problem.offset for problem in trace.problems] == offsets


@pytest.mark.parametrize("name", ["20.08-resnet", "23.08-kws-counters"])
@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), "carriage return"),
        (lambda data: b"$ cat\r\r\n" + data.replace(b"\n", b"\r\r\n"), "carriage return"),
        (lambda data: data.decode("cp437").encode("utf-16"), "another encoding"),
        (lambda data: data.decode(errors="replace").encode(), "another encoding"),
    ],
)
def test_a_capture_that_was_copied_as_text_is_refused_with_that_cause(name, convert, cause, tmp_path):
    (tmp_path / "run.pipe").write_bytes(convert(capture(name)))
    for reader in (load, read_records, replay):
        with pytest.raises(InputError, match=cause):
            reader(tmp_path / "run.pipe")


def test_a_console_with_carriage_returns_is_not_taken_for_a_converted_capture():
    console, data = b"Info: ready\r\n" * 30, joined(packets_of("23.08-no-timeline")[:1])
    assert b"\n" not in data
    assert read(console + data + console).metadata.software_version == "Armnn 33.0"


@pytest.mark.parametrize("console", [b"", b"Info: ready\r\n\0" * 5])
def test_numbers_that_look_like_line_ends_are_not_taken_for_a_converted_capture(console):
    value = int.from_bytes(b"\r\n", "little")
    samples = [PeriodicCapture(256 * time, ((0, value),)).to_packet() for time in range(1, 6)]
    data = joined([*packets_of("23.08-no-timeline"), *samples])
    assert data.count(b"\n") == data.count(b"\r\n") == 5
    assert read(console + data + console).counters["raw"].to_list() == [value] * 5


@pytest.mark.parametrize("name", ["20.08-resnet", "20.08-late"])
def test_a_capture_without_its_metadata_is_read(name):
    trace = read(joined(packet for packet in packets_of(name) if packet.kind != Header.STREAM_METADATA))
    assert whole_inferences(trace) == original(name)
    assert kinds(trace) == ["damaged"]
