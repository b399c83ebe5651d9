"""Whole programs: their exit, their children, and collectors that fail them."""

import json
import signal
import subprocess
import sys

import pytest

from layerscope.trace.load import load
from tests.support import LAYERSCOPE, ROOT, layerscope, python_38, require, socket_name
from tests.target.scripted import kinds, named_spans, run_program


def test_importing_the_profiler_loads_only_the_standard_library():
    source = """
        import sys
        before = set(sys.modules)
        from layerscope import Profiler
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert run_program(source).stdout.split() == ["layerscope"]


def test_the_profiler_runs_on_python_38_with_nothing_installed(path):
    command = [python_38(), "-S", "-B", ROOT / "tests/target/example.py", path]
    subprocess.run(command, env={"PYTHONPATH": ROOT / "src"}, check=True, timeout=120)
    trace, stored = load(path), load(ROOT / "tests/target/conventions-1.pipe")
    assert trace.layers.drop("guid", "workload_guid").equals(stored.layers.drop("guid", "workload_guid"))
    assert trace.spans.height == stored.spans.height


def test_a_program_that_never_closes_its_profiler_is_flushed_at_exit(path):
    source = """
        import sys, layerscope
        with layerscope.Profiler(sys.argv[1]).span("only"):
            sys.exit()
    """
    assert run_program(source, path).stderr == ""
    trace = load(path)
    assert (trace.spans.height, trace.problems) == (1, ())


def test_a_program_that_dies_leaves_a_capture_that_says_so(path):
    source = """
        import os, sys, time, layerscope
        profiler = layerscope.Profiler(sys.argv[1])
        with profiler.inference(), profiler.span("only"):
            pass
        while not profiler.stats.spans_written:
            time.sleep(0.01)
        os._exit(0)
    """
    run_program(source, path)
    trace = load(path)
    assert (trace.spans.height, kinds(trace)) == (1, ["not-closed"])


def test_each_child_that_makes_spans_gets_a_capture_of_its_own(path):
    source = """
        import multiprocessing, os, sys, layerscope
        profiler = layerscope.Profiler(sys.argv[1])
        jobs = profiler.counter("jobs", delta=True)

        @profiler.inference("worker")
        @profiler.span("work")
        def work():
            jobs.add(10)

        jobs.add(1)
        with profiler.inference("parent"), profiler.span("forks"):
            for target in (work, int):
                child = multiprocessing.get_context("fork").Process(target=target)
                child.start()
                child.join()
            if os.fork() == 0:
                work()
                sys.exit()
            os.wait()
    """
    run_program(source, path)
    children = sorted(set(path.parent.iterdir()) - {path})
    assert len(children) == 2
    for capture, name, jobs in [(path, "forks", 1), *((child, "work", 10) for child in children)]:
        trace = load(capture)
        assert [(span["name"], span["parent"], span["inference"]) for span in named_spans(trace)] == [
            (name, None, 0)
        ]
        assert (trace.counters["value"].sum(), trace.problems) == (jobs, ())
        assert capture in (path, path.with_name(f"run.{trace.metadata.pid}.pipe"))


WORKERS = """
import multiprocessing, sys, layerscope
from concurrent.futures import ProcessPoolExecutor
profiler = layerscope.Profiler("run.pipe")

@profiler.span("work")
def work(number):
    return number

if __name__ == "__main__":
    work(0)
    with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[1])) as pool:
        list(pool.map(work, range(100)))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_every_kind_keep_their_spans_and_leave_the_parents_file_alone(path, method):
    (path.parent / "app.py").write_text(WORKERS)
    subprocess.run([sys.executable, "app.py", method], cwd=path.parent, check=True, timeout=120)
    trace = load(*path.parent.glob("run.*.pipe"))
    assert (load(path).spans.height, trace.spans.height) == (1, 100)


JOBS = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

def job(name):
    import layerscope
    with layerscope.Profiler(file="run.pipe") as profiler, profiler.inference(name), profiler.span("work"):
        pass

if __name__ == "__main__":
    method, parent, *names = sys.argv[1:]
    if parent == "first":
        job("parent")
    if method == "subprocess":
        for name in names:
            subprocess.run([sys.executable, "-c", f"from app import job; job({name!r})"], check=True)
    elif method == "threads":
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(job, names))
    else:
        with ProcessPoolExecutor(3, multiprocessing.get_context(method)) as pool:
            list(pool.map(job, names))
    if parent == "last":
        job("parent")
