"""Compares groups of a fleet's files, such as devices or builds, one model at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from layerscope.analysis.diff.alignment import Outline
from layerscope.analysis.diff.matching import Identity, match
from layerscope.trace.model import Role, Timing

# Alignment is quadratic in the number of structures. Rarer ones are compared only with exact copies.
_MOST_STRUCTURES_ALIGNED = 100
_LAYER_COLUMNS = ("path", "network", "name", "operator", "role", "timing", "macs", "model_index")
_NO_NAME = re.compile(r"network \d+")


class Group(NamedTuple):
    """Each file counts once, by its median latency: files differ more than the inferences within one do."""

    tags: dict[str, str | None]
    files: int
    inferences: int
    median_ns: float
    fastest_file_ns: float
    slowest_file_ns: float
    has_means: bool  # some files have only averages, and count by their mean


class LayerSpread(NamedTuple):
    """A layer's median in the groups where it is fastest and slowest, which are indexes into `groups`."""

    name: str
    position: int
    fastest_group: int
    fastest_ns: float
    slowest_group: int
    slowest_ns: float


@dataclass(frozen=True)
class Model:
    name: str
    data_types: str | None
    input_groups: str | None
    example: str  # the path of a file that ran it
    structures: tuple[str, ...]  # its values in the `structure` column
    groups: tuple[Group, ...]  # the fastest first
    layers: tuple[LayerSpread, ...]  # the widest spread first


def timed_networks(networks: pl.DataFrame) -> pl.DataFrame:
    return networks.filter(pl.col("mean_ns").is_not_null())


def compare_groups(networks: pl.DataFrame, layers: pl.DataFrame, by: Sequence[str]) -> list[Model]:
    """Takes a data set's tables. The model that most files ran comes first."""
    networks = timed_networks(networks).with_columns(
        _group=pl.struct(by).rank("dense") if by else pl.lit(0),
        _is_mean=pl.col("median_ns").is_null(),
        median_ns=pl.coalesce("unprofiled_median_ns", "median_ns", "mean_ns"),
        _variant=pl.concat_str("structure", pl.col("input_groups").fill_null("")),
    )
    layers = layers.select(*_LAYER_COLUMNS, median_ns=pl.coalesce("median_ns", "mean_ns"))
    places = networks.select("path", "network", "_variant", "_group")
    layers = layers.join(places, on=["path", "network"], maintain_order="left")
    layers = layers.with_columns(position=pl.int_range(pl.len()).over("path", "network"))
    layers_of = layers.partition_by("_variant", as_dict=True)
    structures = sorted(networks.partition_by("_variant"), key=len, reverse=True)

    families: list[_Family] = []
    for rank, runs in enumerate(structures):
        timed = layers_of.get((runs["_variant"][0],), layers.clear())
        described, macs = _described(timed), _macs(timed)
        candidates = []
        if described and rank < _MOST_STRUCTURES_ALIGNED:
            candidates = [family for family in families if family.layers and family.accepts(runs, macs)]
        if found := match([Identity(described)], [Identity(family.layers) for family in candidates]):
            index, alignment = found[0]
            candidates[index].add(runs, timed, {new: old for new, old in alignment.pairs if new is not None})
        else:
            families.append(_Family(described))
            families[-1].add(runs, timed, {index: index for index in range(len(described))})
    models = [family.model(by) for family in families]
    return sorted(models, key=lambda model: -sum(group.files for group in model.groups))


def _described(layers: pl.DataFrame) -> list[Outline]:
    columns = pl.first("name", "operator", "role", "model_index"), pl.median("median_ns").fill_null(0)
    rows = layers.group_by("position").agg(*columns).sort("position").iter_rows()
    return [
        Outline(name or "", operator, role, None, time_ns, index)
        for _, name, operator, role, index, time_ns in rows
    ]


