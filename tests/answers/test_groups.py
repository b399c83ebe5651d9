from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from layerscope import explain, summarise
from layerscope.analysis.blocks import block_of
from layerscope.analysis.groups import group_inferences
from layerscope.analysis.samples import network_samples
from tests.answers.made_up import chain, made_up, with_inputs


def run_of(shapes=None, labels=None, types=None):
    return with_inputs(made_up(chain(1, 2), len(shapes or labels), noise=0), shapes, labels, types)


def groups(trace):
    return [(each.name, each.kind, len(each.inferences)) for each in group_inferences(trace)[0]]


def tokens(*lengths):
    return [[[1, length]] for length in lengths]


def generation(prompt, steps):
    """Token ids and the attention mask, which grows."""
    return [[[1, prompt], [1, prompt]], *([[1, 1], [1, prompt + step + 1]] for step in range(steps))]


def test_without_shapes_there_is_one_group():
    assert groups(made_up(chain(1, 2))) == [("all", "fixed", 30)]


def test_a_few_shapes_get_a_group_each():
    assert groups(run_of(tokens(32, 8, 32, 128, 8, 32))) == [
        ("[1,32]", "fixed", 3),
        ("[1,8]", "fixed", 2),
        ("[1,128]", "fixed", 1),
    ]


def test_free_lengths_are_one_group_with_sizes():
    lengths = [17, 4, 90, 33, 1, 64, 12]
    (group,) = group_inferences(run_of(tokens(*lengths)))[0]
    assert (group.kind, group.sizes.tolist()) == ("varying", lengths)


def test_a_growing_cache_is_one_decode_group():
    trace = run_of(generation(40, 30) + generation(12, 30))
    assert groups(trace) == [("prefill", "prefill", 2), ("decode", "decode", 60)]
    assert group_inferences(trace)[0][1].sizes.tolist() == [*range(41, 71), *range(13, 43)]


def test_a_decoder_of_its_own_has_no_prefill():
    assert groups(run_of(generation(40, 30)[1:])) == [("decode", "decode", 30)]


def test_an_empty_cache_marks_a_prompt_of_one_token():
    shapes = [[[1, 1], [held]] for held in range(5)]
    assert groups(run_of(shapes, types=[["int64", "cache"]] * 5)) == [
        ("prefill", "prefill", 1),
        ("decode", "decode", 4),
    ]


@pytest.mark.parametrize(
    "shapes",
    [
        [[[8, 64]], *[[[1, 64]]] * 9],  # a smaller batch
        [[[1, 3, 32, 32]], *[[[1, 1, 32, 32]]] * 9],  # fewer channels
        tokens(*np.random.default_rng(0).choice([1, 8, 32], 60).tolist()),
        tokens(*range(5, 40)),  # no cache
    ],
)
def test_what_is_no_generation(shapes):
    assert not {"prefill", "decode"} & {kind for _, kind, _ in groups(run_of(shapes))}


def test_labels_and_types_part_groups():
    assert groups(run_of(labels=["day", "night", "day"])) == [("day", "fixed", 2), ("night", "fixed", 1)]
    assert [name for name, _, _ in groups(run_of(tokens(4, 4), types=[["float32"], ["int8"]]))] == [
        "[1,4] float32",
        "[1,4] int8",
    ]


def test_unknown_shapes_and_clashing_labels_lose_no_inference():
    trace = run_of([[None], [[]], [[1, None]], [[1, 4]]], labels=[None, "", None, "[1,4]"])
    assert groups(trace) == [("[]", "fixed", 2), ("[1,-1]", "fixed", 1), ("[1,4]", "fixed", 1)]
    assert [name for name, _, _ in groups(run_of(labels=["all", None]))] == ["all #0", "all #1"]


def test_a_label_for_each_input_is_not_a_group_each():
    assert groups(run_of(labels=[f"{number}.png" for number in range(100)])) == [("all", "fixed", 100)]


@pytest.mark.parametrize(
    ("shapes", "warmup"),
    [(generation(40, 5), 0), (generation(40, 5) * 2, 1), (tokens(64, 8, 8), 0), (tokens(8, 64, 8), 1)],
)
def test_a_first_inference_of_another_shape_is_not_warm_up(shapes, warmup):
    assert network_samples(run_of(shapes))[0].warmup == warmup


def test_the_samples_of_a_group():
    (samples,) = network_samples(run_of(tokens(8, 64, 8, 64, 8)))
    short, long = map(samples.of_group, samples.groups)
    assert (short.inferences.tolist(), short.warmup, short.executions.tolist()) == ([0, 2, 4], 1, [2, 2])
    assert (long.warmup, long.cost_ns.tolist()) == (0, [[1e6, 1e6], [2e6, 2e6]])


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("/encoder/layer.11/attention/self/query/MatMul", "encoder/layer.*/attention"),
        ("/embeddings/Add_1", "embeddings"),
        ("/Unsqueeze_3", "(top level)"),
        ("transformer.h.3.mlp.c_fc", "transformer.h.*.mlp"),
        ("layer1.0.conv1", "layer1.*.conv1"),
        ("Conv2D:0:12:RELU", "Conv2D:*:RELU"),
        ("lm_head", "lm_head"),
    ],
)
def test_blocks(name, block):
    assert block_of(name) == block


def test_one_group_alone_is_not_described_with_the_facts_of_others():
    times = np.array([1.0] * 10 + [50] + [10] * 9)
    trace = with_inputs(made_up(chain(times, 1), 20), tokens(*[8] * 10, *[64] * 10))
    shapes = pl.lit([[1, 8]], trace.layers["output_shapes"].dtype)
    trace = replace(trace, layers=trace.layers.with_columns(output_shapes=shapes))
    summary = summarise(trace, group="[1,64]")
    (finding,) = (each for each in summary.findings if each.kind == "slow-first-run")
    assert finding.message.startswith("The first inference of this group took")
    facts = dict(explain(summary).facts)
    assert facts["shapes"] == "? → [1,8] in one of its executions"
    assert "not the same in every inference" in facts["bound"]
