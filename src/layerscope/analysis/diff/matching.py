"""Decides which network of one run or side is which network of another."""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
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


def _operators(network: Identity) -> Hashable:
    return tuple((layer.operator, layer.role) for layer in network.layers)


def _shapes(network: Identity) -> Hashable:
    return tuple(layer.shapes for layer in network.layers)


_KEYS: list[Callable[[Identity], Hashable]] = [
    lambda network: (network.name, network.settings, _names(network), _shapes(network)),
    lambda network: (network.name, network.settings, _names(network)),
    lambda network: (network.name, _names(network)),
    lambda network: (network.name, network.settings, _operators(network), _shapes(network)),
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
                alignment = align(network.layers, after[alike[0]].layers)
                if network.name or alignment.likeness >= _SAME_NETWORK:
                    pair(old, alike.popleft(), alignment)

    ranked = []
    left = [old for old in range(len(before)) if old not in found]
    for old, new in _candidates(before, after, left, sorted(free)):
        names = {before[old].name, after[new].name}
        has_same_name = len(names) == 1 and None not in names
        if however_unlike or has_same_name or None in names:
            alignment = align(before[old].layers, after[new].layers)
            if however_unlike or has_same_name or alignment.likeness >= _SAME_NETWORK:
                rank = has_same_name, before[old].settings == after[new].settings, alignment.likeness
                ranked.append((rank, old, new, alignment))
    for _, old, new, alignment in sorted(ranked, key=lambda candidate: candidate[0], reverse=True):
        pair(old, new, alignment)
    return found


def _candidates(
    before: Sequence[Identity], after: Sequence[Identity], left: list[int], free: list[int]
) -> list[tuple[int, int]]:
    """Returns, for each network, those that share the most rare names with it and those near its place."""

    def marks(network: Identity) -> set[Hashable]:
        return {(network.name,), _operators(network), *(layer.name for layer in network.layers)}

    holders = defaultdict(list)
    for new in free:
        for mark in marks(after[new]):
            holders[mark].append(new)
    pairs = []
    for old in left:
        rare = (holders[mark] for mark in marks(before[old]) if len(holders[mark]) <= _CANDIDATES)
        votes = Counter(sorted(new for some in rare for new in some))
        first = max(min(bisect(free, old) - _CANDIDATES // 2, len(free) - _CANDIDATES), 0)
        chosen = {*free[first : first + _CANDIDATES], *dict(votes.most_common(_CANDIDATES))}
        pairs += [(old, new) for new in sorted(chosen)]
    return pairs
