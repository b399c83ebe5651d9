"""The report's table of layers: which to show, in what order, and their lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from layerscope.analysis.layer_summary import LayerSummary
from layerscope.text import counted, duration, printable, shortened, significant
from layerscope.trace.model import Role, Timing

_BAR_WIDTH, _EIGHTHS = 10, " ▏▎▍▌▋▊▉"
_FULL_BAR_SHARE = 0.1  # at least, so that small costs look small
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
    match: str = ""  # in the name, operator or backend, in any case

    def matches(self, layer: LayerSummary) -> bool:
        texts = layer.name, layer.operator or "", layer.backend or ""
        return any(self.match.casefold() in text.casefold() for text in texts)


def layer_lines(
    layers: Sequence[LayerSummary], selection: Selection, room: int, width: int
) -> Iterator[Text]:
    """Takes `room` lines at most, unless the selection asks for more."""
    chosen = sorted(filter(selection.matches, layers), key=_SORT_KEYS[selection.sort])
    if not chosen:
        yield from [Text(f"  No layer matches {printable(selection.match)}.")] * bool(layers)
        return
    folds = not selection.show_all and not selection.match
    constants = [layer for layer in chosen if folds and layer.role == Role.CONSTANT]
    others = [layer for layer in chosen if not (folds and layer.role == Role.CONSTANT)]
    limit = selection.top or (room - 1 - bool(constants) if folds else len(others))
    limit -= len(others) > limit and not selection.top
    shown, tail = others[:limit], others[limit:]

    # Old event logs name a layer after its workload, and this ending would crowd out what tells them apart.
    suffix = "Workload_Execute" if folds else ""
    uses = Counter(layer.name for layer in layers)
    names = [
        printable(layer.name.removesuffix(suffix))
        + f" #{layer.layer - layers[0].layer + 1}" * (uses[layer.name] > 1)
        for layer in shown
    ]
    columns = {
        "backend": [_backend(layer) for layer in shown],
        "median": [_time(layer, layer.stats.median_ns) for layer in shown],
        "p90": [_time(layer, layer.stats.p90_ns) for layer in shown],
    }
    if any(layer.self_ns != layer.stats.total_ns for layer in shown):
        columns["self"] = [_time(layer, _mean_self(layer)) for layer in shown]
    if any(layer.macs_per_second for layer in shown):
        columns["GMAC/s"] = [
            significant(rate / 1e9) if (rate := layer.macs_per_second) else "" for layer in shown
        ]
    sizes = [max(map(cell_len, [title, *cells])) for title, cells in columns.items()]
    longest = max(map(cell_len, names), default=0)
    beside_names = sum(size + 2 for size in sizes) + len("    100.0% ") + _BAR_WIDTH
    name_width = min(max(longest, 24), 60 if selection.show_all else max(width - beside_names, 16))

    def line(name: str, cells: Sequence[str], share: str) -> str:
        figures = "".join(
            " " * (size + 2 - cell_len(cell)) + cell for size, cell in zip(sizes, cells, strict=True)
        )
        if not selection.show_all or cell_len(name) <= name_width:
            name = set_cell_size(shortened(name, name_width), name_width)
        return f"  {name}{figures}{share:>8}".rstrip()

    def with_bar(text: str, share: float | None, style: str = "") -> Text:
        whole, part = divmod(round(min((share or 0) / largest, 1) * _BAR_WIDTH * 8), 8)
        bar = ("█" * whole + _EIGHTHS[part]).rstrip()
        return Text.assemble((text, style), (" " * bool(bar) + bar, "cyan"))

    groups = [(tail, f"{len(tail):,} more (--all)"), (constants, counted(len(constants), "constant"))]
    folded = [(title, sum(layer.share or 0 for layer in group)) for group, title in groups if group]
    largest = max(_FULL_BAR_SHARE, *(layer.share or 0 for layer in shown), *(share for _, share in folded))
    yield Text(line("layer", list(columns), "share"), "bold")
    for layer, name, *cells in zip(shown, names, *columns.values(), strict=True):
        yield with_bar(line(name, cells, _share(layer)), layer.share)
    for title, share in folded:
        yield with_bar(line(title, [""] * len(sizes), f"{share:.1%}" if share else ""), share, "dim")


def _backend(layer: LayerSummary) -> str:
    return printable(shortened((layer.backend or "-").removesuffix("ExecutionProvider"), 12))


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
    return f"{layer.share:.1%}" if layer.share is not None and layer.stats.count else "-"
