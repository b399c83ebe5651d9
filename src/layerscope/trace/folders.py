"""Sorts many files into runs, so that each run can be loaded alone and with every join applied."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from layerscope.errors import EmptyProfileError, InputError
from layerscope.trace.combine import combine
from layerscope.trace.load import JOINS, START_SIZE, load, load_separately, recognise
from layerscope.trace.model import Trace
from layerscope.trace.source import STANDARD_INPUT, PathLike, ReadOptions, open_bytes, open_file

# Files of one run whose names differ are found by loading them together, which takes memory for them all.
MOST_FILES_WITHOUT_PARTNER = 64
MOST_MODELS = 64
MODEL_FORMATS = ("onnx", "pte", "tflite")
# `load` finds these beside their capture.
_SIDE_FORMATS = ("kept-model", "system-counters")


def load_runs(paths: Iterable[PathLike], cycles_per_second: float | None = None) -> Iterator[Trace]:
    """Takes files and folders. Each process of each trace is one run. A model must fit at least one."""
    groups = group_files(list_files(paths))
    has_model, empty = False, []
    for group in groups:
        try:
            trace = combine(load_separately(group, ReadOptions(cycles_per_second), models_must_fit=False))
        except EmptyProfileError as error:  # a program's unused session is not a run
            empty.append(error)
            continue
        has_model |= trace.networks["model"].count() > 0
        yield trace
    if empty and len(empty) == len(groups):
        raise empty[0]
    with_models = [group for group in groups if len(group) > 1 and format_of(group[-1]) in MODEL_FORMATS]
    if with_models and not has_model:
        load(*with_models[0])  # raises the error that says what differs


def list_files(paths: Iterable[PathLike]) -> list[str]:
    """A folder stands for its files. A file counts once, or it would pass for two runs that agree."""
    files: dict[str, str] = {}
    for given in paths:
        path = os.fspath(given)
        found = [path]
        if path != STANDARD_INPUT and os.path.isdir(path):
            found = sorted(
                str(each) for each in Path(path).iterdir() if each.is_file() and each.name[0] != "."
            )
            if not found:
                raise InputError(f"{path}: the folder holds no files")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def group_files(paths: Iterable[str], known: Mapping[str, str | None] = {}) -> list[tuple[str, ...]]:
    """Groups the files that may be of one run: those of one name, and then the rest of their folder.

    A file that cannot be read is a group of its own, so that loading it gives the error. Model files come
    last in each group that they may belong to: load such a group with `models_must_fit=False`.
    `known` has the formats of files that need not be opened again.
    """
    formats = {path: known[path] if path in known else format_of(path) for path in paths}
    models = [path for path in formats if formats[path] in MODEL_FORMATS]
    runs = {path: format for path, format in formats.items() if format not in MODEL_FORMATS + _SIDE_FORMATS}
    if not any(runs.values()) and STANDARD_INPUT not in runs:
        return [(path,) for path in (*runs, *models)]
    models_in = defaultdict(list)
    for model in models:
        models_in[os.path.dirname(model)].append(model)
    groups = []
    for group in _same_runs(runs):
        # A run whose folder has models of its own gets only those.
        candidates = models_in.get(os.path.dirname(group[0]), models)
        is_readable = runs[group[0]] or group[0] == STANDARD_INPUT
        groups.append((*group, *candidates) if is_readable and len(candidates) <= MOST_MODELS else group)
    used = {path for group in groups for path in group}
    return groups + [(model,) for model in models if model not in used]


def _same_runs(formats: dict[str, str | None]) -> list[tuple[str, ...]]:
    by_name, by_folder = defaultdict(list), defaultdict(list)
    for path in formats:
        by_name[os.path.splitext(path.removesuffix(".gz"))[0]].append(path)
    groups = [_joinable(alike, formats) for alike in by_name.values()]
    group_of = {path: group for group in groups for path in group}
    for path in formats:
        if path not in group_of:
            by_folder[os.path.dirname(path)].append(path)
    for rest in by_folder.values():
        group = _joinable(rest, formats)
        if len(group) <= MOST_FILES_WITHOUT_PARTNER:
            group_of |= dict.fromkeys(group, group)
    return list(dict.fromkeys(group_of.get(path, (path,)) for path in formats))


def _joinable(paths: list[str], formats: dict[str, str | None]) -> tuple[str, ...]:
    present = {formats[path] for path in paths}
    wanted = set()
    for join in JOINS:
        if join.format in present and join.run_format in present:
            wanted.update([join.format, join.run_format])
    return tuple(path for path in paths if formats[path] in wanted)


def format_of(path: str) -> str | None:
    """A stream can be read only once, so it is not looked at."""
    if not os.path.isfile(path):
        return None
    try:
        # The start is nearly always enough, and a large gzip file is then unpacked only when it is loaded.
        with open(path, "rb") as file:
            reader = recognise(open_bytes(file.read(START_SIZE), path)) or recognise(open_file(path))
    except (InputError, OSError):
        return None
    return reader.format if reader else None
