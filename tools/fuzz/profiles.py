"""Real model files and profiles, with the changes that a fuzzer's bytes choose."""

import tempfile
from functools import cache
from pathlib import Path

from layerscope.trace.load import join, read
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


def seeds():
    return [bytes([sample, 40, sample, 0, 1]) for sample in range(4)]
