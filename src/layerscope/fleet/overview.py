"""What `batch` prints: the files that need attention, latency by group, and the layers that differ most."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl
from rich.text import Text

from layerscope.analysis.fleet import Group, Model, compare_groups, timed_networks
from layerscope.errors import LayerscopeError
from layerscope.fleet.dataset import JOINED, METADATA, VERSION, DataSet, Status, tag_column
from layerscope.fleet.update import Update
from layerscope.reporters.terminal import console
from layerscope.text import aligned, counted, duration, printable, shortened


class Overview(NamedTuple):
    update: Update
    files: int
    bad_files: list[dict[str, Any]]  # path, status and error
    problems: list[dict[str, Any]]  # of each kind: how many files, and the path and message of the first
    untimed: list[str]  # files that were read, but give no latency
    by: list[str]
    models: list[Model]


def overview(update: Update, by: Sequence[str] | None = None) -> Overview:
    data_set = update.data_set
    files, networks = data_set["files"], data_set["networks"]
    timed = timed_networks(networks)
    by = _grouping(timed, data_set.tags, by)
    good = pl.col("status") == Status.OK.value
    runs = files.filter(good, pl.col("used_as").ne_missing(JOINED))
    kinds = data_set["problems"].group_by("kind", maintain_order=True)
    return Overview(
        update=update,
        files=files.height,
        bad_files=files.filter(~good).select("path", "status", "error").to_dicts(),
        problems=kinds.agg(pl.n_unique("path").alias("files"), pl.first("path", "message")).to_dicts(),
        untimed=runs.join(timed, on="path", how="anti")["path"].sort().to_list(),
        by=by,
        models=compare_groups(timed, data_set["layers"], by),
    )


def _grouping(networks: pl.DataFrame, tags: list[str], asked: Sequence[str] | None) -> list[str]:
    if asked is None:
        differing = [name for name in (*tags, *METADATA) if networks[name].n_unique() > 1]
        return [name for name in differing if name in tags] or differing or tags
    by = []
    for name in dict.fromkeys(asked):
        column = name if name in METADATA else tag_column(name)
        if column not in (*tags, *METADATA):
            known = ", ".join((*tags, *METADATA))
            raise LayerscopeError(f"the data set is written, but has no tag '{name}': group by {known}")
        by.append(column)
    return list(dict.fromkeys(by))


def caveats(data_set: DataSet) -> Iterator[str]:
    if data_set.unfinished:
        yield "a batch has not finished, so the tables may be out of date"
    if bad := (data_set["files"]["status"] != Status.OK.value).sum():
        yield f"{counted(int(bad), 'file')} could not be read; see files.error"
    if troubled := data_set["problems"]["path"].n_unique():
        yield f"{counted(troubled, 'file')} had problems; see the table problems"


def overview_json(fleet: Overview) -> dict[str, Any]:
    models = [
        vars(model) | {key: [row._asdict() for row in getattr(model, key)] for key in ("groups", "layers")}
        for model in fleet.models
    ]
    counts = {key: getattr(fleet.update, key) for key in ("read", "unchanged", "removed")}
    rest = {key: value for key, value in fleet._asdict().items() if key != "update"}
    return {"version": VERSION, **counts, **rest, "models": models}


def print_overview(fleet: Overview, top: int) -> None:
    update = fleet.update
    counts = f"{update.read:,} read now, {update.unchanged:,} unchanged, {update.removed:,} removed"
    _line(f"{_short(str(update.data_set.folder))} has {counted(fleet.files, 'file')}: {counts}", "bold")
    bad = [f"{_short(row['path'])}: {row['error']}" for row in fleet.bad_files]
    _list(f"{counted(len(bad), 'file')} could not be read", bad, top)
    _list(
        f"{counted(len(fleet.untimed), 'file')} gave no whole inference",
        list(map(_short, fleet.untimed)),
        top,
    )
    problems = [
        f"{row['kind']} in {counted(row['files'], 'file')}, such as {_short(row['path'])}: {row['message']}"
        for row in fleet.problems
    ]
    _list("Problems", problems, len(problems))
    for model in fleet.models[:top]:
        _print_model(model, fleet.by, top)
    if len(fleet.models) > top:
        _line("")
        _line(f"and {counted(len(fleet.models) - top, 'more model')}: raise --top")


def _print_model(model: Model, by: list[str], top: int) -> None:
    groups = model.groups
    _line("")
    title = ", ".join(filter(None, (model.name, model.data_types, model.input_groups)))
    _line(f"{title}, as in {_short(model.example)}", "bold")
    rows = []
    for group in groups:
        ratio = f"{group.median_ns / groups[0].median_ns:.2f}x" if groups[0].median_ns else ""
        times = map(duration, (group.fastest_file_ns, group.slowest_file_ns))
        rows.append([*_tags(group), f"{group.files:,}", duration(group.median_ns), ratio, *times])
    titles = [*by, "files", "median", "vs fastest", "fastest file", "slowest file"]
    if (hidden := len(rows) - top) > 0:
        rows[top // 2 : top // 2 + hidden] = [[f"({hidden:,} more)"] + [""] * (len(titles) - 1)]
    _table(titles, rows, right=range(len(by), len(titles)))
    if any(group.has_means for group in groups):
        _line("Some files have only averages. Each of those counts by its mean.")
    rows = []
    for layer in model.layers[:top]:
        times = map(duration, (layer.slowest_ns - layer.fastest_ns, layer.fastest_ns, layer.slowest_ns))
        ends = (" ".join(_tags(groups[index])) for index in (layer.fastest_group, layer.slowest_group))
        rows.append([f"#{layer.position} {shortened(layer.name)}", *times, " / ".join(ends)])
    if rows:
        _line("")
        _table(["layers that differ most", "by", "from", "to", "fastest in / slowest in"], rows, range(1, 4))


def _table(titles: list[str], rows: list[list[str]], right: range) -> None:
    for index, line in enumerate(aligned([titles, *rows], right)):
        _line(line, "" if index else "dim")


def _list(title: str, lines: list[str], top: int) -> None:
    if lines:
        _line("")
        _line(title, "yellow")
        for line in lines[:top]:
            _line(f"  {line}")
        if len(lines) > top:
            _line(f"  and {len(lines) - top:,} more: raise --top")


def _tags(group: Group) -> list[str]:
    return [value or "-" for value in group.tags.values()]


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _line(text: str, style: str = "") -> None:
    console().print(Text(printable(text), style), soft_wrap=True)
