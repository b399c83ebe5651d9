"""Loading a 100 MB log, against `json.load` of the same file."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import ROOT, Result, first_call, in_turn

EVENT_LOGS = ROOT / "tests/data/event-logs"
PROFILE = ROOT / "tests/logs/data/onnxruntime.json"
SIZE = 100_000_000
RAW = re.compile(r'("([^"]*)": \{\n\t*"type": "Measurement",\n\t*"raw": \[\n)(\t*)([^\]]*?)(?=\n\t*\])')


def with_inferences(log: str, inferences: int) -> str:
    """Repeats or drops a real log's inferences, and moves the repeats on in time."""
    head, mark, tail = log.partition('"inference_measurements')

    def resized(match: re.Match[str]) -> str:
        values = [float(value) for value in match[4].split(",")]
        step = 1e6 if "(St" in match[2] else 0
        rounds = (divmod(index, len(values)) for index in range(inferences))
        return match[1] + ",\n".join(f"{match[3]}{values[at] + lap * step:.6f}" for lap, at in rounds)

    return head + mark + RAW.sub(resized, tail)


def long_arrays(log: str) -> str:
    bytes_per_inference = (len(with_inferences(log, 200)) - len(with_inferences(log, 100))) / 100
    return with_inferences(log, round(SIZE / bytes_per_inference))


def many_events(log: str, inferences: int) -> str:
    """Repeats the workloads between a real log's input and output, with new names, GUIDs and numbers."""
    log = with_inferences(log, inferences)
    start = log.index('\n\t\t\t\t"', log.index("Synchronize buffers"))
    stop = log.rindex('\n\t\t\t\t"CopyMemGeneric')
    laps = SIZE // (stop - start)

    def lap(body: str, number: int) -> str:
        body = re.sub(r'(?<=_#)\d+|(?<="GUID": ")\d+', lambda old: str(int(old[0]) + 1000 * number), body)
        return body.replace(":0:", f":{number}:").replace("Constant:", f"Constant:{number}/")

    body = "".join(lap(log[start:stop], number) for number in range(int(laps * 0.97)))
    return log[:start] + body + lap(log[stop:], laps)


def many_runs(profile: str) -> str:
    lines = profile.strip("[]\n").split(",\n")
    runs = [line for line in lines if "model_loading" not in line and "session_init" not in line]
    pieces = re.split(r'(?<="ts" :)(\d+)', ",\n".join(runs))
    laps = []
    for lap in count():
        if lap * len(profile) > SIZE:
            return "[\n" + ",\n".join(laps) + "\n]\n"
        laps.append(
            "".join(str(int(piece) + lap * 10**6) if at % 2 else piece for at, piece in enumerate(pieces))
        )


def compare(measure: str, path: Path, make: Callable[[], str]) -> Result:
    if not path.exists():
        path.with_suffix(".partial").write_text(make())
        path.with_suffix(".partial").rename(path)

    ours, peer = in_turn(
        first_call("from layerscope import load", "load(sys.argv[1])", path),
        first_call("import json", "json.load(open(sys.argv[1]))", path),
        repeats=3,
    )
    return Result(f"load 100 MB: {measure}", ours.seconds, peer.seconds, at_most=1.5)


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    named = (EVENT_LOGS / "23.08-resnet.json").read_text()
    with_kernels = (EVENT_LOGS / "20.08-resnet-neon.json").read_text()
    inputs = {
        "event log, long arrays": lambda: long_arrays(named),
        "event log, many events": lambda: many_events(named, 1),
        "event log, long arrays with kernels": lambda: long_arrays(with_kernels),
        "event log, many events with kernels": lambda: many_events(with_kernels, 1),
        "event log, many events of 10 inferences": lambda: many_events(named, 10),
        "ONNX Runtime profile": lambda: many_runs(PROFILE.read_text()),
    }
    for measure, make in list(inputs.items())[: 2 if quick else None]:
        yield compare(measure, scratch / f"{re.sub(r'[ ,]+', '-', measure)}.json", make)
