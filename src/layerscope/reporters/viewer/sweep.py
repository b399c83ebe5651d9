"""The ranked table of a sweep, in the terminal's own words."""

from typing import Any

from layerscope.analysis.summary import Summary
from layerscope.analysis.sweep import rank_runs
from layerscope.reporters.sweep import SETTINGS, layer_cells, loss_sentences, sweep_table


def describe_sweep(summary: Summary) -> dict[str, Any] | None:
    """The settings that differ between the runs share one column, so that they can wrap."""
    runs = rank_runs(summary)
    if not runs:
        return None
    title, columns, notes = sweep_table(runs)
    settings = {name: columns.pop(name) for name in SETTINGS if name in columns}
    names = [
        ", ".join(f"{name} {cells[row]}" for name, cells in settings.items())
        or summary.networks[run.network].name
        for row, run in enumerate(runs)
    ]
    columns = {"#": columns.pop("#"), "run": names, **columns}
    losses = [
        {
            "sentence": sentence,
            "layers": [{"layer": each.layer, "cells": layer_cells(each)} for each in run.layers],
        }
        for run, sentence in loss_sentences(runs)
    ]
    return {
        "title": title,
        "titles": list(columns),
        "rows": [list(row) for row in zip(*columns.values(), strict=True)],
        "networks": [run.network for run in runs],
        "notes": notes,
        "losses": losses,
    }
