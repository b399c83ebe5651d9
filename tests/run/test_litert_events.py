"""The reader of LiteRT's events, on samples of the real profiler."""

import json
import re
from dataclasses import replace

import pytest

from layerscope import InputError, load, summarise
from layerscope.trace.model import table
from tests.support import ROOT

PROFILES = ROOT / "tests/data/profiles"
EXPECTED = json.loads((PROFILES / "expected.json").read_text())["samples"]
OPERATOR, STEP_OF_TIMED_DELEGATE = 2, 4


def our_name(key):
    subgraph, place, tag = re.fullmatch(r"subgraph (\d+) (.*?): (.*)", key).groups()
    prefix = "" if subgraph == "0" else f"subgraph {subgraph}/"
    return f"{prefix}{tag}:{'.'.join(re.findall('[0-9]+', place))}"


def saved(tmp_path, events):
    path = tmp_path / "events.json"
    path.write_text(json.dumps({"litert": "2.5.1", "events": events}))
    return path


@pytest.mark.parametrize("name", ["litert-events-a.json", "litert-events-while.json"])
def test_counts_and_totals_equal_the_plain_sums(name):
    expected = EXPECTED[name]
    trace = load(PROFILES / name)
    (network,) = summarise(trace, warmup=0).networks
    assert not trace.problems
    assert network.stats.count == expected["inferences"]
    assert network.stats.total_ns == expected["inferences_total_ns"]
    totals = {our_name(key): each["total_ns"] for key, each in expected["layers"].items()}
    assert {layer.name: layer.stats.total_ns for layer in network.layers} == totals
    assert trace.spans.height == sum(each["calls"] for each in expected["layers"].values())


def test_a_loop_is_not_counted_twice():
    expected = EXPECTED["litert-events-while.json"]["operators"]
    trace = load(PROFILES / "litert-events-while.json")
    assert trace.spans["cost_ns"].sum() == expected["WHILE"]["total_ns"] + expected["TanH (NC)"]["total_ns"]
    assert trace.layers["parent"].to_list() == [None, 0, 0, 0, 0, None]
    assert trace.layers["model_index"].to_list() == [0, None, None, None, None, None]


def test_the_steps_of_a_timed_delegate_are_inside_it(tmp_path):
    events = [
        ["Invoke", 1, 100, 50, 0, 0],
        ["Delegate", OPERATOR, 105, 40, 7, 0],
        ["First", STEP_OF_TIMED_DELEGATE, 0, 10, 0, 0],
        ["Second", STEP_OF_TIMED_DELEGATE, 0, 25, 1, 0],
    ]
    assert load(saved(tmp_path, events)).spans["cost_ns"].to_list() == [5000, 10_000, 25_000]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([], "no operator"),
        ([["Invoke", 1, -1, 5, 0, 0]], "damaged"),
        ([["Invoke", 1, 0, 1 << 60, 0, 0]], "event 0 has an impossible duration"),
        ([["Invoke", 1, 0, 5, 0, depth] for depth in range(100)], "nested more than 64 deep"),
    ],
)
def test_bad_events_get_their_cause(tmp_path, events, cause):
    with pytest.raises(InputError, match=cause):
        load(saved(tmp_path, events))


def test_a_file_that_is_cut_short_says_so(tmp_path):
    (tmp_path / "cut.json").write_bytes((PROFILES / "litert-events-a.json").read_bytes()[:50_000])
    with pytest.raises(InputError, match="cut short"):
        load(tmp_path / "cut.json")


def test_a_loop_is_not_blamed_for_what_the_profiler_adds():
    trace = load(PROFILES / "litert-events-while.json")
    plain = table("unprofiled", {"network": [0], "round": [0], "start_ns": [0], "duration_ns": [100_000]})
    assert "dominant-layer" in [finding.kind for finding in summarise(trace).findings]
    assert "dominant-layer" not in [
        finding.kind for finding in summarise(replace(trace, unprofiled=plain)).findings
    ]


@pytest.mark.parametrize("tag", ["invoke", "Invoke.", " Invoke ", None])
@pytest.mark.parametrize(("name", "place"), [("a", 0), ("a", 7), ("while", 0), ("while", 2), ("while", -1)])
def test_a_damaged_or_lost_invoke_event_costs_one_inference_and_says_so(tmp_path, name, place, tag):
    events = json.loads((PROFILES / f"litert-events-{name}.json").read_text())["events"]
    clean = load(saved(tmp_path, events))
    number = [at for at, event in enumerate(events) if event[:2] == ["Invoke", 1]][place]
    events[number : number + 1] = [[tag, *events[number][1:]]] if tag else []
    trace = load(saved(tmp_path, events))
    assert '"Invoke" is missing or damaged before event' in trace.problems[0].message

    def spans_by_start(each):
        whole = each.inferences.filter("whole").select("inference", "start_ns")
        return set(whole.join(each.spans.group_by("inference").len(), "inference").drop("inference").rows())

    assert spans_by_start(trace) < spans_by_start(clean)
    assert len(spans_by_start(trace)) == clean.inferences.height - 1


def test_an_inference_that_lost_an_operator_is_not_whole(tmp_path):
    events = json.loads((PROFILES / "litert-events-a.json").read_text())["events"]
    del events[6]
    trace = load(saved(tmp_path, events))
    assert trace.inferences["whole"].to_list() == [False] + [True] * 49
    assert "1 inference whose operators differ" in trace.problems[0].message


def test_unknown_kernels_are_not_taken_for_the_built_in_ones(tmp_path):
    (tmp_path / "events.json").write_text('{"litert": "2.5.1", "kernels": "Reference", "events": []}')
    with pytest.raises(InputError, match=r"'Reference'.*kernels"):
        load(tmp_path / "events.json")


def test_the_passes_of_a_loop_do_not_count_as_inferences_however_many_lose_their_invoke(tmp_path):
    events = json.loads((PROFILES / "litert-events-while.json").read_text())["events"]
    clean = load(saved(tmp_path, events))
    outermost = [event for event in events if event[:2] == ["Invoke", 1] and event[5] == 0]
    trace = load(saved(tmp_path, [event for event in events if event not in outermost[:3]]))
    assert trace.inferences.filter("whole")["start_ns"].equals(clean.inferences["start_ns"][3:])
