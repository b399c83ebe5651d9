"""The slowest chain of layers that feed each other: what an inference would take if branches ran at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class CriticalPath(NamedTuple):
    layers: tuple[int, ...]  # rows of `Trace.layers`, from input to output
    time_ns: int


def critical_path(
    layers: Sequence[int], times_ns: Sequence[int], connections: Iterable[tuple[int, int]]
) -> CriticalPath | None:
    """Returns None if no connection (producer, consumer) joins two of the layers, as in an event log.

    A module that is called twice makes a cycle. The connection that closes it, seen from the first
    layers in `layers`, is left out.
    """
    time_of = dict(zip(layers, times_ns, strict=True))
    consumers: dict[int, list[int]] = {layer: [] for layer in layers}
    fed = set()
    for producer, consumer in connections:
        if producer in consumers and consumer in consumers and producer != consumer:
            consumers[producer].append(consumer)
            fed.add(consumer)
    if not fed:
        return None

    # Of the slowest chain that starts at each layer: its time, then its length, so that layers of no time
    # stay in it.
    costs: dict[int, tuple[int, int]] = {}
    next_layer: dict[int, int] = {}
    unfed_first = sorted(layers, key=fed.__contains__)
    for layer in _consumers_first(consumers, unfed_first):
        rest = 0, 0
        for consumer in consumers[layer]:
            if consumer in costs and costs[consumer] > rest:
                rest, next_layer[layer] = costs[consumer], consumer
        costs[layer] = rest[0] + time_of[layer], rest[1] + 1

    connected = (layer for layer in layers if consumers[layer] or layer in fed)
    path = [max(connected, key=costs.__getitem__)]
    while path[-1] in next_layer:
        path.append(next_layer[path[-1]])
    return CriticalPath(tuple(path), costs[path[0]][0])


def _consumers_first(consumers: dict[int, list[int]], roots: list[int]) -> Iterable[int]:
    """Walks depth first with a stack of its own, since a network can be deeper than Python's stack."""
    seen = set()
    stack: list[tuple[int | None, Iterator[int]]] = [(None, iter(roots))]
    while stack:
        layer, remaining = stack[-1]
        for consumer in remaining:
            if consumer not in seen:
                seen.add(consumer)
                stack.append((consumer, iter(consumers[consumer])))
                break
        else:
            stack.pop()
            if layer is not None:
                yield layer
