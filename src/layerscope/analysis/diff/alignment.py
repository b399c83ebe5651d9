"""Decides which layer of one network is which layer of another, and whether the two are the same network."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from layerscope.analysis.statistics import Ints
from layerscope.errors import InputError
from layerscope.trace.load import name_parts
from layerscope.trace.model import Role
from layerscope.trace.operators import broader_families, operator_family

# Aligning by position takes a byte for each pair of layers.
MAX_LAYERS = 20_000

# Optimisers add and remove these freely, so they do not tell networks apart.
_INCIDENTAL = {
    *("Activation", "Pad", "Quantize", "Dequantize", "ConvertFp16ToFp32", "ConvertFp32ToFp16"),
    *("Reshape", "Transpose", "ReorderInput", "ReorderOutput"),
}

# A name outweighs any number of operators, and an operator all the hints that break ties.
_SAME_NAME, _SAME_OPERATOR, _UNKNOWN_OPERATOR = 1 << 44, 1 << 27, 1 << 26
_HINT = 64

# The position in `after` for a position in `before`.
Partners = dict[int, int]
# Positions before and after, with None for a side that lacks the layer.
Pair = tuple[int | None, int | None]


class Outline(NamedTuple):
    """What is known of a layer. `time_ns` only breaks ties."""

    name: str
    operator: str | None = None
    role: str = Role.COMPUTE
    shapes: str | None = None
    time_ns: float = 0
    model_index: int | None = None
    sizes: Hashable = None  # of its first input and output, whatever the order of their axes
    # Where it is in its trace, and how it ran there. These play no part in an alignment.
    layer: int | None = None
    backend: str | None = None
    timing: str | None = None


class Alignment(NamedTuple):
    pairs: list[Pair]  # every layer once
    fused_into: dict[int, int]  # a layer that has gone, and the layer of `after` that now does its work
    likeness: float  # from 0 to 1


def align(before: Sequence[Outline], after: Sequence[Outline]) -> Alignment:
    """Pairs layers by name, then by operator and position. Each side is in the order in which it runs."""
    if [(each.name, each.operator) for each in before] == [(each.name, each.operator) for each in after]:
        return Alignment([(index, index) for index in range(len(before))], {}, 1.0)
    if broader := broader_families({layer.operator or "" for layer in (*before, *after)}):
        before, after = _broadened(before, broader), _broadened(after, broader)
    renumbered = _is_renumbered(before, after)
    names = _identities(before, renumbered), _identities(after, renumbered)
    named = {index: names[1][name] for name, index in names[0].items() if name in names[1]}
    if by_index := _by_model_index(before, after):
        taken = set(by_index.values())
        named = {old: new for old, new in named.items() if new not in taken} | by_index
    partner = dict(named)
    for constants in (True, False):
        # Constants run in no particular order, so they say nothing of where the other layers stand.
        rows, columns = (
            [index for index, layer in enumerate(side) if (layer.role == Role.CONSTANT) == constants]
            for side in (before, after)
        )
        partner |= _by_position(before, after, rows, columns, named)
    partner |= _swapped(before, after, {old: new for old, new in partner.items() if old not in named})
    if renumbered:
        partner |= _moved(before, after, partner)
    pairs = _in_order(partner, len(before), len(after))
    return Alignment(pairs, _fusions(before, after, partner), _likeness(before, after, partner, named))


def _by_model_index(before: Sequence[Outline], after: Sequence[Outline]) -> Partners:
    """Pairs the layers that run the same operator of one model file, whatever their runtimes call them."""
    old, new = _of_each_operator(before), _of_each_operator(after)
    pairs = {}
    for index in old.keys() & new.keys():
        families = old[index].keys() & new[index].keys()
        if not families and not (old[index].keys() <= _INCIDENTAL or new[index].keys() <= _INCIDENTAL):
            return {}  # the models differ
        pairs.update({old[index][family]: new[index][family] for family in families})
    return pairs


def _of_each_operator(layers: Sequence[Outline]) -> dict[int, dict[str | None, int]]:
    """An operator of the model can become several layers, such as a convolution and its activation."""
    found: dict[int, dict[str | None, int]] = defaultdict(dict)
    for position, layer in enumerate(layers):
        if layer.model_index is not None and layer.role == Role.COMPUTE:
            found[layer.model_index].setdefault(_family(layer), position)
    return found


def _family(layer: Outline) -> str | None:
    return operator_family(layer.operator) if layer.role == Role.COMPUTE else layer.role


def _broadened(layers: Sequence[Outline], broader: dict[str, str]) -> list[Outline]:
    return [layer._replace(operator=broader.get(_family(layer) or "", layer.operator)) for layer in layers]


def _is_renumbered(before: Sequence[Outline], after: Sequence[Outline]) -> bool:
    """An operator put into a model changes the numbers of all later ones, and so their names."""
    old, new = _operators_by_number(before), _operators_by_number(after)
    return any(old[number].isdisjoint(new[number]) for number in old.keys() & new.keys())


def _operators_by_number(layers: Sequence[Outline]) -> dict[str, set[str]]:
    operators = defaultdict(set)
    for layer in layers:
        if layer.operator and layer.role == Role.COMPUTE and (numbered := name_parts(layer.name).numbered):
            operator, number = numbered
            operators[number].add(operator)
    return operators


def _identities(layers: Sequence[Outline], renumbered: bool = False) -> dict[str, int]:
    """Returns the position of each layer that its name identifies."""
    names = [name_parts(layer.name) for layer in layers]
    uses = Counter(name.base for name in names)
    # Both `x` and `x_quant` can be in one network.
    texts = [
        name.base if uses[name.base] == 1 else each.name for name, each in zip(names, layers, strict=True)
    ]
    uses = Counter(texts)
    return {
        text: index
        for index, (text, name) in enumerate(zip(texts, names, strict=True))
        if uses[text] == 1 and not name.is_placeholder and not (renumbered and name.numbered)
    }


def _by_position(
    before: Sequence[Outline], after: Sequence[Outline], rows: list[int], columns: list[int], named: Partners
) -> Partners:
    """Finds the best pairing that keeps both orders (Needleman and Wunsch), around the named pairs."""
    taken = set(named.values())
    if named.keys() >= set(rows) or taken >= set(columns):
        return {}
    if len(rows) * len(columns) > MAX_LAYERS**2:
        raise InputError(f"cannot align more than {MAX_LAYERS:,} layers whose names differ")
    old, new = _features(before, after)
    new = new[:, columns]
    is_free = ~np.isin(columns, list(taken))
    column_of = {index: at for at, index in enumerate(columns)}
    best = np.zeros(len(columns) + 1, np.int64)
    skip_row, pair, skip_column = range(3)
    moves = np.empty((len(rows), len(columns)), np.uint8)
    for row, index in enumerate(rows):
        scores = np.zeros(len(columns), np.int64)
        if index not in named:
            scores = np.where(is_free, _scores(old[:, index], new), 0)
        elif named[index] in column_of:
            scores[column_of[named[index]]] = _SAME_NAME
        paired = best[:-1] + scores
        improved = np.maximum.accumulate(np.maximum(paired, best[1:]))
        moves[row] = np.where(improved == best[1:], skip_row, np.where(improved == paired, pair, skip_column))
        moves[row, 1:][improved[1:] == improved[:-1]] = skip_column
        best[1:] = improved
    found, row, column = {}, len(rows) - 1, len(columns) - 1
    while row >= 0 and column >= 0:
        move = int(moves[row, column])
        if move == pair:
            found[rows[row]] = columns[column]
        if move != skip_column:
            row -= 1
        if move != skip_row:
            column -= 1
    return found


def _features(before: Sequence[Outline], after: Sequence[Outline]) -> tuple[Ints, ...]:
    """One column for each layer. Texts become numbers that both sides share, with 0 for unknown."""
    codes: dict[str | None, int] = {None: 0}

    def described(layers: Sequence[Outline]) -> Ints:
        texts = ((_family(each), each.operator, name_parts(each.name).base, each.shapes) for each in layers)
        coded = np.array([[codes.setdefault(text, len(codes)) for text in each] for each in texts]).T
        has_name = np.isin(np.arange(len(layers)), list(_identities(layers).values()))
        half_octaves = 2 * np.log2(np.maximum([layer.time_ns for layer in layers], 1))
        return np.vstack([coded, has_name, _HINT * half_octaves]).astype(np.int64)

    return described(before), described(after)


def _scores(layer: Ints, others: Ints) -> Ints:
    family, operator, name, shapes, has_name, log_time = layer.tolist()
    families, operators, names, all_shapes, have_names, log_times = others
    known = (families != 0) & (family != 0)
    # With no operator to go by, two different names are two different layers.
    possible = np.where(known, families == family, (have_names & has_name) == 0)
    hints = (
        np.where((all_shapes == shapes) & (shapes != 0), 8 * _HINT, 0)
        + np.where(operators == operator, 8 * _HINT, 0)
        + np.where(names == name, 3 * _HINT, 0)
        + np.maximum(4 * _HINT - np.abs(log_times - log_time), 0)
    )
    return np.where(possible, np.where(known, _SAME_OPERATOR, _UNKNOWN_OPERATOR) + hints, 0)


def _swapped(before: Sequence[Outline], after: Sequence[Outline], partner: Partners) -> Partners:
    """Two branches can run in either order. Corrects each two pairs that have one another's sizes."""
    waiting: dict[Hashable, list[int]] = defaultdict(list)
    corrected: dict[int, int] = {}
    for old, new in sorted(partner.items()):
        family, old_sizes, new_sizes = _family(before[old]), before[old].sizes, after[new].sizes
        if not old_sizes or not new_sizes or old_sizes == new_sizes:
            continue
        if opposites := waiting[family, new_sizes, old_sizes]:
            other = opposites.pop()
            corrected |= {old: partner[other], other: new}
        else:
            waiting[family, old_sizes, new_sizes].append(old)
    return corrected


