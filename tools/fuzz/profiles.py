"""Real model files and profiles, with the changes that a fuzzer's bytes choose."""

import io
import re
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from layerscope.run.capture import write_capture
from layerscope.trace.combine import combine
from layerscope.trace.load import join, read
from layerscope.trace.model import Problem, ProblemKind, table
from layerscope.trace.readers.models.kept import encode_kept
from layerscope.trace.source import open_bytes
from tools.fuzz.checks import report
from tools.fuzz.dice import Dice
from tools.fuzz.logs import TESTS

PROFILES = TESTS / "data/profiles"
_WORDS = [bytes(4), b"\xff" * 4, b"\1\0\0\0", b"\0\0\0\x80", b"\xff\xff\xff\x7f", b"\4\0\0\0"]
_NUMBERS = [b"0", b"-1", b"1e999", b"9" * 30, b"nan", b"null", b'""', b"[]", b"[[1]]", b"0.0001", b"1e14"]


def _opened(data):
    return read(open_bytes(data, "fuzz"))


@cache
def _models():
    from tests.readers.builders import small_onnx, small_tflite

    with tempfile.TemporaryDirectory() as folder:
        built = [make(Path(folder, "model")).read_bytes() for make in (small_tflite, small_onnx)]
    program = (PROFILES / "executorch-a.pte").read_bytes()
    return [*built, program, encode_kept(_opened(built[0]), _opened(built[0]))]


@cache
def _sample(name):
    return (PROFILES / name).read_bytes()


@cache
def _short_torch_trace():
    data = _sample("torch-a.json")
    return data[: data.rindex(b"},", 0, data.index(b"ProfilerStep#4")) + 1] + b"]}"


def _with_changed_bytes(data, dice):
    changed = bytearray(data)
    while dice:
        at = dice.below(len(changed))
        new = bytes([dice.below(256)]) if dice.below(2) else dice.pick(_WORDS)
        at -= at % len(new)
        changed[at : at + len(new)] = new
    return bytes(changed)


def _with_changed_lines(data, dice):
    lines = data.split(b"\n")
    while dice and lines:
        if dice.rarely():
            dice.reorder(lines)
            continue
        row = dice.below(len(lines))
        words = lines[row].split(b" ")
        place = dice.below(len(words))
        ending = b"," if words[place].endswith(b",") else b""
        words[place] = dice.pick(_NUMBERS) + ending if dice.below(2) else words[dice.below(len(words))]
        lines[row] = b" ".join(words)
    return b"\n".join(lines)


def check_model(choices):
    dice = Dice(choices)
    model = _opened(_with_changed_bytes(dice.pick(_models()), dice))
    report(model)
    runs = {"tflite": "benchmark-model-while.csv", "pte": "executorch-a.etdp"}
    if name := runs.get(model.metadata.format):
        join([_opened(_sample(name)), model], models_must_fit=False)


def check_etdump(choices):
    run = _opened(_with_changed_bytes(_sample("executorch-a.etdp"), Dice(choices)))
    report(join([run, _opened(_sample("executorch-a.pte"))], models_must_fit=False)[0])


def check_benchmark(choices):
    dice = Dice(choices)
    name = dice.pick(["while.csv", "while.txt", "a.txt", "a.csv"])
    run = _opened(_with_changed_lines(_sample(f"benchmark-model-{name}"), dice))
    report(join([run, _opened(_models()[0])], models_must_fit=False)[0])


def check_torch(choices):
    report(_opened(_with_changed_lines(_short_torch_trace(), Dice(choices))))


def check_litert_events(choices):
    start = _sample("litert-events-while.json").split(b"\n")[:110]
    events = b"\n".join(start).rstrip(b",") + b"\n]}"
    run = _opened(_with_changed_lines(events, Dice(choices)))
    report(join([run, _opened(_models()[0])], models_must_fit=False)[0])


@cache
def _sweep():
    """Returns a capture of two runs with every stored table, and the places of its labels' values."""
    latencies = {
        "network": [0] * 4,
        "round": [0, 0, 1, 1],
        "start_ns": range(4),
        "duration_ns": [250_000] * 4,
    }
    run = _opened((TESTS / "data/faults/cuda-reshape.json").read_bytes())
    run = replace(
        run,
        unprofiled=table("unprofiled", latencies),
        problems=(Problem(ProblemKind.SETTING, "x", network=0),),
    )
    file = io.BytesIO()
    write_capture(combine([run, run]), file)
    texts = re.finditer(rb"\[\[[ -~]+\]\]", file.getvalue())
    return file.getvalue(), [at for text in texts for at in range(*text.span())]


def check_stored_run(choices):
    dice, (capture, places) = Dice(choices), _sweep()
    changed = bytearray(capture)
    while dice:
        changed[dice.pick(places)] = dice.pick(b'0123456789 0 0-e.,[]"%')
    report(_opened(bytes(changed)))


def seeds():
    return [bytes([sample, 40, sample, 0, 1]) for sample in range(4)]
