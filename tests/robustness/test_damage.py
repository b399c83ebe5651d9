"""Damaged and unknown packets, and files that are no profile."""

import pytest

from layerscope.cli.main import main
from layerscope.errors import InputError
from layerscope.trace.readers.armnn.pipe.tables import decode_records
from layerscope.wire.packets import Header, Packet
from layerscope.wire.streams import StreamTracker
from layerscope.wire.timeline_directory import (
    OLD_DECLARATIONS,
    STANDARD_DECLARATIONS,
    Declaration,
    TimelineDirectory,
)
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
from tests.support import ROOT

NAME = "20.08-resnet"
DAMAGE = {
    "body": lambda data: data[:8] + b"\xee" * (len(data) - 8),
    "zeroed": lambda data: bytes(len(data)),
    "zeroed header": lambda data: bytes(4) + data[4:],
    "header and length": lambda data: b"\xee" * 8 + data[8:],
}


def with_damage(name, index, how):
    pieces = [packet.encode() for packet in packets_of(name)]
    return b"".join([*pieces[:index], DAMAGE[how](pieces[index]), *pieces[index + 1 :]])


def with_directory(directory):
    return [directory.to_packet() if p.kind == Header.TIMELINE_DIRECTORY else p for p in packets_of(NAME)]


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_packet_of_records_costs_that_packet_only(how):
    packets = packets_of(NAME)
    for index in [*range(3, len(packets), 5), len(packets) - 1]:
        *tables, problems = decode_records(with_damage(NAME, index, how), "capture")
        without = decode_records(joined(packets[:index] + packets[index + 1 :]), "capture")
        assert all(table.equals(expected) for table, expected in zip(tables, without, strict=False))
        assert [problem.offset for problem in problems] == [packets[index].offset]


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("name", [NAME, "20.05-branch"])
@pytest.mark.parametrize("index", range(4), ids=["metadata", "counters", "directory", "well-known labels"])
def test_the_packets_that_explain_the_others_cost_no_inference(index, name, how):
    data = with_damage(name, index, how)
    trace = read(data)
    assert whole_inferences(trace) == original(name)
    assert set(kinds(trace)) == ({"damaged"} if data != capture(name) else set())
    assert len(trace.processes) == 1


def test_a_joined_capture_with_damaged_metadata_stays_apart():
    data = capture("20.05-branch") + with_damage(NAME, 0, "body")
    trace = read(data)
    assert [whole_inferences(trace, process) for process in (0, 1)] == [
        original("20.05-branch"),
        original(NAME),
    ]
    assert list(StreamTracker().feed(data))[-1].stream == 1


def test_packets_with_a_stream_id_are_found_after_damage():
    packets = [
        p._replace(header=p.header | 7) if index > 2 else p for index, p in enumerate(packets_of(NAME))
    ]
    trace = read(joined(packets[:20]) + b"rubbish" + joined(packets[20:]))
    assert (whole_inferences(trace), kinds(trace)) == (original(NAME), ["damaged"])


@pytest.mark.parametrize("length", [0, 1, 4, 4000, 4200, 50_000, (1 << 24) - 1, 1 << 24, (1 << 32) - 1])
def test_a_length_that_lies_costs_one_inference_at_most(length):
    at = packets_of(NAME)[21].offset + 4
    trace = read(capture(NAME)[:at] + length.to_bytes(4, "little") + capture(NAME)[at + 4 :])
    assert len(assert_nothing_wrong(trace, original(NAME))) >= len(original(NAME)) - 1
    assert at - 4 <= trace.problems[0].offset <= at + 8


def test_unknown_packets_are_skipped_and_counted():
    first, *rest = packets_of(NAME)
    unknown = [Packet(0x7C010000, b"vendor"), Packet(0x04070000, bytes(40)), Packet(0x00200000)]
    trace = read(joined([first, *(each for packet in rest for each in (*unknown, packet))]))
    assert whole_inferences(trace) == original(NAME)
    assert (trace.metadata.skipped_packets, trace.problems) == (3 * len(rest), ())


def test_declared_unknown_records_are_skipped_and_counted():
    extra = Declaration(9, "declareNote", "declare note", "Is", "number,text")
    note = bytes.fromhex("09000000 07000000 03000000") + b"hi\0\0"
    packets = with_directory(TimelineDirectory(4, (*STANDARD_DECLARATIONS, extra)))
    timeline = [index for index, packet in enumerate(packets) if packet.kind == Header.TIMELINE_MESSAGES]
    for index in timeline:
        packets[index] = packets[index]._replace(body=note + packets[index].body + note)
    trace = read(joined(packets))
    assert whole_inferences(trace) == original(NAME)
    assert (trace.metadata.skipped_records, trace.problems) == (2 * len(timeline), ())


def test_the_snapshots_of_may_2020_get_a_clear_error():
    with pytest.raises(InputError, match="development snapshots of May and June 2020"):
        read(joined(with_directory(TimelineDirectory(4, OLD_DECLARATIONS))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n", "is empty"),
        (b"hello\n", "an Arm NN capture"),
        (b'{"traceEvents": []}', "an Arm NN capture"),
        (b"\x1c\0\0\0TFL3" + bytes(range(256)), "the model is damaged"),
        (b"\x1f\x8b\x08\0" + bytes(range(256)), "the gzip file is damaged"),
        (bytes(5000), "an Arm NN capture"),
        ((ROOT / "tests/data/incoming/20.08-file-only.pipe").read_bytes(), "the host's commands"),
        ("missing", "No such file"),
        ("directory", "Is a directory"),
    ],
    ids=["empty", "blank", "text", "json", "model", "gzip", "zeros", "incoming", "missing", "directory"],
)
def test_a_file_that_is_no_profile_gets_one_line(content, cause, tmp_path, capsys):
    path = tmp_path / "run.pipe"
    if content == "directory":
        path.mkdir()
    elif content != "missing":
        path.write_bytes(content)
    assert main(["report", str(path)]) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert (printed.out, str(path) in line, cause in line) == ("", True, True)
