import asyncio
import contextvars
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, suppress
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope import Profiler
from layerscope.target import structure
from layerscope.trace.load import load
from tests.target.scripted import kinds, named_spans


def uncovered(parent, children):
    """The parent's time in which no child was open, worked out the plain way."""
    start, end = parent["start_ns"], parent["start_ns"] + parent["duration_ns"]
    free, reached = 0, start
    for child in sorted(children, key=lambda span: span["start_ns"]):
        free += max(min(child["start_ns"], end) - reached, 0)
        reached = max(reached, child["start_ns"] + child["duration_ns"])
    return free + max(end - reached, 0)


def test_a_span_in_an_inference_is_a_layer_of_its_network(path):
    with Profiler(file=path) as profiler:
        for _ in range(3):
            before = time.monotonic_ns()
            with profiler.inference("detector"):
                with profiler.span("resize"):
                    time.sleep(0.002)
                with profiler.span("conv", operator="Conv2d", backend="NPU", queued=True):
                    profiler.connect("resize", "conv")
            after = time.monotonic_ns()
        with profiler.span("tidy"):
            pass
    trace = load(path)
    assert trace.problems == ()
    assert trace.networks["name"].to_list() == ["detector"]
    assert trace.inferences["whole"].to_list() == [True] * 3
    assert trace.threads["tid"].to_list() == [threading.get_native_id()]
    assert trace.connections.rows() == [(0, 0, 1)]
    assert trace.layers.select("name", "network", "operator", "backend", "role", "timing").rows() == [
        ("resize", 0, None, "Python", "compute", "wall"),
        ("conv", 0, "Conv2d", "NPU", "compute", "queue"),
        ("tidy", None, None, "Python", "compute", "wall"),
    ]
    spans = named_spans(trace)
    assert [span["inference"] for span in spans] == [0, 0, 1, 1, 2, 2, None]
    assert before <= spans[4]["start_ns"] <= after - spans[4]["duration_ns"] <= after - 2_000_000
    assert profiler.stats == (7, 7, 0, 0, 0)


