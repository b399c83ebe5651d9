import gzip
import json
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.cli.main import main
from layerscope.dump.formats import JsonLines, TextLines
from layerscope.dump.writer import Dump
from layerscope.wire.binary import ByteOrder
from layerscope.wire.counters import PeriodicSelection
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.names import Names
from layerscope.wire.packets import Header, Packet
from layerscope.wire.records import Label
from layerscope.wire.timeline import TimelineCodec
from layerscope.wire.timeline_directory import TimelineDirectory
from tests.support import CAPTURES, EVENT_LOGS, EXPECTED, LAYERSCOPE, ROOT
from tests.wire import strategies as wire

KINDS = {
    "labels": "label",
    "entities": "entity",
    "event_classes": "event_class",
    "relationships": "relationship",
    "events": "event",
}
RESNET = CAPTURES / "20.08-resnet-neon.pipe"


def dumped(data, form, **options):
    parts = []
    Dump(form, parts.append, **options).run([data])
    return "".join(parts)


def rows(data, **options):
    lines = dumped(data, JsonLines(), **options).splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


@pytest.mark.parametrize("name", ["20.02-branch", "20.05-reactivated", "20.08-late", "23.08-kws-counters"])
def test_real_captures_give_their_records_names_and_samples(name):
    expected, data = EXPECTED[f"{name}.pipe"], (CAPTURES / f"{name}.pipe").read_bytes()
    found = rows(data)
    counts = Counter(row["kind"] for row in found)
    assert {table: counts[KINDS[table]] for table in expected["records"]} == expected["records"]
    assert found[0] == {"kind": "dump", "offset": 0, "schema": 1}
    assert counts["problem"] == 0

    layers = {layer["name"] for network in expected["networks"] for layer in network["layers"]}
    assert {row["head_name"] for row in found if row.get("head_name")} == layers
    assert all(row["tail_name"] for row in found if row.get("type") == "label")
    sums = Counter()
    for sample in (sample for row in found for sample in row.get("samples", ())):
        sums[str(sample["uid"])] += sample["raw"]
        assert sample["name"]
    assert sums == Counter(expected["counter_sums"])
    for row in found:
        if row["kind"] == "entity":
            assert data[row["offset"] :][:12] == b"\1\0\0\0" + int(row["guid"]).to_bytes(8, "little")


