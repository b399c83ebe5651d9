"""A log as people really save it gives the clean file's result, or a message that names the cause."""

import bz2
import io
import json
import lzma
import random
import re
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope.errors import InputError
from tests.logs.support import assert_same, document, event, network, read, sample, totals_us
from tests.support import ROOT

LOGS = [
    "23.08-resnet.json",
    "20.08-resnet-neon.json",
    "made-up-2018-form.json",
    "made-up-gpu-timing-off.json",
]


def each_line(change):
    return lambda log: "".join(
        change(number, line) for number, line in enumerate(log.splitlines(keepends=True))
    )


def in_milliseconds(log):
    return re.sub(r"(?<=\t)\d+\.\d+", lambda us: f"{float(us[0]) / 1000:.9f}", log).replace('"us"', '"ms"')


FORMS = {
    "CRLF": lambda log: log.replace("\n", "\r\n"),
    "adb shell": lambda log: log.replace("\n", "\r\r\n"),
    "BOM": lambda log: "\ufeff" + log,
    "PowerShell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "console": lambda log: f'Info: {{"a": [1]}} }}\n{log}\noutput: 0.1 0.2\n{{\n}}\nInfo: done',
    "printed twice": lambda log: log + log,
    "spaces": lambda log: log.replace("\t", "    "),
    "from a web page": lambda log: log.replace("\t", "  ").replace(" ", "\xa0"),
    "one line": lambda log: re.sub(r"\n\t*", "", log),
    "no indent, trailing commas": lambda log: log.replace("\t", "").replace('"us"', '"us",'),
    "logcat": each_line(
        lambda n, line: f"01-02 10:00:{n % 60:02}.{n:03} {n % 1200:5}   77 I ArmNN   : {line}"
    ),
    "CI timestamps": each_line(lambda n, line: f"2024-01-02T10:00:00.{n:07}Z {line}"),
    "quoted": each_line(lambda n, line: f"> {line}"),
    "another thread logs": each_line(lambda n, line: line + "Info: frame 0.500000\n" * (n % 7 == 3)),
    "wrapped at 80 columns": lambda log: re.sub(r"(.{80})(?=.)", "\\1\n", log),
    "wrapped and invalid": lambda log: re.sub(r"(.{40})(?=.)", "\\1\n", log.replace('"us"', '"us",')),
    "milliseconds": in_milliseconds,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", LOGS)
def test_a_saved_form_reads_like_the_clean_file(name, form):
    clean = sample(name)
    assert_same(read(FORMS[form](clean.decode(errors="replace"))), read(clean))


@pytest.mark.parametrize("name", LOGS[:2])
def test_sorted_keys_keep_the_order_of_execution(name):
    assert_same(read(json.dumps(json.loads(sample(name)), sort_keys=True, indent=2)), read(sample(name)))


def test_sorted_keys_keep_the_order_of_many_kernels():
    kernels = {f"NeonKernelTimer/{index}: k{index}": [index + 1.0] for index in range(12)}
    log = document(event("NeonLstmFloatWorkload_Execute", wall=[99.0], kernels=kernels), wall=[100.0])
    trace = read(json.dumps(json.loads(log), sort_keys=True))
    assert trace.kernels.drop("span").rows() == [(f"k{index}", 1000 * (index + 1)) for index in range(12)]


@pytest.mark.parametrize("name", ['say "hi"', "C:\\models\\x", 'a": {b', "tab\there", "größe", "a_#7", '"'])
def test_names_are_not_escaped(name):
    layers = network(f"{name}_RefPadWorkload_Execute", "next_RefPadWorkload_Execute")
    assert layers["name"].to_list() == [name, "next"]


@pytest.mark.parametrize("name", LOGS)
def test_a_cut_log_keeps_whole_layers_and_says_where_it_ends(name):
    log = sample(name)
    clean = read(log)
    expected = dict(enumerate(totals_us(clean)))
    kept = []
    for length in range(20, len(log) - 8, len(log) // 60):
        line = log[:length].rstrip().count(b"\n") + 1
        try:
            trace = read(log[:length])
        except InputError as error:
            message = str(error)
        else:
            message = trace.problems[0].message
            assert totals_us(trace) == [expected[layer] for layer in trace.layers["layer"]]
            assert trace.inferences.equals(clean.inferences)
            kept.append(trace.layers.height)
        found = re.search(r"cut short at line ([\d,]+)", message)
        assert int(found[1].replace(",", "")) == line, message
    assert kept == sorted(kept)
    assert kept[-1] >= clean.layers.height - 2


def test_a_copy_before_the_cut_is_not_taken_for_the_output():
    log = sample("made-up-fallback.log")
    assert read(log[: log.index(b"RefResize")]).layers["role"].to_list() == ["input", "compute", "copy"]


@pytest.mark.parametrize("lost", [1, 9, 31, 32, 64])
def test_lines_lost_from_the_middle_are_noticed(lost):
    lines = sample("20.08-resnet-neon.json").splitlines(keepends=True)
    first = next(number for number, line in enumerate(lines) if b"NeonAdditionWorkload" in line)
    trace = read(b"".join([*lines[:first], b"...\n", *lines[first + lost :]]))
    assert "damaged at line" in trace.problems[0].message
    clean = totals_us(read(b"".join(lines)))
    assert totals_us(trace) == clean[:6] + clean[8 if lost > 32 else 7 :]


def test_a_lost_brace_costs_no_layer():
    lines = sample("20.08-resnet.json").splitlines(keepends=True)
    trace = read(b"".join(lines[:354] + lines[355:]))
    assert totals_us(trace) == totals_us(read(b"".join(lines)))
    assert "damaged at line 355" in trace.problems[0].message


@pytest.mark.parametrize("count", [1, 5, 20])
@pytest.mark.parametrize("name", ["20.08-resnet.json", "20.08-resnet-neon.json", "made-up-fallback.log"])
def test_deleted_lines_never_lose_a_layer_in_silence_or_give_it_another_time(name, count):
    lines = sample(name).splitlines(keepends=True)
    clean = read(sample(name))
    for first in random.Random(count).sample(range(len(lines) - count), 20):
        with suppress(InputError):
            trace = read(b"".join(lines[:first] + lines[first + count :]))
            assert trace.problems or totals_us(trace) == totals_us(clean), first
            assert set(trace.spans["duration_ns"]) <= set(clean.spans["duration_ns"]), first
            assert trace.layers.height >= clean.layers.height - 2, first


def test_a_word_in_place_of_a_time_costs_only_that_time():
    log = sample("23.08-resnet.json")
    trace = read(log.replace(b"468.619000", b'"n/a"').replace(b"20468.915000", b'"n/a"'))
    assert trace.inferences["whole"].to_list() == [False] + [True] * 9
    assert [problem.kind for problem in trace.problems] == ["unreadable", "incomplete-inferences"]


def test_a_bad_document_does_not_cost_the_good_one():
    good = sample("20.05-branch.json")
    trace = read(sample("20.02-branch.json").replace(b'"us"', b'"cycles"') + good)
    assert totals_us(trace) == totals_us(read(good))
    assert "line 2 is not used" in trace.problems[0].message


SMALL = document(event("RefPadWorkload_Execute", wall=[12.5]), wall=[20.5])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "an Arm NN event log"),
        ('{"traceEvents": []}', "an Arm NN event log"),
        ("Info: ArmNN v33.0.0\nInfo: Inference time: 3 ms\n", "without a profile"),
        ("Event Sequence - Name | Duration (ms)\n", "IProfiler::Print"),
        (SMALL[40:], "part of an event log"),
        (SMALL.replace(".", ","), "commas inside its numbers"),
        (SMALL.replace('"us"', '"cycles"'), "unit is 'cycles'"),
        (re.sub(r"\n\t*", "", SMALL)[:-30], "cut short at line 1"),
        ('{"ArmNN": {\n' + '"a": {\n' * 100_000, "at line"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_unusable_input_gets_one_line_with_the_cause(content, cause):
    with pytest.raises(InputError, match=f"^log: .*{cause}.*$"):
        read(content)


SEEDS = [sample(name) for name in (*LOGS[2:], "made-up-fallback.log")]
SEEDS.append((ROOT / "tests/logs/data/onnxruntime.json").read_bytes())
PIECES = st.sampled_from(
    [b"", b"{", b"}", b"[", b"]", b'"', b",", b"\n", b"null", b"-", b"e99", b"\\ud800", b"\xff"]
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), PIECES), max_size=3))
def test_damage_never_raises_anything_else(log, edits):
    for where, length, piece in edits:
        at = int(where * len(log))
        log = log[:at] + piece + log[at + length :]
    with suppress(InputError):
        spans = read(log).spans
        assert spans["start_ns"].null_count() == 0
        assert (spans["cost_ns"] >= 0).all()


