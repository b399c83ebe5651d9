"""Every command and public function that reads a capture, on every shape, at ten times the size.

The environment variables SHAPES and JOBS narrow it down, as in SHAPES=sparse-guids JOBS=report,load.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import LAYERSCOPE, Cost, Result, arm_decoder, command_cost, first_call
from benchmarks.shapes import SHAPES, shaped

SQL = "select layer, sum(cost_ns) from spans group by layer"
COMMANDS = {
    "report": ["report", "FILE"],
    "explain": ["explain", "FILE"],
    "diff": ["diff", "FILE", "FILE"],
    "export": ["export", "FILE", "-o", "OUT/a.pftrace"],
    "query": ["query", "FILE", SQL],
    "view": ["view", "FILE", "-o", "OUT/a.html"],
    "batch": ["batch", "FILE", "-o", "OUT/set"],
    "top": ["top", "--once", "FILE"],
    "dump": ["dump", "FILE"],
}
FUNCTIONS = {
    "read_records": "ls.read_records(path)",
    "load": "ls.load(path)",
    "summarise": "ls.summarise(trace)",
    "explain()": "ls.explain(trace)",
    "compare": "ls.compare(trace, trace)",
    "export()": "ls.export(trace, out + '/a.parquet')",
    "query()": f"ls.query(trace, {SQL!r})",
    "view()": "ls.view(trace)",
    "batch()": "ls.batch([path], out + '/set')",
    "replay": "ls.replay(path, [ls.TimelineDecoder(type('Quiet', (ls.TimelineListener,), {})())])",
}
# These go through every record or packet in plain Python, so they get a tenth of the size.
# The suite `decoding` takes them to 1 GB.
_STREAMING = ("dump", "top", "replay")
_WITHOUT_LAYERS = ("counters-only", "distinct-labels")


def _cost(job: str, path: Path, out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    if job in COMMANDS:
        words = (word.replace("FILE", str(path)).replace("OUT", str(out)) for word in COMMANDS[job])
        return command_cost([LAYERSCOPE, *words])
    call = FUNCTIONS[job]
    function = job.removesuffix("()")
    setup = f"import layerscope as ls; ls.{function}; path, out = sys.argv[1:]"
    if "trace" in call:
        setup += "; trace = ls.load(path)"
    return first_call(setup, call, path, out)()


def _chosen(variable: str, everything: list[str]) -> list[str]:
    return os.environ[variable].split(",") if variable in os.environ else everything


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    for shape in _chosen("SHAPES", list(SHAPES)):
        for job in _chosen("JOBS", [*COMMANDS, *FUNCTIONS]):
            if job.startswith("explain") and shape in _WITHOUT_LAYERS:
                continue
            size = (10 if quick else 100) / (10 if job in _STREAMING else 1)
            paths = [shaped(scratch, shape, megabytes) for megabytes in (0.1, size, 10 * size)]
            tiny, small, large = (_cost(job, path, scratch / "output") for path in paths)
            name = f"{job}, {shape}, {10 * size:g} MB beside {size:g}"
            yield Result(f"{job}, {shape}, {size:g} MB beside the smallest", small.seconds, tiny.seconds)
            yield Result(f"{name}: time", large.seconds, small.seconds, at_most=12)
            yield Result(f"{name}: memory", large.megabytes, small.megabytes, "MB", at_most=12)
            if job == "read_records" and shape not in ("big-endian", "counters-only") and not quick:
                for path, cost in zip(paths[1:], (small, large), strict=True):
                    arm = arm_decoder(path)().seconds
                    yield Result(f"{job}, {path.stem}, beside Arm's decoder", cost.seconds, arm, at_least=1)