def test_text(capsys):
    assert main(["dump", str(CAPTURES / "23.08-kws-counters.pipe")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith('         0  stream metadata: length=178 byte_order="little" pid=18093 ')
    for line in (
        '      1297    label 10420554295983197538 "name"',
        '      1681    event class 17170418158534996719 name="start_of_life"',
        "      1771  periodic counter capture: length=38 time_ns=1118381476209",
        '              sample uid=2 name="Backends registered" raw=1',
        "      1877    event 90 time_ns=1118382392005 thread=18093",
        '      2121    relationship 95 retention head=88 tail=22:"input_1" attribute="child"',
    ):
        assert line in lines


def test_a_real_incoming_capture(capsys):
    assert main(["dump", str(ROOT / "tests/data/incoming/20.08-file-only.pipe")]) == 0
    assert capsys.readouterr() == (
        "         0  connection acknowledged: length=0\n         8  filler: count=3\n",
        "",
    )


@pytest.mark.parametrize("order", ByteOrder)
def test_an_incoming_capture_in_either_byte_order(order, tmp_path, capsys):
    commands = Packet(Header.ACTIVATE_TIMELINE, order=order), PeriodicSelection(500, (4,)).to_packet(order)
    (tmp_path / "in").write_bytes(bytes(16) + bytes(8).join(packet.encode() for packet in commands))
    assert main(["dump", str(tmp_path / "in"), "--json"]) == 0
    found = [json.loads(line) for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(row["offset"], row.get("packet") or row["count"]) for row in found] == [
        (0, 2),
        (16, "activate_timeline"),
        (24, 1),
        (32, "periodic_counter_selection"),
    ]
    assert (found[-1]["period_us"], found[-1]["counters"]) == (500, [{"uid": 4, "name": None}])


def test_joined_captures_do_not_share_names():
    first, second = RESNET.read_bytes(), (CAPTURES / "20.02-branch.pipe").read_bytes()
    alone = [row | {"offset": row["offset"] + len(first)} for row in rows(second)[1:]]
    assert rows(first + second) == rows(first) + [
        row | {"stream": 1} if "stream" in row else row for row in alone
    ]


def test_damage_is_shown_in_place_and_summed_up(tmp_path, capsys):
    clean, data = rows(RESNET.read_bytes()), bytearray(RESNET.read_bytes()[:-5])
    packets = [row["offset"] for row in clean if row["kind"] == "packet"]
    data[packets[5] + 8] = 0x7F
    found = rows(bytes(data))
    assert [row["offset"] for row in found if row["kind"] == "problem"] == [packets[5] + 8, packets[-1]]
    records = [row["offset"] for row in clean if row["kind"] in KINDS.values()]
    kept = [at for at in records[:-1] if not packets[5] < at < packets[6]]
    assert [row["offset"] for row in found if row["kind"] in KINDS.values()] == kept
    (tmp_path / "bad").write_bytes(data)
    assert main(["dump", str(tmp_path / "bad")]) == 0
    assert (
        f"record id 127 has no known layout at byte {packets[5] + 8:,} (2 problems" in capsys.readouterr().err
    )


@given(wire.streams(), st.data())
def test_damaged_streams_give_valid_json_and_text_that_cannot_steer_a_terminal(stream, data):
    damaged = bytearray(stream.data)
    for at, byte in data.draw(
        st.lists(st.tuples(st.integers(0, len(damaged) - 1), wire.unsigned(8)), max_size=3)
    ):
        damaged[at] = byte
    assert all(0 <= row["offset"] <= len(damaged) for row in rows(bytes(damaged)))
    assert dumped(bytes(damaged), TextLines()).replace("\n", "").isprintable()


def test_a_name_stays_one_quoted_text():
    name = 'a" x=\\\n\x1b[2J'
    head = StreamMetadata(1).to_packet(), TimelineDirectory().to_packet()
    data = b"".join(packet.encode() for packet in (*head, *TimelineCodec().to_packets([Label(1, name)])))
    assert dumped(data, TextLines()).endswith(r'label 1 "a\" x=\\\n\x1b[2J"' + "\n")
    assert rows(data)[-1]["text"] == name


def test_from_and_packets_select_lines():
    data = RESNET.read_bytes()
    everything = rows(data)
    packets = [row for row in everything if row["kind"] == "packet"]
    assert rows(data, records=False)[1:] == packets
    assert rows(data, start=packets[20]["offset"] + 30)[1:] == everything[everything.index(packets[20]) :]


def test_names_take_bounded_memory_and_keep_the_oldest():
    names = Names(lambda text, _: text, limit=100_000)
    for guid in range(10_000):
        names.learn_label(Label(guid, f"label {guid}"))
        assert names.shown[guid] == f"label {guid}"
    assert len(names.shown) < 500
    assert names.shown[3] == "label 3"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["/dev/null"], "is empty"),
        (["missing.pipe"], "No such file"),
        ([EVENT_LOGS / "23.08-resnet.json"], "is not a capture"),
        ([RESNET, "--from", "9,999,999"], "past the end"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, capsys):
    assert main(["dump", "--json", *map(str, arguments)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_standard_input_is_dumped_as_it_comes_and_a_closed_pipe_is_quiet():
    data, pipe = RESNET.read_bytes(), subprocess.PIPE
    with subprocess.Popen(
        [*LAYERSCOPE, "dump", "-"], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
    ) as dump:
        dump.stdin.write(data[:1000])
        assert b"stream metadata" in dump.stdout.readline()
        dump.stdout.close()
        assert dump.communicate(data[1000:])[1] == b""
    assert dump.returncode == 141


def test_a_gzip_file_gives_the_same_lines_and_a_cut_one_says_so(tmp_path, capsys):
    capture, packed = CAPTURES / "20.08-resnet.pipe", tmp_path / "run.pipe.gz"
    assert main(["dump", str(capture)]) == 0
    expected = capsys.readouterr().out
    packed.write_bytes(gzip.compress(capture.read_bytes()))
    assert (main(["dump", str(packed)]), capsys.readouterr().out) == (0, expected)
    packed.write_bytes(packed.read_bytes()[:-2000])
    assert main(["dump", str(packed)]) == 2
    printed = capsys.readouterr()
    assert expected.startswith(printed.out) and len(printed.out) > len(expected) / 2
    assert "the gzip file is cut short" in printed.err