"""


def run_jobs(folder, *args):
    (folder / "app.py").write_text(JOBS)
    subprocess.run([sys.executable, "app.py", *args], cwd=folder, check=True, timeout=120)
    return load(*sorted(folder.glob("run*.pipe")))


@pytest.mark.parametrize(
    ("method", "parent"),
    [
        ("spawn", "first"),
        ("fork", "last"),
        ("forkserver", "none"),
        ("subprocess", "first"),
        ("threads", "none"),
    ],
)
def test_every_job_that_opens_one_name_keeps_its_capture(path, method, parent):
    names = list("abcdefgh" if method != "subprocess" else "ab")
    trace = run_jobs(path.parent, method, parent, *names)
    assert sorted(trace.networks["name"]) == names + ([] if parent == "none" else ["parent"])
    assert trace.problems == ()
    if parent == "first":
        assert load(path).networks["name"].to_list() == ["parent"]


@pytest.mark.parametrize("parent", ["first", "none"])
def test_the_workers_of_an_earlier_run_are_left_out_and_named_and_not_removed(path, parent):
    run_jobs(path.parent, "fork", parent, "old 1", "old 2", "old 3")
    earlier = {file: file.read_bytes() for file in path.parent.glob("run.*.pipe")}
    trace = run_jobs(path.parent, "fork", parent, "new 1", "new 2")
    assert set(trace.networks["name"]) - {"parent"} == {"new 1", "new 2"}
    (problem,) = trace.problems
    assert earlier and all(file.name in problem.message for file in earlier)
    assert all(file.read_bytes() == data for file, data in earlier.items())


def test_a_process_that_writes_a_name_again_begins_another_run(path):
    (path.parent / "app.py").write_text(JOBS)
    source = """
        import multiprocessing, app
        for name in ("old", "new"):
            app.job(name)
            worker = multiprocessing.get_context("fork").Process(target=app.job, args=[f"{name} worker"])
            worker.start()
            worker.join()
    """
    run_program(source, cwd=path.parent)
    trace = load(*path.parent.glob("run*.pipe"))
    assert (sorted(trace.networks["name"]), kinds(trace)) == (["new", "new worker"], ["join"])


COLLECTOR = """
import sys
from tests.target.scripted import Host, Header
with Host(sys.argv[1]) as host, open(sys.argv[2], "wb", buffering=0) as file:
    print(flush=True)
    file.write(host.accept(Header.ACTIVATE_TIMELINE).encode())
    for packet in host.packets():
        file.write(packet.encode())
        host.data = b""
"""
BUSY_PROGRAM = """
    import json, os, resource, sys, time, layerscope
    from layerscope.target import service
    service.HOST_TIMEOUT = 0.3
    profiler = layerscope.Profiler(collector=sys.argv[1], capacity=20_000)

    def infer(times):
        for _ in range(times):
            with profiler.inference():
                for _ in range(100):
                    with profiler.span("step"):
                        pass
            time.sleep(0)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    infer(10)
    while profiler.stats.spans_written < 1000:
        time.sleep(0.01)
    os.kill(int(sys.argv[2]), int(sys.argv[3]))
    growth = -infer(1990) + infer(6000)
    profiler.close()
    print(json.dumps({**profiler.stats._asdict(), "growth": growth}))
"""


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_collector_that_fails_costs_only_counted_spans(path, fate):
    name = socket_name()
    with subprocess.Popen(
        [sys.executable, "-c", COLLECTOR, name, path], stdout=subprocess.PIPE, cwd=ROOT
    ) as collector:
        try:
            collector.stdout.readline()
            result = run_program(BUSY_PROGRAM, name, collector.pid, int(fate))
        finally:
            collector.send_signal(signal.SIGCONT)
    stats = json.loads(result.stdout)
    assert stats["spans_written"] + stats["spans_dropped"] == stats["spans_made"] == 800_000
    assert 1000 <= stats["spans_written"] < 10_000
    # Keeping the last 600,000 spans would take 156 MB as packets.
    assert stats["growth"] < 25e6
    assert f"dropped {stats['spans_dropped']:,} of 800,000 spans" in result.stderr
    if fate == signal.SIGSTOP:
        trace = load(path)
        assert trace.spans.height == stats["spans_written"]
        assert f"dropped {stats['spans_dropped']:,} spans" in " ".join(
            layerscope("report", path).stdout.split()
        )
        sizes = trace.spans.join(trace.inferences.filter("whole"), on="inference")["inference"].value_counts()
        assert set(sizes["count"]) == {100} and sizes.height >= 10


APP = """
import layerscope
with layerscope.Profiler() as profiler:
    for _ in range(200):
        with profiler.inference("detector"), profiler.span("preprocess"):
            profiler.counter("frames", delta=True).add()
"""


def test_record_takes_a_python_program(path):
    isolated = ["unshare", "--map-root-user", "--net"]
    require(subprocess.run([*isolated, "true"]).returncode == 0, "network namespaces are not allowed")
    command = [*isolated, *LAYERSCOPE, "record", "-o", path, "--", sys.executable, "-c", APP]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "preprocess" in result.stdout + result.stderr
    trace = load(path)
    assert (trace.inferences["whole"].sum(), trace.spans.height, trace.problems) == (200, 200, ())
    assert trace.counters.filter(name="frames")["value"].sum() == 200
