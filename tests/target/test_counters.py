import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from layerscope import Profiler
from layerscope.trace.load import load
from tests.support import wait_for
from tests.target.scripted import kinds


def values(trace, name):
    return trace.counters.filter(name=name).sort("time_ns", maintain_order=True)["value"].to_list()


def test_the_changes_of_a_delta_add_up_to_its_total(path):
    with Profiler(file=path) as profiler, ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda _: [profiler.counter("frames", delta=True).add() for _ in range(5000)], range(4))
        )
        profiler.counter("bytes", delta=True).add(10 << 32)
    trace = load(path)
    assert sum(values(trace, "frames")) == 20_000
    assert sum(values(trace, "bytes")) == 10 << 32


def test_each_level_that_is_set_is_sent(path):
    with Profiler(file=path, period=60) as profiler:
        load_of = profiler.counter("load", multiplier=0.25, cores=2)
        for level in (1.5, 9.25, 0.5):
            load_of.set(level, core=1)
    trace = load(path)
    assert [level for level, _ in itertools.groupby(values(trace, "load (core 1)"))] == [1.5, 9.25, 0.5]
    assert values(trace, "load (core 0)") == []


def test_polling_runs_off_the_application_thread(path):
    threads, total = [], itertools.count(1000, 7)

    def poll():
        threads.append(threading.current_thread())
        return [3, 4]

    with Profiler(file=path) as profiler:
        profiler.counter("queue", poll=poll, cores=2)
        profiler.counter("packets", poll=total.__next__, delta=True)
        wait_for(lambda: len(threads) > 4)
    trace = load(path)
    assert threading.current_thread() not in threads
    assert set(values(trace, "queue (core 1)")) == {4}
    first, *rest = values(trace, "packets")
    assert (first, set(rest)) == (0, {7})


def test_samples_that_cannot_travel_are_counted_and_raise_nothing(path, caplog):
    with Profiler(file=path) as profiler:
        profiler.counter("broken", poll=lambda: 1 / 0)
        for level in (-1, 1 << 32, float("nan"), "high", 5):
            profiler.counter("level").set(level)
    trace = load(path)
    assert set(values(trace, "level")) == {5}
    assert profiler.stats.messages_dropped >= 5
    assert kinds(trace) == ["dropped"]
    assert "ZeroDivisionError" in caplog.text
