import random

import pytest

from layerscope.analysis.diff import alignment
from layerscope.analysis.diff.alignment import Outline, align
from layerscope.errors import InputError
from layerscope.trace.operators import role_of
from layerscope.trace.readers.armnn.names import infer_operator


def named(names):
    return [Outline(name, infer_operator(name), role_of(infer_operator(name))) for name in names.split()]


def unnamed(*layers):
    return [Outline("<Unnamed>", operator, time_ns=time_ns) for operator, time_ns in layers]


def partners(before, after):
    return {old: new for old, new in align(before, after).pairs if old is not None}


def test_names_hold_when_the_order_changes():
    assert partners(named("a b c d"), named("a c b d")) == {0: 0, 1: 2, 2: 1, 3: 3}


def test_a_removed_layer_keeps_its_place():
    assert align(named("a b c"), named("a c x")).pairs == [(0, 0), (1, None), (2, 1), (None, 2)]


def test_different_names_with_no_operator_are_different_layers():
    assert partners(named("a b c"), named("a x c")) == {0: 0, 1: None, 2: 2}


def test_a_renamed_layer_is_found_by_operator_and_position():
    before = [
        Outline("stem", "Conv"),
        Outline("old", "Relu"),
        Outline("head", "Gemm"),
        Outline("last", "Relu"),
    ]
    after = [Outline("stem", "Conv"), Outline("head", "Gemm"), Outline("new", "Relu")]
    assert partners(before, after) == {0: 0, 1: None, 2: 1, 3: 2}


def test_an_operator_put_into_a_tflite_model_renumbers_the_rest():
    before = named("Conv2D:0:0 Conv2D:0:1 Conv2D:0:1:RELU Conv2D:0:2 Add:0:3")
    after = named("Pad:0:0 Conv2D:0:1 Conv2D:0:2 Conv2D:0:2:RELU Conv2D:0:3 Add:0:4")
    assert partners(before, after) == {index: index + 1 for index in range(5)}


def test_a_fused_layer_is_its_base():
    before = named("Conv2D:0:0 Conv2D:0:0:RELU Conv2D:0:1 Conv2D:0:1:RELU")
    result = align(before, named("fused-Conv2D:0:0:RELU-into-Conv2D:0:0 Conv2D:0:1 Conv2D:0:1:RELU"))
    assert result.pairs == [(0, 0), (1, None), (2, 1), (3, 2)]
    assert result.fused_into == {1: 0}


def test_a_layer_fused_twice():
    result = align(named("conv norm relu"), named("fused-relu-into-fused-norm-into-conv"))
    assert (result.pairs[0], result.fused_into) == ((0, 0), {1: 0, 2: 0})


@pytest.mark.parametrize("operator", ["Conv2D", None])
@pytest.mark.parametrize("place", range(4))
def test_times_tell_which_of_several_unnamed_layers_is_new(operator, place):
    before = unnamed((operator, 1000), (operator, 3000), (operator, 2000))
    after = [*before[:place], *unnamed((operator, 1400)), *before[place:]]
    assert partners(before, after) == {index: index + (index >= place) for index in range(3)}


def test_a_workloads_name_is_no_identity():
    before = [
        Outline("RefResizeWorkload_Execute", "Resize"),
        Outline("NeonPadWorkload_Execute", "Pad"),
    ]
    after = [Outline("NeonResizeWorkload_Execute", "Resize"), before[1], before[0]]
    assert partners(before, after) == {0: 0, 1: 1}


def test_onnx_operators_meet_their_arm_nn_kin():
    onnx = [
        Outline(f"n{at}", each)
        for at, each in enumerate(["Transpose", "Conv", "Conv", "AveragePool", "MatMul"])
    ]
    result = align(named("Conv2D:0:0 DepthwiseConv2D:0:1 AveragePool2D:0:2 FullyConnected:0:3"), onnx)
    assert (result.pairs, result.likeness) == ([(None, 0), (0, 1), (1, 2), (2, 3), (3, 4)], 1)


def test_every_layer_appears_once_whatever_the_edit():
    choose = random.Random(2)
    names = [*"abc", "<Unnamed>", "Add:0:1", "Conv2D:0:1", "Conv2D:0:2", "fused-b-into-a", "Constant:w"]
    for _ in range(300):
        before, after = (named(" ".join(choose.choices(names, k=choose.randrange(9)))) for _ in range(2))
        pairs = align(before, after).pairs
        assert sorted(old for old, _ in pairs if old is not None) == list(range(len(before)))
        assert [new for _, new in pairs if new is not None] == list(range(len(after)))


def test_too_many_layers_are_refused(monkeypatch):
    monkeypatch.setattr(alignment, "MAX_LAYERS", 2)
    with pytest.raises(InputError, match="more than 2 layers"):
        align(unnamed(*[("Add", 1)] * 3), unnamed(*[("Add", 1)] * 4))


def test_a_blocked_convolution_is_paired_with_its_quantised_form():
    before = [Outline(f"/{name}_output_0_nchwc", "Conv") for name in ("act/Relu", "down/Conv", "conv2/Conv")]
    after = [Outline(f"/{name}/Conv_token_7", "QLinearConv") for name in ("conv1", "conv2", "down")]
    assert partners(before, after) == {0: 0, 1: 2, 2: 1}


def test_sizes_tell_branches_apart_that_ran_in_another_order():
    before = [Outline(name, "Conv", sizes=sizes) for name, sizes in zip("abc", (1, 2, 3), strict=True)]
    after = [Outline(name, "QLinearConv", sizes=sizes) for name, sizes in zip("xyz", (1, 3, 2), strict=True)]
    assert partners(before, after) == {0: 0, 1: 2, 2: 1}
