"""The slowest chain of layers that feed each other: what an inference would take if branches ran at once."""

from collections.abc import Iterable, Sequence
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

    # Of each layer: the time and length of the slowest chain from it, and the next layer in that chain.
    chains: dict[int, tuple[int, int]] = {}
    following: dict[int, int | None] = {}
    for layer in _consumers_first(consumers, sorted(layers, key=fed.__contains__)):
        after = max(filter(chains.__contains__, consumers[layer]), key=chains.__getitem__, default=None)
        time_ns, length = (0, 0) if after is None else chains[after]
        chains[layer], following[layer] = (time_ns + time_of[layer], length + 1), after
    path = [max((layer for layer in layers if consumers[layer] or layer in fed), key=chains.__getitem__)]
    while (after := following[path[-1]]) is not None:
        path.append(after)
    return CriticalPath(tuple(path), chains[path[0]][0])


def _consumers_first(consumers: dict[int, list[int]], roots: list[int]) -> Iterable[int]:
    """A depth-first walk with a stack of its own, since networks are deeper than Python's."""
    seen = set()
    walking = [(-1, iter(roots))]
    while walking:
        layer = next((each for each in walking[-1][1] if each not in seen), None)
        if layer is not None:
            seen.add(layer)
            walking.append((layer, iter(consumers[layer])))
        elif (finished := walking.pop()[0]) >= 0:
            yield finished
