"""Decides which network of one run or side is which network of another."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from layerscope.analysis.diff.alignment import Alignment, Outline, align

# Different MLPerf Tiny models reach 0.6 through their convolutions alone.
_SAME_NETWORK = 0.66
# To align every network with every other would take quadratic time.
_CANDIDATES = 8

Matches = dict[int, tuple[int, Alignment]]


class Identity(NamedTuple):
    """What tells a network from others."""

    layers: Sequence[Outline]
    name: str | None = None
    settings: Hashable = None


def _names(network: Identity) -> Hashable:
    return tuple((layer.name, layer.operator) for layer in network.layers)


# Networks that are equal in one of these are the same, and need no search. The strictest comes first.
_KEYS: list[Callable[[Identity], Hashable]] = [
    lambda each: (each.name, each.settings, _names(each), tuple(layer.shapes for layer in each.layers)),
    lambda each: (each.name, each.settings, _names(each)),
    lambda each: (each.name, _names(each)),
]


def match(before: Sequence[Identity], after: Sequence[Identity], however_unlike: bool = False) -> Matches:
    """Pairs the most alike networks first, and equally alike ones in the order of their loading.

    Two networks with different names are not paired, unless `however_unlike` is set.
    """
    found: Matches = {}
    free = set(range(len(after)))

    def pair(old: int, new: int, alignment: Alignment) -> None:
        if old not in found and new in free:
            found[old] = new, alignment
            free.remove(new)

    for key in _KEYS:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for new in sorted(free):
            waiting[key(after[new])].append(new)
        for old, network in enumerate(before):
            if old not in found and (alike := waiting.get(key(network))):
                new = alike.popleft()
                pair(old, new, align(network.layers, after[new].layers))

    ranked = []
    left = [old for old in range(len(before)) if old not in found]
    for old, new, votes in _candidates(before, after, left, sorted(free)):
        names = {before[old].name, after[new].name}
        has_same_name = len(names) == 1 and None not in names
        if however_unlike or has_same_name or None in names:
            alignment = align(before[old].layers, after[new].layers)
            if however_unlike or has_same_name or alignment.likeness >= _SAME_NETWORK:
                rank = has_same_name, before[old].settings == after[new].settings, alignment.likeness, votes
                ranked.append((rank, old, new, alignment))
    for _, old, new, alignment in sorted(ranked, key=lambda candidate: candidate[0], reverse=True):
        pair(old, new, alignment)
    return found


def _candidates(
    before: Sequence[Identity], after: Sequence[Identity], left: list[int], free: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Yields, for each network, those near its place and those that share the most rare marks with it.

    The third number counts those marks.
    """
    holders = defaultdict(list)
    for new in free:
        for mark in _marks(after[new]):
            holders[mark].append(new)
    for place, old in enumerate(left):
        rare = (holders[mark] for mark in _marks(before[old]) if len(holders[mark]) <= _CANDIDATES)
        votes = Counter(sorted(new for some in rare for new in some))
        first = max(min(place - _CANDIDATES // 2, len(free) - _CANDIDATES), 0)
        chosen = {*free[first : first + _CANDIDATES], *dict(votes.most_common(_CANDIDATES))}
        yield from ((old, new, votes[new]) for new in sorted(chosen))


def _marks(network: Identity) -> set[Hashable]:
    """Its name, its operators in order, those with their shapes, and the name of each layer."""
    operators = tuple(layer.operator for layer in network.layers)
    shapes = tuple(layer.shapes for layer in network.layers)
    return {("name", network.name), operators, (operators, shapes), *(layer.name for layer in network.layers)}
