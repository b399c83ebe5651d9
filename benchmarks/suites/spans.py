"""What a span costs, beside viztracer's `log_event` and an empty `with` block.

Costs are processor time: of the calling thread, or of the whole process up to the closed file. Each is the
best of several runs, in processes of their own, because viztracer leaves the interpreter slower.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import ROOT, Result, command, in_turn

SPANS = 200_000
MILLION = 1_000_000


class Empty:
    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass


def loop_of_empty_blocks(count):
    empty, start = Empty(), time.thread_time()
    for _ in range(count):
        with empty:
            pass
    return time.thread_time() - start


def loop_of_spans(profiler, count):
    start = time.thread_time()
    for _ in range(count):
        with profiler.span("step"):
            pass
    return time.thread_time() - start


def layerscope_on(path, count):
    from layerscope.target.profiler import Profiler

    start = time.process_time()
    with Profiler(file=path) as profiler, profiler.inference("loop"):
        calling = loop_of_spans(profiler, count)
    assert profiler.stats.spans_written == count
    return calling, time.process_time() - start


def layerscope_with_asyncio(path, count):
    """Each span must then find out whether an event loop is running."""
    import asyncio  # noqa: F401

    return layerscope_on(path, count)


def tiny_modules(path, count):
    """Returns what instrument() and torch.profiler add to `count` calls of modules, up to the saved file."""
    import torch

    from layerscope import Profiler

    torch.set_num_threads(1)
    model, x = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(100))), torch.rand(4)

    def loop():
        with torch.no_grad():
            for _ in range(count // len(model)):
                model(x)

    with torch.profiler.profile():
        model(x)  # its first use imports much of PyTorch
    times = [time.process_time()]
    loop()
    times.append(time.process_time())
    with Profiler(file=path) as profiler, profiler.instrument(model):
        loop()
    times.append(time.process_time())
    with torch.profiler.profile(record_shapes=True) as peer:
        loop()
    peer.export_chrome_trace(f"{path}.json")
    times.append(time.process_time())
    plain, ours, theirs = (end - start for start, end in pairwise(times))
    return ours - plain, theirs - plain


def start_of_python(scratch: Path) -> Result:
    from layerscope.host.plan import Plan
    from layerscope.run.python_archive import with_python_archive

    plan = with_python_archive(Plan())
    (scratch / "python.zip").write_bytes(plan.python_archive)
    archive = scratch / "python.zip" / plan.python_folder
    jobs = (command("env", f"PYTHONPATH={folders}", sys.executable, "-c", "") for folders in (archive, ""))
    ours, plain = (cost.seconds * 1e3 for cost in in_turn(*jobs, repeats=21))
    return Result("the start of any Python under record, against without", ours, plain, "ms", 1.5)


def layerscope_off(path, count):
    from layerscope.target.profiler import Profiler

    profiler = Profiler(enabled=False)
    runs = [(loop_of_spans(profiler, count), loop_of_empty_blocks(count)) for _ in range(5)]
    return tuple(map(min, zip(*runs, strict=True)))


def viztracer(path, count):
    from viztracer import VizTracer

    # With `log_sparse` it records only these events, and no calls of functions.
    tracer = VizTracer(output_file=f"{path}.json", tracer_entries=count + 100, log_sparse=True, verbose=0)
    start = time.process_time()
    with tracer:
        before = time.thread_time()
        for _ in range(count):
            with tracer.log_event("step"):
                pass
        calling = time.thread_time() - before
    return calling, time.process_time() - start


def measure(job, path: Path, count: int) -> list[float]:
    """Returns the job's two times in nanoseconds for each span."""
    path.unlink(missing_ok=True)
    words = [sys.executable, "-m", __name__, job.__name__, str(path), str(count)]
    return [float(seconds) / count * 1e9 for seconds in subprocess.check_output(words, cwd=ROOT).split()]


def run(scratch: Path, quick: bool) -> Iterator[Result]:
    from layerscope.trace.readers.armnn.pipe.tables import read_records

    path = scratch / "spans.pipe"
    jobs = (layerscope_on, layerscope_with_asyncio, viztracer, layerscope_off)
    rounds = [[measure(job, path, SPANS) for job in jobs] for _ in range(3 if quick else 7)]
    ours, beside_asyncio, peer, off = (
        list(map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    )
    yield Result("a span on the calling thread, against viztracer's log_event", ours[0], peer[0], "ns", 1 / 4)
    yield Result("the same in a program that imports asyncio", beside_asyncio[0], peer[0], "ns", 1 / 3)
    yield Result(
        "a span encoded and written, against viztracer's log and save", ours[1], peer[1], "ns", 1 / 3
    )
    yield Result("a span with profiling off, against an empty with block", *off, "ns", 1.5)
    yield start_of_python(scratch)
    if find_spec("torch"):
        added = measure(tiny_modules, path, 20_000)
        yield Result("a module under instrument(), against torch.profiler", *added, "ns", 1 / 2)

    measure(layerscope_on, path, MILLION)
    # Each span has two events, and so has their inference.
    in_file = read_records(path).events.height // 2 - 1
    yield Result("spans made in a tight loop, against those in the file", MILLION, in_file, "", 1)
    for leftover in (path, Path(f"{path}.json")):
        leftover.unlink()


if __name__ == "__main__":
    print(*globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3])))
