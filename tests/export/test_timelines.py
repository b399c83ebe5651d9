"""Both timeline formats, as the real Perfetto engine reads them."""

import json
import random
from collections import Counter

import polars as pl
import pytest

from layerscope.reporters.export import export, track_events
from layerscope.trace.load import load
from layerscope.trace.model import Process, Trace
from tests.export.support import perfetto_rows
from tests.support import CAPTURES, EVENT_LOGS, HOSTILE_NAMES, chain, shared_file

both_formats = pytest.mark.parametrize("extension", ["pftrace", "json"])


def argument(key, arg_set="arg_set_id"):
    return f"coalesce(extract_arg({arg_set}, 'debug.{key}'), extract_arg({arg_set}, 'args.{key}'))"


def through_perfetto(trace, path, **more):
    export(trace, path)
    rows = perfetto_rows(
        path,
        spans=(f"{argument('inference')}, {argument('layer')}, ts, dur", "slice WHERE category = 'layer'"),
        named=("category, name, dur", "slice"),
        flows=(
            f"{argument('inference', 'a.arg_set_id')}, {argument('inference', 'b.arg_set_id')}, "
            f"{argument('layer', 'a.arg_set_id')}, {argument('layer', 'b.arg_set_id')}",
            "flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in",
        ),
        samples=("ts, value", "counter"),
        errors=("name, value", "stats WHERE value > 0 AND severity != 'info'"),
        **more,
    )
    assert rows["errors"] == []
    return rows


def spans_of(trace, origin_ns=0):
    return Counter(
        trace.spans.select("inference", "layer", pl.col("start_ns") - origin_ns, "duration_ns").rows()
    )


def named(rows, category):
    return Counter((name, duration) for kind, name, duration in rows["named"] if kind == category)


@both_formats
def test_real_captures_keep_their_spans_flows_counters_and_problems(extension, tmp_path):
    names = ["23.08-threads", "23.08-kws-counters", "20.08-dropped", "unusual/23.08-async", "20.02-branch"]
    trace = load(*(CAPTURES / f"{name}.pipe" for name in names))
    rows = through_perfetto(trace, tmp_path / f"out.{extension}", processes=("name", "process WHERE pid"))

    assert Counter(rows["spans"]) == spans_of(trace)
    layer_names = trace.layers["name"].gather(trace.spans["layer"]).fill_null("unknown layer")
    assert named(rows, "layer") == Counter(zip(layer_names, trace.spans["duration_ns"], strict=True))
    inferences = trace.inferences.drop_nulls("start_ns")["duration_ns"].fill_null(0)
    assert sorted(duration for _, duration in named(rows, "inference").elements()) == sorted(inferences)
    assert sorted(rows["samples"]) == sorted(trace.counters.select("time_ns", "value").rows())
    assert len(rows["processes"]) == len(names)
    assert trace.problems
    assert {name for name, _ in named(rows, "note")} == {
        f"problem: {each.message}" for each in trace.problems
    }

    ran = trace.spans.select("inference", "layer").drop_nulls()
    fed = ran.join(trace.connections, left_on="layer", right_on="producer")
    fed = fed.join(ran, left_on=["inference", "consumer"], right_on=["inference", "layer"])
    expected = fed.select("inference", pl.col("inference").alias("again"), "layer", "consumer").unique()
    assert expected.height > 1000
    assert sorted(rows["flows"]) == sorted(expected.rows())


@both_formats
@pytest.mark.parametrize("name", ["21.05-gpu.log", "20.08-resnet-neon.json", "23.08-resnet.json"])
def test_event_logs_keep_their_spans_kernels_and_phases(name, extension, tmp_path):
    trace = load(shared_file(f"event-logs/{name}") if name.endswith(".log") else EVENT_LOGS / name)
    details = (f"{argument('layer')}, {argument('backend')}, {argument('output_shapes')}", "slice")
    rows = through_perfetto(trace, tmp_path / f"out.{extension}", details=details)
    assert Counter(rows["spans"]) == spans_of(trace)
    assert named(rows, "kernel") == Counter(trace.kernels.select("name", "duration_ns").rows())
    assert named(rows, "phase") == Counter(trace.phases.select("name", "duration_ns").rows())
    layers = trace.layers.select("layer", "backend", "output_shapes").rows()
    assert set(rows["details"]) >= {
        (layer, backend, shapes and str(shapes)) for layer, backend, shapes in layers
    }


@both_formats
def test_slices_that_overlap_tie_or_take_no_time_keep_their_durations(extension, tmp_path, monkeypatch):
    monkeypatch.setattr(track_events, "_CHUNK_EVENTS", 7)
    choose = random.Random(1).randrange
    spans = {
        "layer": [choose(2) for _ in range(900)],
        "thread": [0] * 900,
        "start_ns": [2**49 + choose(1000) for _ in range(900)],
        "duration_ns": [choose(10 ** choose(4)) for _ in range(900)],
    }
    trace = chain(
        ["a", "b"], 2**49, spans=spans, instants={"thread": [0], "time_ns": [2**49], "name": ["go"]}
    )
    rows = through_perfetto(trace, tmp_path / f"out.{extension}")
    assert Counter(rows["spans"]) == spans_of(trace)
    assert named(rows, "instant") == {("go", 0): 1}


@pytest.mark.parametrize(
    ("extension", "start_ns", "moved"),
    [
        ("pftrace", -15, True),
        ("json", -15, True),
        ("pftrace", 17 * 10**17, False),
        ("json", 17 * 10**17, True),
    ],
)
def test_times_that_a_format_would_lose_are_moved_and_marked(extension, start_ns, moved, tmp_path):
    trace = chain(["a", "b", "c"], start_ns)
    rows = through_perfetto(trace, tmp_path / f"out.{extension}")
    assert Counter(rows["spans"]) == spans_of(trace, start_ns if moved else 0)
    assert ((f"time 0 is {start_ns} ns on this process's clock", 0) in named(rows, "note")) == moved


def test_hostile_names_stay_text_in_perfetto(tmp_path):
    rows = through_perfetto(chain(HOSTILE_NAMES), tmp_path / "out.pftrace")
    assert named(rows, "layer") == {(name, 10): 1 for name in HOSTILE_NAMES}


def test_hostile_names_stay_text_in_json(tmp_path):
    trace, path = chain(HOSTILE_NAMES), tmp_path / "out.json"
    assert Counter(through_perfetto(trace, path)["spans"]) == spans_of(trace)
    events = json.loads(path.read_bytes())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "layer"] == HOSTILE_NAMES
    assert b"\x1b" not in path.read_bytes()


@both_formats
def test_a_trace_with_nothing_in_it_still_opens(extension, tmp_path):
    rows = through_perfetto(Trace((Process("empty.pipe", "pipe"),)), tmp_path / f"out.{extension}")
    assert rows["named"] == []
