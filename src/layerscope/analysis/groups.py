"""Sorts a network's inferences into groups that did the same work, by their label and input shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.analysis.statistics import Ints
from layerscope.text import layer_labels, shapes_text
from layerscope.trace.model import Trace

Shapes = tuple[tuple[int, ...], ...]

# With more labels than this, each names one input and not a kind of work.
MOST_LABELS = 64
MOST_SHAPES = 16
_FEW_SHAPES, _FEWEST_OF_EACH_SHAPE = 3, 3
_GROWING_STEPS = 0.75
_LARGEST_SIZE = 1 << 52
_KEYS = ("label", "input_shapes", "input_types")


class GroupKind(StrEnum):
    FIXED = "fixed"  # one shape, or none that is known
    VARYING = "varying"  # too many shapes to have a group each
    PREFILL = "prefill"  # the steps of a generation that read a prompt
    DECODE = "decode"  # the steps that add one token


class InferenceGroup(NamedTuple):
    """`name` differs from those of the network's other groups, and is the same in a run of the same work."""

    name: str
    kind: GroupKind
    label: str | None
    input_shapes: Shapes | None  # None where they differ or are not known
    input_types: tuple[str, ...] | None
    inferences: Ints  # rows of `Trace.inferences`, in order
    # Where the work differs within the group: each inference's size, such as its number of tokens.
    sizes: Ints | None = None

    def like_the_first(self) -> NDArray[np.intp]:
        """Returns the positions of the later inferences that did the same work as the first."""
        if self.sizes is None:
            return np.arange(1, len(self.inferences))
        return np.flatnonzero(self.sizes == self.sizes[0])[1:]


class _Inputs(NamedTuple):
    shapes: Shapes | None
    types: tuple[str, ...] | None

    @property
    def has_empty_cache(self) -> bool:
        return ("cache", (0,)) in zip(self.types or (), self.shapes or (), strict=False)


class _Series(NamedTuple):
    """Inferences of one network and label, in order."""

    label: str | None
    rows: Ints
    inputs: list[_Inputs]  # each different one, once
    input_of: Ints  # of each inference, as an index into `inputs`

    @property
    def shapes(self) -> list[Shapes]:
        return [each.shapes or () for each in self.inputs]

    def of_each_inference(self, values: Sequence[int]) -> Ints:
        """Turns a value for each of `inputs` into a value for each inference."""
        return np.array(values, np.int64)[self.input_of]

    def where(self, is_kept: NDArray[np.bool_]) -> "_Series":
        used, input_of = np.unique(self.input_of[is_kept], return_inverse=True)
        return _Series(self.label, self.rows[is_kept], [self.inputs[index] for index in used], input_of)

    def group(self, name: str, kind: GroupKind, sizes: Ints | None = None) -> InferenceGroup:
        shapes, types = (set(values) for values in zip(*self.inputs, strict=True))
        if sizes is None and len(shapes) > 1:
            sizes = self.of_each_inference(_sizes(self.shapes))
        if self.label is not None and self.label != name:
            name = f"{self.label} {name}".rstrip()
        only_shapes = shapes.pop() if len(shapes) == 1 else None
        only_types = types.pop() if len(types) == 1 else None
        return InferenceGroup(name or "all", kind, self.label, only_shapes, only_types, self.rows, sizes)


def group_inferences(trace: Trace) -> list[list[InferenceGroup]]:
    """Returns the groups of each network's whole inferences, in order of their first inference."""
    groups: list[list[InferenceGroup]] = [[] for _ in range(trace.networks.height)]
    for network, series in _series(trace):
        groups[network] += _groups(series)
    return [_named_apart(sorted(found, key=lambda group: group.inferences[0])) for found in groups]


def _named_apart(groups: list[InferenceGroup]) -> list[InferenceGroup]:
    """A label can be the same as the name that another group gets from its shapes."""
    names = layer_labels({index: group.name for index, group in enumerate(groups)})
    return [group._replace(name=name) for group, name in zip(groups, names.values(), strict=True)]


def whole_inferences(trace: Trace) -> list[Ints]:
    """Returns the rows of each network's whole inferences."""
    rows = trace.inferences["inference"].filter(trace.inferences["whole"]).to_numpy().astype(np.int64)
    networks = trace.inferences["network"].to_numpy()[rows]
    return [rows[own] for own in rows_by_network(networks, trace.networks.height)]


def rows_by_network(networks: NDArray[Any], count: int) -> list[Ints]:
    """Returns the positions at which each of the first `count` networks occurs."""
    order = np.argsort(networks, kind="stable")
    edges = np.searchsorted(networks[order], np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(edges)]


