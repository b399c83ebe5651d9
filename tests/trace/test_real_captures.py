import statistics

import polars as pl
import pytest

import layerscope
from layerscope.reporters.report_json import report_json
from layerscope.trace.readers.armnn.pipe import gather
from tests.support import CAPTURES, EXPECTED

PROBLEMS = {"20.08-dropped.pipe": ["loss"]} | {
    name: ["no-timeline"] for name, facts in EXPECTED.items() if not facts["records"]
}


def report(name, warmup=None):
    return report_json(layerscope.summarise(layerscope.load(CAPTURES / name), warmup))


@pytest.mark.parametrize("name", EXPECTED)
def test_record_counts(name):
    records = layerscope.read_records(CAPTURES / name)
    counts = {table: len(getattr(records, table)) for table in records._fields[:5]}
    assert {table: count for table, count in counts.items() if count} == EXPECTED[name]["records"]


@pytest.mark.parametrize("chunk_size", [gather.CHUNK_SIZE, 5000])
@pytest.mark.parametrize("name", EXPECTED)
def test_every_figure_to_the_nanosecond(name, chunk_size, monkeypatch):
    monkeypatch.setattr(gather, "CHUNK_SIZE", chunk_size)
    summary = layerscope.summarise(layerscope.load(CAPTURES / name), warmup=0)
    networks = [
        {
            "inferences_started": network.inferences,
            "whole_inference_ns": network.samples.duration_ns.tolist(),
            "layers": [
                {"name": layer.name, "backend": layer.backend, "total_ns": layer.stats.total_ns}
                for layer in network.layers
            ],
        }
        for network in summary.networks
    ]
    assert networks == EXPECTED[name]["networks"]
    assert {str(each.uid): each.raw_total for each in summary.counters} == EXPECTED[name]["counter_sums"]
    assert [problem.kind for problem in summary.trace.problems] == PROBLEMS.get(name, [])


@pytest.mark.parametrize("warmup", [None, 0, 3])
def test_statistics_leave_out_the_warm_up(warmup):
    name = "20.08-dropped.pipe"
    skipped = 1 if warmup is None else warmup
    durations = EXPECTED[name]["networks"][0]["whole_inference_ns"][skipped:]
    (network,) = report(name, warmup)["networks"]
    inferences, percentiles = (
        network["inferences"],
        statistics.quantiles(durations, n=100, method="inclusive"),
    )
    assert (inferences["count"], inferences["total_ns"]) == (len(durations), sum(durations))
    for key, value in {
        "median_ns": statistics.median(durations),
        "p90_ns": percentiles[89],
        "p99_ns": percentiles[98],
        "mean_ns": statistics.mean(durations),
        "stdev_ns": statistics.stdev(durations),
    }.items():
        assert inferences[key] == pytest.approx(value, abs=0.5)

    trace = layerscope.load(CAPTURES / name)
    steady = trace.spans.join(trace.inferences.filter("whole")[skipped:], on="inference", how="semi")
    for layer in network["layers"]:
        costs = steady.filter(layer=layer["layer"])["cost_ns"]
        assert (layer["count"], layer["total_ns"]) == (len(durations), costs.sum())
        assert layer["median_ns"] == pytest.approx(costs.median(), abs=0.5)
    in_layers = sum(layer["total_ns"] for layer in network["layers"])
    assert network["outside_layers"]["total_ns"] == sum(durations) - in_layers


def test_imported_inputs_and_outputs_are_no_damage():
    found = report("unusual/23.08-imported-io.pipe", warmup=0)
    (network,) = found["networks"]
    assert found["problems"] == []
    assert network["inferences"]["count"] == 5
    assert 8.35e6 < network["inferences"]["min_ns"] < network["inferences"]["max_ns"] < 8.65e6
    assert [layer["name"] for layer in network["layers"] if not layer["count"]] == ["input_1", "Identity"]


def test_asynchronous_inferences_give_layers_and_no_latency():
    found = report("unusual/23.08-async.pipe")
    (network,) = found["networks"]
    assert [problem["kind"] for problem in found["problems"]] == ["asynchronous"]
    assert (network["inferences"]["seen"], network["inferences"]["median_ns"]) == (5, None)
    assert [layer["count"] for layer in network["layers"] if layer["count"]] == [5] * 15


def test_a_replay_cut_short_keeps_the_latency_and_blames_no_layer():
    found = report("unusual/23.08-late-cut-short.pipe", warmup=0)
    (network,) = found["networks"]
    assert [problem["kind"] for problem in found["problems"]] == ["incomplete-structure"]
    assert network["inferences"]["count"] == 14
    assert network["inferences"]["median_ns"] == pytest.approx(25.6e6, rel=0.01)
    assert [layer["name"] for layer in network["layers"] if layer["count"]] == ["input_1_int8"]


def test_joined_captures_are_separate_processes(tmp_path):
    names = ["20.08-late.pipe", "20.02-branch.pipe", "23.08-no-timeline.pipe", "23.08-threads.pipe"] * 2
    joined = tmp_path / "joined.pipe"
    joined.write_bytes(b"".join((CAPTURES / name).read_bytes() for name in names))
    summary = layerscope.summarise(layerscope.load(joined), warmup=0)
    found = [(each.process, [layer.stats.total_ns for layer in each.layers]) for each in summary.networks]
    assert found == [
        (process, [layer["total_ns"] for layer in network["layers"]])
        for process, name in enumerate(names)
        for network in EXPECTED[name]["networks"]
    ]
    assert [problem.process for problem in summary.trace.problems] == [2, 6]


@pytest.mark.parametrize("name", ["20.02-branch.pipe", "20.05-branch.pipe", "20.05-reactivated.pipe"])
def test_old_dialects_have_the_graph_and_count_inferences_once(name):
    trace = layerscope.load(CAPTURES / name)
    names = trace.layers["name"]
    feeds_add = trace.connections.filter(consumer=names.index_of("add"))["producer"]
    assert (trace.connections.height, len(feeds_add)) == (8, 2)
    assert trace.counters.filter(pl.col("name") == "Inferences run")["value"].sum() == 5