PROFILE = (ROOT / "tests/logs/data/onnxruntime.json").read_text()
MONTHS = ("Jan 31 23:59:59", "Feb  1 00:00:00")
CONSOLE_FORMS = {
    "colours": each_line(lambda n, line: f"\x1b[0;32m{line.rstrip()}\x1b(B\x1b[m\n"),
    "coloured keys": lambda log: re.sub(r'("[^"\n]*")( ?:)', "\x1b[34;1m\\1\x1b[0m\x1b[1;39m\\2", log),
    "rsyslog": each_line(lambda n, line: f"{MONTHS[0]} pi app[7]: " + line.replace("\t", "#011")),
    "the month changes": each_line(lambda n, line: f"{MONTHS[n > 20]} pi app[7]: {line}"),
    "the day changes": each_line(
        lambda n, line: f"[{'Sun' if n < 9 else 'Mon'} {MONTHS[n > 8]} 2025] {line}"
    ),
}


@pytest.mark.parametrize("form", CONSOLE_FORMS)
@pytest.mark.parametrize("name", [*LOGS, "profile"])
def test_what_a_console_adds_is_removed(name, form):
    clean = PROFILE if name == "profile" else sample(name).decode(errors="replace")
    assert_same(read(CONSOLE_FORMS[form](clean)), read(clean))


@pytest.mark.parametrize("name", ["a\xa0b", "block#011", "\x1b[31mred"])
def test_what_a_console_could_add_stays_in_a_name(name):
    assert network(f"{name}_RefPadWorkload_Execute")["name"].to_list() == [name]
    assert read(PROFILE.replace("conv1", name)).layers["name"][0] == name


def test_bad_bytes_in_a_name_are_reported():
    for log in (SMALL.replace('"RefPad', '"conv1_RefPad'), PROFILE):
        trace = read(log.encode().replace(b"conv1", b"conv\xff"))
        assert trace.layers["name"][0] == "conv\ufffd"
        assert "not UTF-8" in trace.problems[0].message


def zipped(log):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("run.log", log)
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(SMALL), "zip archive"),
        (b"\x28\xb5\x2f\xfd" + SMALL.encode(), "zstd"),
        (lzma.compress(SMALL.encode()), "xz"),
        (bz2.compress(SMALL.encode()), "bzip2"),
        (json.dumps({"log": SMALL, "stream": "stdout"}, separators=(",", ":")), "docker logs"),
        (json.dumps({"log": "{\n", "stream": "stdout"}), "docker logs"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_wrapped_log_is_named_as_such(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)