trees = st.lists(
    st.recursive(
        st.tuples(st.sampled_from("ab"), st.just([])),
        lambda inner: st.tuples(st.sampled_from("ab"), st.lists(inner, max_size=4)),
        max_leaves=30,
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=20)
@given(trees, st.sampled_from(["plain", "inference", "task"]))
def test_any_nesting_gives_exact_self_times(tmp_path_factory, forest, where):
    path = tmp_path_factory.mktemp("nesting") / "run.pipe"
    parents = []

    def run(forest, parent=None):
        for name, inner in forest:
            parents.append(parent)
            with profiler.span(name):
                run(inner, len(parents) - 1)

    async def in_task():
        run(forest)

    with Profiler(file=path) as profiler, ExitStack() as stack:
        if where != "plain":
            stack.enter_context(profiler.inference())
        asyncio.run(in_task()) if where == "task" else run(forest)
    spans = named_spans(load(path))
    assert [span["parent"] for span in spans] == [None if at is None else spans[at]["name"] for at in parents]
    for index, span in enumerate(spans):
        inner = sum(child["duration_ns"] for child, at in zip(spans, parents, strict=True) if at == index)
        assert span["cost_ns"] == span["duration_ns"] - inner


def test_tasks_that_overlap_under_one_name_keep_their_own_children(path):
    async def request(number):
        await asyncio.sleep(number * 0.001)
        with profiler.span("request"):
            await asyncio.gather(*(fetch(number, pause) for pause in (0.006, 0.008)))
            await asyncio.to_thread(parse, number)

    async def fetch(number, pause):
        await asyncio.sleep(0.005)
        with profiler.span(f"fetch {number}"):
            await asyncio.sleep(pause)

    def parse(number):
        with profiler.span(f"parse {number}"):
            time.sleep(0.001)

    async def serve():
        await asyncio.gather(*map(request, range(4)))

    with Profiler(file=path) as profiler, profiler.inference(), profiler.span("serve"):
        asyncio.run(serve())
    trace = load(path)
    assert trace.problems == ()
    spans = named_spans(trace)
    requests = [span for span in spans if span["name"] == "request"]
    assert {span["inference"] for span in spans} == {0}
    assert spans[0]["cost_ns"] == uncovered(spans[0], requests)
    for number, span in enumerate(requests):
        children = [child for child in spans if child["name"].endswith(f" {number}")]
        assert [child["parent"] for child in children] == ["request"] * 3
        assert (span["parent"], span["cost_ns"]) == ("serve", uncovered(span, children))


def test_each_task_has_its_own_inference(path):
    async def infer(name):
        for _ in range(3):
            with profiler.inference(name), profiler.span(f"layer of {name}"):
                await asyncio.sleep(0.001)

    async def both():
        await asyncio.gather(infer("a"), infer("b"))

    with Profiler(file=path) as profiler:
        asyncio.run(both())
    trace = load(path)
    networks = trace.networks["name"].gather(trace.inferences["network"])
    spans = named_spans(trace)
    assert sorted(span["inference"] for span in spans) == list(range(6))
    assert all(
        span["name"] == f"layer of {networks[span['inference']]}" and not span["parent"] for span in spans
    )


def test_a_task_that_outlives_its_span_belongs_to_the_next_one_out(path):
    async def later():
        await asyncio.sleep(0.002)
        with profiler.span("later"):
            pass

    async def main():
        with profiler.span("outer"):
            with profiler.span("start"):
                task = asyncio.create_task(later())
            with profiler.span("other"):
                await task

    with Profiler(file=path) as profiler:
        asyncio.run(main())
    assert named_spans(load(path))[-1]["parent"] == "outer"


def test_threads_share_a_span_and_keep_their_own_nesting(path):
    def work():
        barrier.wait()
        for _ in range(300):
            with profiler.inference(), outer, profiler.span("inner"):
                time.sleep(0)

    barrier = threading.Barrier(4)
    with Profiler(file=path) as profiler, ThreadPoolExecutor(4) as pool:
        outer = profiler.span("outer")
        for future in [pool.submit(work) for _ in range(4)]:
            future.result()
    trace = load(path)
    assert (trace.layers.height, trace.threads.height, trace.inferences["whole"].sum()) == (2, 4, 1200)
    spans = trace.spans.sort("inference", "layer").to_dicts()
    for first, second in zip(spans[::2], spans[1::2], strict=True):
        assert first["thread"] == second["thread"]
        assert first["cost_ns"] == first["duration_ns"] - second["duration_ns"]


def test_a_thread_joins_an_inference_through_its_context(path):
    with Profiler(file=path) as profiler, ThreadPoolExecutor(1) as pool, profiler.inference():
        pool.submit(contextvars.copy_context().run, profiler.span("joined")(int)).result()
        pool.submit(profiler.span("apart")(int)).result()
    assert [(span["name"], span["inference"]) for span in named_spans(load(path))] == [
        ("joined", 0),
        ("apart", None),
    ]


def test_spans_close_when_their_body_raises(path):
    with Profiler(file=path) as profiler:
        with pytest.raises(KeyError), profiler.inference(), profiler.span("a"), profiler.span("b"):
            raise KeyError
        with profiler.span("after"):
            pass
    spans = named_spans(load(path))
    assert [(s["name"], s["parent"], s["inference"]) for s in spans] == [
        ("a", None, 0),
        ("b", "a", 0),
        ("after", None, None),
    ]


def test_functions_of_every_kind_can_be_decorated(path):
    profiler = Profiler(file=path)

    @profiler.span
    def plain(value):
        """Doubles."""
        return 2 * value

    @profiler.span("waits")
    async def waits():
        await asyncio.sleep(0.002)
        return [item async for item in streams()]

    @profiler.span("streams")
    async def streams():
        yield 1

    @profiler.span("steps")
    def steps():
        return (yield 1)

    @profiler.inference("net")
    def main():
        generator = steps()
        assert plain(next(generator)) == 2
        with pytest.raises(StopIteration, match="sent"):
            generator.send("sent")
        return asyncio.run(waits())

    assert main() == [1]
    assert plain.__doc__ == "Doubles." and inspect.iscoroutinefunction(waits)
    profiler.close()
    assert plain(2) == 4
    spans = named_spans(load(path))
    assert [(span["name"].rpartition(".")[2], span["parent"]) for span in spans] == [
        ("steps", None),
        ("plain", None),
        ("steps", None),
        ("waits", None),
        ("streams", "waits"),
        ("streams", "waits"),
    ]
    assert spans[3]["duration_ns"] >= 1_000_000


def test_a_span_can_end_out_of_turn_or_on_another_thread(path):
    def holds(name):
        with profiler.span(name):
            yield

    with Profiler(file=path) as profiler, ThreadPoolExecutor(1) as pool:
        first, second = holds("first"), holds("second")
        next(first), next(second), list(first)
        pool.submit(list, second).result()
        with profiler.span("third"):
            pass
    first, second, third = named_spans(load(path))
    assert first["start_ns"] + first["duration_ns"] < second["start_ns"] + second["duration_ns"]
    assert first["cost_ns"] == second["start_ns"] - first["start_ns"]
    assert third["parent"] is None


@settings(max_examples=10)
@given(st.lists(st.text(), unique=True, min_size=1))
def test_any_name_survives(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("names") / "run.pipe"
    names = list(dict.fromkeys([*names, "畳み込み 🧠", "100%25", "a\0b\n", "type", "layer", "é" * 4096]))
    with Profiler(file=path) as profiler:
        profiler.counter("温度 %41").set(1)
        with profiler.inference("réseau"):
            for name in names:
                with profiler.span(name, operator="Faltung²", backend="ЦП"):
                    pass
    trace = load(path)
    assert trace.layers.select("name", "operator", "backend").rows() == [
        (name, "Faltung²", "ЦП") for name in names
    ]
    assert trace.networks["name"].to_list() == ["réseau"]
    assert set(trace.counters["name"]) == set(trace.counter_tracks["name"]) == {"温度 %41"}


def test_inferences_that_branch_are_whole_and_discarded_ones_are_not(path):
    with Profiler(file=path) as profiler:
        for count in (3, 3, 3, 0, 1):
            with profiler.inference():
                for _ in range(count):
                    with profiler.span("step"):
                        pass
        with profiler.inference():
            profiler.discard_inference()
    assert load(path).inferences["whole"].to_list() == [True] * 5 + [False]


@pytest.mark.parametrize("in_task", [False, True])
def test_an_inference_that_raises_is_failed_and_keeps_its_label(path, in_task):
    def run():
        with profiler.inference(label="é"):
            with suppress(KeyError), profiler.inference("inner", label=7), profiler.span("a"):
                raise KeyError
            with suppress(KeyError), profiler.span("handled"):
                raise KeyError

    async def task():
        run()

    with Profiler(file=path) as profiler:
        asyncio.run(task()) if in_task else run()
    trace = load(path)
    rows = (
        trace.inferences.join(trace.networks, on="network").select("name", "label", "whole", "failed").rows()
    )
    assert sorted(rows) == [("inner", "7", False, True), ("network", "é", True, False)]
    assert trace.problems == ()


@pytest.mark.parametrize("has_last_span", [False, True])
@pytest.mark.parametrize("taken", [2, None])
def test_the_step_in_which_a_generator_ends_is_no_inference(path, has_last_span, taken):
    profiler = Profiler(file=path)

    @profiler.inference("plain")
    def plain():
        try:
            yield from map(profiler.span("step")(int), "123")
        finally:
            if has_last_span:
                profiler.span("last")(int)()

    @profiler.inference("asynchronous")
    async def asynchronous():
        for item in range(3):
            yield profiler.span("step")(int)(item)

    async def consume():
        async with aclosing(asynchronous()) as items:
            async for item in items:
                if item + 1 == taken:
                    break

    with closing(plain()) as items:
        list(islice(items, taken))
    asyncio.run(consume())
    profiler.close()
    trace = load(path)
    assert (trace.inferences["whole"].to_list(), trace.problems) == ([True] * 2 * (taken or 3), ())
    steps = [span["inference"] for span in named_spans(trace) if span["name"] == "step"]
    assert sorted(steps) == trace.inferences["inference"].to_list()
    assert trace.spans["inference"].null_count() == has_last_span


def test_spans_that_are_open_at_the_close_are_counted(path):
    profiler = Profiler(file=path)
    with profiler.inference(), profiler.span("open"):
        profiler.close()
    trace = load(path)
    assert profiler.stats[:3] == (1, 0, 1)
    assert (kinds(trace), trace.inferences["whole"].to_list()) == (["dropped", "loss"], [False])


def test_names_past_the_limit_are_dropped_and_counted(path, monkeypatch, caplog):
    monkeypatch.setattr(structure, "LAYER_LIMIT", 5)
    with Profiler(file=path) as profiler:
        for number in range(10):
            with profiler.inference(), profiler.span(f"request {number}"):
                pass
        with profiler.inference("one more"), profiler.span("request 0"):
            pass
    assert profiler.stats[:4] == (11, 4, 7, 1)
    assert load(path).inferences["whole"].to_list() == [True] * 4 + [False] * 6
    assert "keep ids out of names" in caplog.text


def test_a_disabled_profiler_does_nothing(path):
    threads = threading.active_count()
    with Profiler(file=path, enabled=False) as profiler, ExitStack() as stack:
        stack.enter_context(profiler.inference())
        profiler.counter("frames").add()
        with pytest.raises(KeyError), profiler.span("a"):
            raise KeyError
        assert threading.active_count() <= threads
    assert not path.exists()
    assert profiler.stats.spans_made == 0


def test_a_million_spans_in_a_tight_loop_reach_the_file(path):
    with Profiler(file=path) as profiler:
        for _ in range(1_000_000):
            with profiler.span("step"):
                pass
    trace = load(path)
    path.unlink()
    assert (trace.spans.height, trace.problems) == (1_000_000, ())
    ordered = trace.spans.sort("start_ns")
    assert (ordered["start_ns"].diff().drop_nulls() >= ordered["duration_ns"][:-1]).all()


def test_threads_that_outrun_the_profiler_lose_only_counted_spans(path):
    def work(_):
        for _ in range(500):
            with profiler.inference():
                for _ in range(100):
                    with profiler.span("step"):
                        pass

    with Profiler(file=path, capacity=1000) as profiler, ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    trace = load(path)
    made, written, dropped, inferences_dropped, _ = profiler.stats
    assert (made, written + dropped, trace.spans.height) == (800_000, 800_000, written)
    assert trace.inferences.height + inferences_dropped == 8000
    whole = trace.inferences.filter("whole")
    assert trace.spans.join(whole, on="inference").height == 100 * whole.height


def test_methods_of_every_kind_and_callable_objects_can_be_decorated(tmp_path):
    with Profiler(file=tmp_path / "run.pipe") as profiler:

        class Model:
            @profiler.inference("static")
            @staticmethod
            def same(x):
                return x

            @profiler.inference("class")
            @classmethod
            def kind(cls):
                return cls

            async def __call__(self):
                with profiler.span("inside"):
                    await asyncio.sleep(0)

        assert (Model().same(1), Model().kind()) == (1, Model)
        asyncio.run(profiler.inference("object")(Model())())
    trace = load(tmp_path / "run.pipe")
    assert sorted(trace.networks["name"]) == ["class", "object", "static"]
    assert trace.networks["name"][trace.layers.filter(name="inside")["network"].item()] == "object"
