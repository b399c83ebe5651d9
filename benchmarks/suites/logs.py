"""Loading large logs, against `json.load` of the same file and against the whole log."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import LAYERSCOPE, ROOT, Job, Result, command_cost, first_call, in_turn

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


def long_arrays(log: str, size: int) -> str:
    bytes_per_inference = (len(with_inferences(log, 200)) - len(with_inferences(log, 100))) / 100
    return with_inferences(log, round(size / bytes_per_inference))


def many_events(log: str, inferences: int, size: int) -> str:
    """Repeats the workloads between a real log's input and output, with new names, GUIDs and numbers."""
    log = with_inferences(log, inferences)
    start = log.index('\n\t\t\t\t"', log.index("Synchronize buffers"))
    stop = log.rindex('\n\t\t\t\t"CopyMemGeneric')
    laps = size // (stop - start)

    def lap(body: str, number: int) -> str:
        body = re.sub(r'(?<=_#)\d+|(?<="GUID": ")\d+', lambda old: str(int(old[0]) + 1000 * number), body)
        return body.replace(":0:", f":{number}:").replace("Constant:", f"Constant:{number}/")

    body = "".join(lap(log[start:stop], number) for number in range(int(laps * 0.97)))
    return log[:start] + body + lap(log[stop:], laps)


def in_2018_form(log: str) -> str:
    """Rewrites a log's inferences as Arm NN printed them in 2018, with no starts, types or numbers."""

    def lines(label: str, node: dict[str, Any], indent: str) -> str:
        children = {key.rpartition("_#")[0]: child for key, child in node.items() if "Wall clock" in key}
        times = children.get("Wall clock time", node)["raw"]
        raw = ",\n".join(f"{indent}\t\t{time:.6f}" for time in times)
        members = [f'{indent}\t"raw": [\n{raw}\n{indent}\t]', f'{indent}\t"unit": "us"']
        for key, child in node.items():
            if isinstance(child, dict) and "Wall clock" not in key:
                members.append(lines(key.rpartition("_#")[0], child, indent + "\t"))
        if label.endswith("_Execute"):  # that form has no names of layers, so its keys repeat
            label = label.split("_")[-2] + "_Execute"
        elif label == "Execute":
            label = "layer_measurements"
        return f'{indent}"{label}": {{\n' + ",\n".join(members) + f"\n{indent}}}"

    root = json.loads(log)["ArmNN"]
    inference = next(node for key, node in root.items() if key.startswith("inference_measurements"))
    return '{\n\t"ArmNN": {\n' + lines("inference_measurements", inference, "\t\t") + "\n\t}\n}\n"


def full_size_in_2018_form(make: Callable[[int], str]) -> str:
    """That form is shorter, so it takes a longer log to fill the same size."""
    sample = SIZE // 50
    return in_2018_form(make(SIZE * sample // len(in_2018_form(make(sample)))))


def many_runs(profile: str, size: int) -> str:
    lines = profile.strip("[]\n").split(",\n")
    runs = ",\n".join(line for line in lines if "model_loading" not in line and "session_init" not in line)
    pieces = re.split(r'(?<="ts" :)(\d+)', runs)
    laps = (
        "".join(str(int(piece) + lap * 10**6) if at % 2 else piece for at, piece in enumerate(pieces))
        for lap in range(size // len(runs))
    )
    return "[\n" + ",\n".join(laps) + "\n]\n"


def saved(scratch: Path, name: str, make: Callable[[], str]) -> Path:
    path = scratch / f"{re.sub(r'[ ,]+', '-', name)}.json"
    if not path.exists():
        path.with_suffix(".partial").write_text(make())
        path.with_suffix(".partial").rename(path)
    return path


def loading(path: Path) -> Job:
    return first_call("from layerscope import load", "load(sys.argv[1])", path)


def against_json(scratch: Path, name: str, make: Callable[[], str]) -> Result:
    path = saved(scratch, name, make)
    peer = first_call("import json", "json.load(open(sys.argv[1]))", path)
    ours, theirs = in_turn(loading(path), peer, repeats=3)
    return Result(f"load 100 MB: {name}", ours.seconds, theirs.seconds, at_most=1.5)


def other_forms(scratch: Path, name: str, make: Callable[[int], str]) -> Iterator[Result]:
    """The peer is layerscope on the whole log, in today's form."""
    whole = saved(scratch, name, lambda: make(SIZE))
    forms = {
        "cut short": lambda: whole.read_text()[:-100_000],
        "in the 2018 form": lambda: full_size_in_2018_form(make),
    }
    paths = [saved(scratch, f"{name}, {form}", make_form) for form, make_form in forms.items()]
    peer, *costs = in_turn(*map(loading, [whole, *paths]), repeats=3)
    for form, cost in zip(forms, costs, strict=True):
        yield Result(f"{name}, {form}, against the whole", cost.seconds, peer.seconds, at_most=2)


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    named = (EVENT_LOGS / "23.08-resnet.json").read_text()
    with_kernels = (EVENT_LOGS / "20.08-resnet-neon.json").read_text()
    logs: dict[str, Callable[[int], str]] = {
        "event log, long arrays": partial(long_arrays, named),
        "event log, many events": partial(many_events, named, 1),
        "event log, long arrays with kernels": partial(long_arrays, with_kernels),
        "event log, many events with kernels": partial(many_events, with_kernels, 1),
        "event log, many events of 10 inferences": partial(many_events, named, 10),
    }
    for name, make in list(logs.items())[: 2 if quick else None]:
        yield against_json(scratch, name, partial(make, SIZE))
    if quick:
        return
    for name in list(logs)[:2]:
        yield from other_forms(scratch, name, logs[name])
    profile = PROFILE.read_text()
    yield against_json(scratch, "ONNX Runtime profile", partial(many_runs, profile, SIZE))
    large = saved(scratch, "large ONNX Runtime profile", partial(many_runs, profile, 5 * SIZE))
    megabytes = command_cost([LAYERSCOPE, "report", large]).megabytes
    name = "report of 500 MB from ONNX Runtime: memory, against its size"
    yield Result(name, megabytes, large.stat().st_size / 1e6, unit="MB", at_most=1.5)
