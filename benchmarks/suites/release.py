"""Today's code against the last release, on the work that both can do. It needs the project's git history."""

import compileall
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import CAPTURES, ROOT, Cost, Result, command_cost, farm, in_turn, stretched
from benchmarks.shapes import shaped
from benchmarks.suites.logs import EVENT_LOGS, PROFILE, SIZE, many_events, many_runs, saved

RELEASE = "1e33eaa"
# Two medians of the same code differ by a few percent.
SLOWEST = 1.05

_SPANS = """
import layerscope, sys
with layerscope.Profiler(file=sys.argv[1]) as profiler, profiler.inference("loop"):
    for _ in range(500_000):
        with profiler.span("step"):
            pass
"""


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    sources = ROOT / "src", _released_source(scratch)
    for source in sources:
        compileall.compile_dir(source, quiet=1)
    out = scratch / "release-output"
    for name, arguments in _cases(scratch, out, quick):
        jobs = [partial(_python, source, arguments, out) for source in sources]
        slowest = max(job().seconds for job in jobs)  # this first run also compiles the kernels
        ours, released = in_turn(*jobs, repeats=16 if slowest < 1 else 6)
        yield Result(f"{name}, against {RELEASE}", ours.seconds, released.seconds, at_most=SLOWEST)


def _cases(scratch: Path, out: Path, quick: bool) -> Iterator[tuple[str, list[str | Path]]]:
    """Gives each case's name, and its arguments to Python."""
    layerscope = ["-m", "layerscope"]
    small, large = CAPTURES / "23.08-vww.pipe", stretched(scratch, "20.08-vww", 100)
    captures = {"small capture": small, "100 MB": large}
    if not quick:
        captures["1 GB"] = stretched(scratch, "20.08-vww", 1000)
    log = EVENT_LOGS / "23.08-resnet.json"
    inputs = captures | {
        "5,000 layers": shaped(scratch, "5000-layers", 10),
        "small event log": log,
        "large event log": saved(scratch, "release log", lambda: many_events(log.read_text(), 10, SIZE // 5)),
        "small ONNX Runtime profile": PROFILE,
        "large ONNX Runtime profile": saved(
            scratch, "release profile", lambda: many_runs(PROFILE.read_text(), SIZE)
        ),
    }
    for name, path in inputs.items():
        yield f"load(), {name}", ["-c", "import layerscope, sys; layerscope.load(sys.argv[1])", path]
        yield f"report, {name}", [*layerscope, "report", path]
    yield "report --json, 5,000 layers", [*layerscope, "report", "--json", inputs["5,000 layers"]]
    yield "demo", [*layerscope, "demo"]
    pair = CAPTURES / "23.08-kws-counters.pipe", CAPTURES / "23.08-kws-again.pipe"
    yield "diff, small captures", [*layerscope, "diff", *pair]
    yield "diff, 100 MB", [*layerscope, "diff", large, stretched(scratch, "20.08-vww", 99)]
    for name, path in captures.items():
        decode = "import layerscope, sys; layerscope.read_records(sys.argv[1])"
        yield f"read_records(), {name}", ["-c", decode, path]
        yield f"view -o, {name}", [*layerscope, "view", path, "-o", out / "run.html"]
        yield (
            f"query, {name}",
            [*layerscope, "query", path, "SELECT name, sum(cost_ns) FROM named_spans GROUP BY 1"],
        )
        for ending in ("pftrace", "json", "parquet", "csv"):
            yield f"export to .{ending}, {name}", [*layerscope, "export", path, "-o", out / f"run.{ending}"]
    medium = stretched(scratch, "20.08-vww", 10)
    yield "dump, 10 MB", [*layerscope, "dump", medium]
    yield "top --once, 10 MB", [*layerscope, "top", "--once", medium]
    files = 200 if quick else 2000
    yield f"batch of {files:,} captures", [*layerscope, "batch", farm(scratch, files), "-o", out / "summary"]
    yield "500,000 spans", ["-c", _SPANS, out / "run.pipe"]
    yield "500,000 spans with asyncio imported", ["-c", "import asyncio" + _SPANS, out / "run.pipe"]


def _python(source: Path, arguments: list[str | Path], out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    return command_cost(["env", f"PYTHONPATH={source}", sys.executable, *arguments])


def _released_source(scratch: Path) -> Path:
    folder = scratch / f"release-{RELEASE}"
    if not folder.exists():
        archive = scratch / "release.tar"
        subprocess.run(["git", "archive", "-o", archive.absolute(), RELEASE, "src"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder, filter="data")
    return folder / "src"
