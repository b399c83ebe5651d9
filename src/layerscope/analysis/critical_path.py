"""The slowest chain of layers that feed each other: what an inference would take if branches ran at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class CriticalPath(NamedTuple):
    layers: tuple[int, ...]  # rows of `Trace.layers`, from input to output
    time_ns: int


class _Chain(NamedTuple):
    cost: tuple[int, int]  # its time, and then its length, so that layers of no time stay in it
    next_layer: int | None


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

    # The slowest chain that starts at each layer.
    chains: dict[int, _Chain] = {}
    unfed_first = sorted(layers, key=lambda layer: layer in fed)
    for layer in _consumers_first(consumers, unfed_first):
        finished = [consumer for consumer in consumers[layer] if consumer in chains]
        next_layer = max(finished, key=lambda each: chains[each].cost, default=None)
        time_ns, length = (0, 0) if next_layer is None else chains[next_layer].cost
        chains[layer] = _Chain((time_ns + time_of[layer], length + 1), next_layer)

    connected = (layer for layer in layers if consumers[layer] or layer in fed)
    path = [max(connected, key=lambda layer: chains[layer].cost)]
    while (next_layer := chains[path[-1]].next_layer) is not None:
        path.append(next_layer)
    return CriticalPath(tuple(path), chains[path[0]].cost[0])


def _consumers_first(consumers: dict[int, list[int]], roots: list[int]) -> Iterable[int]:
    """Walks depth first with a stack of its own, since a network can be deeper than Python's stack."""
    seen = set()
    stack: list[tuple[int | None, Iterator[int]]] = [(None, iter(roots))]
    while stack:
        layer, remaining = stack[-1]
        unseen = next((each for each in remaining if each not in seen), None)
        if unseen is None:
            stack.pop()
            if layer is not None:
                yield layer
        else:
            seen.add(unseen)
            stack.append((unseen, iter(consumers[unseen])))