def _moved(before: Sequence[Outline], after: Sequence[Outline], partner: Partners) -> Partners:
    """Numbered names were not trusted, but they are all there is for a layer that changed its place."""
    taken = set(partner.values())
    left = {name: index for name, index in _identities(after).items() if index not in taken}
    return {
        old: left[name] for name, old in _identities(before).items() if old not in partner and name in left
    }


def _in_order(partner: Partners, before: int, after: int) -> list[Pair]:
    """The order of `after`, with each removed layer behind the one that it followed."""
    origin = {new: old for old, new in partner.items()}
    placed: list[tuple[int, Pair]] = [(new, (origin.get(new), new)) for new in range(after)]
    behind = -1
    for old in range(before):
        behind = partner.get(old, behind)
        if old not in partner:
            placed.append((behind, (old, None)))
    return [pair for _, pair in sorted(placed, key=lambda entry: entry[0])]


def _fusions(before: Sequence[Outline], after: Sequence[Outline], partner: Partners) -> Partners:
    fused_into = {part: index for index, layer in enumerate(after) for part in name_parts(layer.name).fused}
    return {
        old: fused_into[layer.name]
        for old, layer in enumerate(before)
        if old not in partner and layer.name in fused_into
    }


def _likeness(
    before: Sequence[Outline], after: Sequence[Outline], partner: Partners, named: Partners
) -> float:
    """The share of the working layers that found a partner. A name that a person chose counts for more."""
    old, new = _working(before), _working(after)
    if not old or not new:
        return 2 * len(partner) / (len(before) + len(after))
    paired = {index for index in old if partner.get(index) in new}
    chosen = [index for index in paired & named.keys() if not name_parts(before[index].name).numbered]
    return max(2 * len(paired) / (len(old) + len(new)), len(chosen) / min(len(old), len(new)))


def _working(layers: Sequence[Outline]) -> set[int]:
    computing = (at for at, layer in enumerate(layers) if layer.role == Role.COMPUTE)
    return {at for at in computing if _family(layers[at]) not in _INCIDENTAL}
