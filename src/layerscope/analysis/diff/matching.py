"""Decides which network of one run or side is which network of another."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from layerscope.analysis.diff.alignment import Alignment, Outline, align

# Different MLPerf Tiny models reach 0.6 through their convolutions alone.
_SAME_NETWORK = 0.66
# To align every network with every other would take quadratic time.
_CANDIDATES = 8
_KEYS = 3

Matches = dict[int, tuple[int, Alignment]]


@dataclass(frozen=True)
class Identity:
    """What tells a network from others."""

    layers: Sequence[Outline]
    name: str | None = None
    settings: Hashable = None

    @cached_property
    def _shapes(self) -> Hashable:
        # Unlike a tuple, a frozen set remembers its hash.
        return frozenset(enumerate(layer.shapes for layer in self.layers))

    @cached_property
    def keys(self) -> tuple[Hashable, ...]:
        """Networks that are equal in one of these need no search. The strictest is first."""
        names = self.name, frozenset(enumerate((layer.name, layer.operator) for layer in self.layers))
        return (names, self.settings, self._shapes), (names, self.settings), names

    @cached_property
    def traits(self) -> set[Hashable]:
        """Its name, its operators, those with their shapes, and the name of each layer."""
        operators = frozenset(enumerate(layer.operator for layer in self.layers))
        names = (layer.name for layer in self.layers)
        return {("name", self.name), operators, (operators, self._shapes), *names}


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

    for key in range(_KEYS):
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for new in sorted(free):
            waiting[after[new].keys[key]].append(new)
        for old, network in enumerate(before):
            if old not in found and (alike := waiting.get(network.keys[key])):
                new = alike.popleft()
                pair(old, new, align(network.layers, after[new].layers))

    ranked = []
    left = [old for old in range(len(before)) if old not in found]
    for old, new, shared in _candidates(before, after, left, sorted(free)):
        names = {before[old].name, after[new].name}
        has_same_name = len(names) == 1 and None not in names
        if however_unlike or has_same_name or None in names:
            alignment = align(before[old].layers, after[new].layers)
            if however_unlike or has_same_name or alignment.likeness >= _SAME_NETWORK:
                rank = has_same_name, before[old].settings == after[new].settings, alignment.likeness, shared
                ranked.append((rank, old, new, alignment))
    for _, old, new, alignment in sorted(ranked, key=lambda candidate: candidate[0], reverse=True):
        pair(old, new, alignment)
    return found


def _candidates(
    before: Sequence[Identity], after: Sequence[Identity], left: list[int], free: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Yields, for each network, those near its place and those that share the most rare traits with it.

    The third number counts those traits.
    """
    if len(left) > len(free):
        yield from ((old, new, shared) for new, old, shared in _candidates(after, before, free, left))
        return
    wanted = set().union(*(before[old].traits for old in left))
    holders = defaultdict(list)
    for new in free:
        for trait in after[new].traits & wanted:
            holders[trait].append(new)
    for place, old in enumerate(left):
        rare = (holders[trait] for trait in before[old].traits if len(holders[trait]) <= _CANDIDATES)
        shared = Counter(sorted(new for some in rare for new in some))
        first = max(min(place - _CANDIDATES // 2, len(free) - _CANDIDATES), 0)
        chosen = {*free[first : first + _CANDIDATES], *dict(shared.most_common(_CANDIDATES))}
        yield from ((old, new, shared[new]) for new in sorted(chosen))
