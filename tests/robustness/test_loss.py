"""Packets that are lost, repeated or out of order must never give a wrong number."""

import random

import pytest

from layerscope.trace.readers.armnn.pipe import gather
from layerscope.wire.packets import Header
from layerscope.wire.records import Event, Label, Relationship
from tests.robustness.captures import (
    assert_nothing_wrong,
    joined,
    kinds,
    original,
    packets_of,
    read,
    whole_inferences,
)
from tools.fuzz.timelines import GUID_OF, LAYERS, Timeline

NAMES = ["20.08-resnet", "20.08-late", "23.08-late", "23.08-threads", "20.05-branch"]


def places(packets, count):
    timeline = [index for index, packet in enumerate(packets) if packet.kind == Header.TIMELINE_MESSAGES]
    return random.Random(len(packets)).sample(timeline, min(count, len(timeline) // 2 * 2))


@pytest.mark.parametrize("name", NAMES)
def test_lost_packets(name):
    packets, truth = packets_of(name), original(name)
    # A stream that lacks only its first or last inference is a sound stream that began late or ended early.
    inner = set(sorted(truth)[1:-1])
    for index in places(packets, 20):
        trace = read(joined(packets[:index] + packets[index + 1 :]))
        assert inner <= assert_nothing_wrong(trace, truth).keys() or trace.problems, index


@pytest.mark.parametrize("name", NAMES)
def test_repeated_packets(name, monkeypatch):
    packets, truth = packets_of(name), original(name)
    for index in places(packets, 10):
        monkeypatch.setattr(gather, "CHUNK_SIZE", 1 << 22 if index % 2 else 1 << 15)
        trace = read(joined([*packets, packets[index]]))
        found = assert_nothing_wrong(trace, truth)
        assert found == truth or (trace.problems and len(found) == len(truth) - 1), index


@pytest.mark.parametrize("name", NAMES)
def test_swapped_packets(name):
    packets = packets_of(name)
    chosen = places(packets, 20)
    for first, second in zip(chosen[::2], chosen[1::2], strict=True):
        packets[first], packets[second] = packets[second], packets[first]
    trace = read(joined(packets))
    assert (whole_inferences(trace), trace.problems) == (original(name), ())


def test_spans_that_come_twice_do_not_double_a_layers_time():
    packets = packets_of("23.08-threads")
    trace = read(joined([*packets, packets[55]]))  # it holds only finished executions
    assert len(assert_nothing_wrong(trace, original("23.08-threads"))) == 23
    assert kinds(trace) == ["loss"]


@pytest.mark.parametrize("index", [45, 46])
def test_only_the_first_inference_of_a_late_activation_may_lack_its_ends_in_silence(index):
    packets = packets_of("20.08-late")
    trace = read(joined(packets[:index] + packets[index + 1 :]))
    assert (len(assert_nothing_wrong(trace, original("20.08-late"))), kinds(trace)) == (6, ["loss"])


def test_an_inference_in_one_lost_packet_is_missed_by_its_inputs():
    packets = packets_of("20.05-branch")
    trace = read(joined(packets[:22] + packets[23:]))
    assert len(assert_nothing_wrong(trace, original("20.05-branch"))) == 4
    assert "1 or more inferences were lost after their inputs" in trace.problems[0].message


@pytest.mark.parametrize(("whole", "damaged"), [(0, 1), (1, 2)])
def test_a_loss_that_most_inferences_share_is_not_taken_for_normal(whole, damaged):
    built = Timeline()
    network, _, workloads = built.network(LAYERS)
    for run in [workloads] * whole + [workloads[:1] + workloads[-1:]] * damaged:
        built.inference(network, run)
    trace = read(joined(built.packets()))
    assert (trace.inferences["whole"].sum(), kinds(trace)) == (whole, ["loss"])


def without(built, head, attribute, tail=None):
    lost = next(
        record
        for record in built.records
        if isinstance(record, Relationship)
        and (record.head, record.attribute) == (head, GUID_OF[attribute])
        and tail in (None, record.tail)
    )
    built.records.remove(lost)
    return read(joined(built.packets()))


def network_with_runs(**options):
    built = Timeline()
    network, layers, workloads = built.network(LAYERS, **options)
    for _ in range(2):
        built.inference(network, workloads)
    return built, network, layers, workloads


def test_a_replay_that_lost_one_link_keeps_the_layers_backend():
    built, _, layers, workloads = network_with_runs(replayed=True)
    truth = whole_inferences(read(joined(built.packets())))
    assert whole_inferences(without(built, layers[2], "child", workloads[2])) == truth


def test_a_replay_that_lost_one_layer_keeps_the_others():
    built, network, layers, _ = network_with_runs(replayed=True)
    trace = without(built, network, "child", layers[2])
    (_, spans), _ = whole_inferences(trace).values()
    assert [span[2] for span in spans] == [*layers[:2], None, *layers[3:]]
    assert kinds(trace) == ["incomplete-structure"]


@pytest.mark.parametrize("attribute", ["name", "backendId"])
def test_a_lost_name_or_backend_is_reported(attribute):
    built, _, layers, workloads = network_with_runs()
    trace = without(built, (layers if attribute == "name" else workloads)[2], attribute)
    assert kinds(trace) == ["incomplete-structure"]


def test_losing_the_well_known_labels_of_another_platform_is_reported():
    built, *_ = network_with_runs()

    def rehashed(record):
        return type(record)(*(v ^ 1 if isinstance(v, int) and v >> 63 else v for v in record))

    built.records = list(map(rehashed, built.records))
    assert read(joined(built.packets())).inferences["whole"].to_list() == [True, True]
    built.records = [record for record in built.records if not isinstance(record, Label)]
    assert kinds(read(joined(built.packets()))) == ["loss"]


@pytest.mark.parametrize("event", [-1, -2, -3], ids=["inference's end", "span's end", "span's start"])
@pytest.mark.parametrize("time_ns", [5, 1 << 62, 1 << 63])
def test_an_inference_in_which_time_runs_backwards_or_leaps_by_years_is_left_out(event, time_ns):
    built, *_ = network_with_runs()
    index = [index for index, record in enumerate(built.records) if isinstance(record, Event)][event]
    built.records[index] = built.records[index]._replace(time_ns=time_ns)
    trace = read(joined(built.packets()))
    assert (trace.inferences["whole"].to_list(), kinds(trace)) == ([True, False], ["loss"])
