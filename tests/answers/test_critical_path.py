import random
from itertools import pairwise

from layerscope.analysis.critical_path import critical_path


def test_takes_the_slower_branch():
    diamond = [(10, 11), (10, 12), (11, 13), (12, 13)]
    assert critical_path([10, 11, 12, 13], [1, 5, 7, 2], diamond) == ((10, 12, 13), 10)


def test_reaches_both_ends_through_layers_that_take_no_time():
    assert critical_path([0, 1, 2], [0, 5, 0], [(0, 1), (1, 2)]) == ((0, 1, 2), 5)


def test_there_is_none_without_connections():
    assert critical_path([0, 1], [1, 2], [(0, 0), (1, 7)]) is None


def test_a_cycle_is_cut_where_it_closes():
    shared_relu = [(0, 1), (1, 2), (2, 1), (2, 3)]
    assert critical_path([3, 2, 1, 0], [1, 1, 1, 1], shared_relu) == ((0, 1, 2, 3), 4)


def test_a_very_deep_network():
    layers = list(range(20_000))
    assert critical_path(layers, [1] * 20_000, pairwise(layers)).time_ns == 20_000


def test_agrees_with_trying_every_path():
    def slowest_from(layer, times, edges):
        return times[layer] + max((slowest_from(b, times, edges) for a, b in edges if a == layer), default=0)

    choose = random.Random(1)
    for _ in range(100):
        order = choose.sample(range(8), 8)
        edges = [(order[choose.randrange(at)], order[at]) for at in range(1, 8) for _ in range(2)]
        times = [choose.randrange(100) for _ in range(8)]
        path = critical_path(range(8), times, edges)
        assert (
            path.time_ns == sum(times[layer] for layer in path.layers) == slowest_from(order[0], times, edges)
        )
        assert set(pairwise(path.layers)) <= set(edges)