def _known_facts(runs: pl.DataFrame) -> dict[str, str]:
    """Networks with the same layers are still different work if one of these differs."""
    facts = {name: runs[name][0] for name in ("name", "layer_data_types", "input_groups")}
    return {name: value for name, value in facts.items() if value and not _NO_NAME.fullmatch(value)}


def _macs(layers: pl.DataFrame) -> float:
    """Takes the layers of several runs of one network."""
    return float(layers.unique("position")["macs"].cast(pl.Float64).sum())


class _Family:
    """The structures that one model has under different releases, optimisers or formats."""

    def __init__(self, layers: list[Outline]) -> None:
        self.layers = layers
        self._groups: set[int] = set()
        self._facts: dict[str, str] = {}
        self._macs = 0.0
        self._runs: list[pl.DataFrame] = []
        self._times: list[pl.DataFrame] = []

    def accepts(self, runs: pl.DataFrame, macs: float) -> bool:
        """Structures that ran side by side in a group are different models, however alike they look."""
        known = _known_facts(runs)
        agrees = all(self._facts[name] == known[name] for name in self._facts.keys() & known.keys())
        # Runtimes differ in which layers' MACs they know, so only a large difference counts.
        fewer, more = sorted((self._macs, macs))
        has_similar_size = not fewer or more <= 2 * fewer
        return agrees and has_similar_size and self._groups.isdisjoint(runs["_group"])

    def add(self, runs: pl.DataFrame, times: pl.DataFrame, positions: dict[int, int | None]) -> None:
        self._groups.update(runs["_group"])
        self._facts |= _known_facts(runs)
        self._macs = self._macs or _macs(times)
        self._runs.append(runs)
        known = pl.Series([positions[index] for index in range(len(positions))], dtype=pl.Int64)
        self._times.append(times.with_columns(position=known.gather(times["position"])))

    def model(self, by: Sequence[str]) -> Model:
        runs, time = pl.concat(self._runs), pl.col("median_ns")
        files = runs.group_by("_group", "path").agg(
            *map(pl.first, by), pl.sum("inferences").alias("_runs"), time.median(), pl.any("_is_mean")
        )
        groups = files.group_by("_group").agg(
            *map(pl.first, by),
            _files=pl.len(),
            _runs=pl.sum("_runs"),
            median_ns=time.median(),
            _min=time.min(),
            _max=time.max(),
            _is_mean=pl.any("_is_mean"),
        )
        groups = groups.sort("median_ns", "_group")
        tags = [{tag: row[tag] for tag in by} for row in groups.to_dicts()]
        return Model(
            name=runs["name"][0],
            data_types=self._facts.get("layer_data_types"),
            input_groups=self._facts.get("input_groups"),
            example=runs["path"][0],
            structures=tuple(runs["structure"].unique(maintain_order=True)),
            groups=tuple(Group(tags[at], *row) for at, row in enumerate(groups.drop("_group", *by).rows())),
            layers=self._spreads(groups["_group"]),
        )

    def _spreads(self, groups: pl.Series) -> tuple[LayerSpread, ...]:
        time, place = pl.col("median_ns"), pl.col("place")
        spreads = (
            pl.concat(self._times)
            .drop_nulls(["position", "median_ns"])
            .filter(~pl.col("role").is_in([Role.WAIT.value, Role.CONSTANT.value]))
            .filter(pl.col("timing").ne_missing(Timing.QUEUE.value))
            .group_by("position", "_group")
            .agg(time.median())
            .join(groups.to_frame().with_row_index("place"), on="_group")
            .sort("median_ns", "place")
            .group_by("position")
            .agg(fast=place.first(), fast_ns=time.first(), slow=place.last(), slow_ns=time.last())
            .filter(pl.col("slow_ns") > pl.col("fast_ns"))
            .sort(pl.col("fast_ns") - pl.col("slow_ns"), "position")
        )
        return tuple(LayerSpread(self.layers[row[0]].name, *row) for row in spreads.iter_rows())
