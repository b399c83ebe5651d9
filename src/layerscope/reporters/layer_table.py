"""The report's table of layers: which to show, in what order, and their lines."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.text import (
    aligned,
    counted,
    duration,
    fitted,
    layer_labels,
    percent,
    printable,
    room_for_names,
    shortened,
    significant,
)
from layerscope.trace.model import Role, Timing

_INDENT = "  "
_BAR_WIDTH, _EIGHTHS = 10, " ▏▎▍▌▋▊▉"
_FULL_BAR_SHARE = 0.1  # A full bar is at least this share, so that small costs look small.
_SORT_KEYS: dict[str, Callable[[LayerSummary], Any]] = {
    "cost": lambda layer: -layer.self_ns if layer.share is not None else 1,
    "p90": lambda layer: -(layer.stats.p90_ns or 0) if layer.share is not None else 1,
    "order": lambda layer: layer.layer,
    "name": lambda layer: layer.name,
    "backend": lambda layer: layer.backend or "",
    "operator": lambda layer: layer.operator or "",
}


class Selection(NamedTuple):
    """`top` is a number of layers, or None for as many as fit the screen."""

    show_all: bool = False
    top: int | None = None
    sort: str = "cost"
    match: str = ""

    @property
    def folds(self) -> bool:
        return not self.show_all and not self.match


def layer_lines(layers: Sequence[LayerSummary], selection: Selection, room: int, width: int) -> list[Text]:
    """Takes `room` lines at most, unless the selection asks for more."""
    chosen = [layer for layer in layers if layer.matches(selection.match)]
    if not chosen:
        return [Text(f"{_INDENT}No layer matches {printable(selection.match)}.")] if layers else []
    chosen.sort(key=_SORT_KEYS[selection.sort])
    shown, folded = _fold(chosen, selection, room)

    columns = _columns(shown)
    figures = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    figures += [[""] * (len(columns) - 1) + [percent(share) if share else ""] for share in folded.values()]
    name_width = room_for_names(figures, width - len(_INDENT) - 1 - _BAR_WIDTH)
    names = ["layer", *_labels(layers, shown, None if selection.show_all else name_width), *folded]
    rows = [[name, *cells] for name, cells in zip(names, figures, strict=True)]
    header, *lines = aligned(rows, right=range(1, len(columns) + 1))

    shares = [*(layer.share or 0 for layer in shown), *folded.values()]
    largest = max(_FULL_BAR_SHARE, *shares)
    styles = [""] * len(shown) + ["dim"] * len(folded)
    return [Text(_INDENT + header, "bold")] + [
        Text.assemble((_INDENT + line, style), (_bar(share / largest), "cyan"))
        for line, share, style in zip(lines, shares, styles, strict=True)
    ]


def _fold(
    layers: list[LayerSummary], selection: Selection, room: int
) -> tuple[list[LayerSummary], dict[str, float]]:
    """Returns the layers that get a line, and the title and share of each line that stands for several."""
    constants, limit = [], selection.top or len(layers)
    if selection.folds:
        constants = [layer for layer in layers if layer.role == Role.CONSTANT]
        layers = [layer for layer in layers if layer.role != Role.CONSTANT]
        free_lines = room - 2 if constants else room - 1
        limit = selection.top or (free_lines if len(layers) <= free_lines else free_lines - 1)
    rest = layers[limit:]
    groups = {f"{len(rest):,} more (--all)": rest, counted(len(constants), "constant"): constants}
    folded = {title: sum(layer.share or 0 for layer in group) for title, group in groups.items() if group}
    return layers[:limit], folded


def _labels(layers: Sequence[LayerSummary], shown: Sequence[LayerSummary], width: int | None) -> list[str]:
    if width is None:
        return [layer.label for layer in shown]
    # Old event logs name a layer after its workload, and this ending would crowd out what tells them apart.
    names = {layer.layer: printable(layer.name.removesuffix("Workload_Execute")) for layer in layers}
    labels = layer_labels(names, width)
    return [fitted(labels[layer.layer], width) for layer in shown]


def _columns(layers: Sequence[LayerSummary]) -> dict[str, list[str]]:
    columns = {
        "backend": [_backend(layer) for layer in layers],
        "median": [_time(layer, layer.stats.median_ns) for layer in layers],
        "p90": [_time(layer, layer.stats.p90_ns) for layer in layers],
    }
    if any(layer.self_ns != layer.stats.total_ns for layer in layers):
        columns["self"] = [_time(layer, _mean_self(layer)) for layer in layers]
    rates = [layer.macs_per_second for layer in layers]
    if any(rates):
        columns["GMAC/s"] = [significant(rate, 1e9) if rate else "" for rate in rates]
    columns["share"] = [_share(layer) for layer in layers]
    return columns


def _bar(length: float) -> str:
    whole, part = divmod(round(min(length, 1) * _BAR_WIDTH * 8), 8)
    return f" {'█' * whole}{_EIGHTHS[part]}".rstrip()


def _backend(layer: LayerSummary) -> str:
    return shortened((layer.backend or "-").removesuffix("ExecutionProvider"), 12)


def _mean_self(layer: LayerSummary) -> float | None:
    stats = layer.stats
    return stats.mean_ns * layer.self_ns / stats.total_ns if stats.mean_ns else stats.mean_ns


def _time(layer: LayerSummary, ns: float | None) -> str:
    return "-" if ns is None or layer.timing == Timing.QUEUE else duration(ns)


def _share(layer: LayerSummary) -> str:
    if layer.role == Role.WAIT:
        return "waiting"
    if layer.timing == Timing.QUEUE:
        return "untimed"
    return percent(layer.share) if layer.share is not None and layer.stats.count else "-"