def _series(trace: Trace) -> Iterator[tuple[int, _Series]]:
    inferences = trace.inferences
    known = [name for name in _KEYS if inferences[name].null_count() < inferences.height]
    if not known:
        # Most profiles have no labels and no shapes, and Polars would take far longer to group them.
        for network, rows in enumerate(whole_inferences(trace)):
            if len(rows):
                yield network, _Series(None, rows, [_Inputs(None, None)], np.zeros_like(rows))
        return
    whole = inferences.select("inference", "network", *known).filter(inferences["whole"])
    if "label" in known:
        has_few_labels = pl.col("label").n_unique().over("network") <= MOST_LABELS
        whole = whole.with_columns(label=pl.when(has_few_labels).then("label"))
    alike = whole.group_by("network", *known, maintain_order=True).agg("inference")
    found: dict[tuple[int, str | None], dict[_Inputs, list[Ints]]] = defaultdict(lambda: defaultdict(list))
    for key, ids in zip(alike.drop("inference").to_dicts(), alike["inference"], strict=True):
        shapes, types = key.get("input_shapes"), key.get("input_types")
        inputs = _Inputs(
            None if shapes is None else tuple(map(_dimensions, shapes)),
            None if types is None else tuple(types),
        )
        found[key["network"], key.get("label") or None][inputs].append(ids.to_numpy())
    for (network, label), rows_of in found.items():
        parts = [np.concatenate(each, dtype=np.int64) for each in rows_of.values()]
        rows, input_of = np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))
        order = np.argsort(rows, kind="stable")
        yield network, _Series(label, rows[order], list(rows_of), input_of[order])


def _dimensions(shape: list[int | None] | None) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in shape or ())


def _groups(series: _Series) -> list[InferenceGroup]:
    count = len(series.inputs)
    if series.label in (GroupKind.PREFILL, GroupKind.DECODE):
        return [series.group(series.label, GroupKind(series.label))]
    if count == 1:
        shapes = series.inputs[0].shapes
        return [series.group(shapes_text(shapes[:1]) if shapes and not series.label else "", GroupKind.FIXED)]
    if generation := _generation(series):
        return generation
    if _is_decoding(series):
        return [series.group("decode", GroupKind.DECODE)]
    if count > MOST_SHAPES or (count > _FEW_SHAPES and len(series.rows) < _FEWEST_OF_EACH_SHAPE * count):
        return [series.group("varying shapes", GroupKind.VARYING)]
    names = _names(series.inputs)
    return [series.where(series.input_of == at).group(name, GroupKind.FIXED) for at, name in enumerate(names)]


def _names(inputs: list[_Inputs]) -> list[str]:
    """Returns the shortest kind of description that tells all the inputs apart."""
    first_shapes = [shapes_text((each.shapes or ())[:1]) or "unknown shape" for each in inputs]
    all_shapes = [shapes_text(each.shapes or ()) or "unknown shape" for each in inputs]
    for names in (first_shapes, all_shapes):
        if len(set(names)) == len(names):
            return names
    types = [" ".join(map(str, each.types or ())) for each in inputs]
    return [f"{shapes} {kinds}".rstrip() for shapes, kinds in zip(all_shapes, types, strict=True)]


def _generation(series: _Series) -> list[InferenceGroup] | None:
    """Finds prompts of several tokens that are each followed by steps of one token."""
    shapes = series.shapes
    has_empty_cache = series.of_each_inference([each.has_empty_cache for each in series.inputs]).astype(bool)
    for tensor in range(min(map(len, shapes))):
        # Tokens come as [batch, tokens] or as [batch, tokens, features].
        if any(len(each[tensor]) not in (2, 3) for each in shapes):
            continue
        tokens = series.of_each_inference([each[tensor][1] for each in shapes])
        is_step = (tokens == 1) & ~has_empty_cache
        prompts = np.flatnonzero(~is_step)
        answered = np.count_nonzero(~is_step[:-1] & is_step[1:])
        steps = np.flatnonzero(is_step)
        # Inputs of mixed lengths can have one token too, but not in long rows after the others.
        is_likely = 2 * answered >= len(prompts) and len(steps) >= 2 * len(prompts)
        if is_step[0] or not len(steps) or not (is_likely or has_empty_cache.any()):
            continue
        own_prompts = prompts[np.searchsorted(prompts, steps) - 1]
        tokens_so_far = tokens[own_prompts] + steps - own_prompts
        return [
            series.where(~is_step).group("prefill", GroupKind.PREFILL),
            series.where(is_step).group("decode", GroupKind.DECODE, tokens_so_far),
        ]
    return None


def _is_decoding(series: _Series) -> bool:
    """Whether each inference takes one token and a cache that has grown, with the prompt read elsewhere."""
    shapes = series.shapes
    takes_one_token = any(
        set(each) == {each[0]} and each[0][1:2] == (1,) for each in zip(*shapes, strict=False)
    )
    growth = np.diff(series.of_each_inference(_sizes(shapes)))
    return takes_one_token and int(np.count_nonzero(growth == 1)) >= _GROWING_STEPS * len(growth)


def _sizes(shapes: list[Shapes]) -> list[int]:
    """Multiplies the dimensions that vary in the first input that varies, which is often just a length."""
    for tensor in zip(*shapes, strict=False):
        if len(set(tensor)) == 1:
            continue
        if len(set(map(len, tensor))) > 1:
            return [_product(shape) for shape in tensor]
        axes = [axis for axis, sizes in enumerate(zip(*tensor, strict=True)) if len(set(sizes)) > 1]
        return [_product([shape[axis] for axis in axes]) for shape in tensor]
    return [len(each) for each in shapes]


def _product(dimensions: Sequence[int]) -> int:
    return min(prod(max(size, 0) for size in dimensions), _LARGEST_SIZE)
