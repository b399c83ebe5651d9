"""The report's table of layers: which to show, in what order, and their lines."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from layerscope.analysis.layer_summary import LayerSummary, Total
from layerscope.analysis.rating import have_limits
from layerscope.reporters import report_wording as wording
from layerscope.reporters.selection import Selection
from layerscope.text import (
    aligned,
    byte_size,
    counted,
    duration,
    fitted,
    layer_labels,
    percent,
    printable,
    quantity,
    room_for_names,
    shapes_text,
    shortened,
    significant,
)
from layerscope.trace.load import backend_named
from layerscope.trace.model import Role, Timing

Columns = dict[str, list[str]]

_INDENT = "  "
_BAR_WIDTH, _EIGHTHS = 10, " ▏▎▍▌▋▊▉"
_FULL_BAR_SHARE = 0.1  # A full bar is at least this share, so that small costs look small.
_WANTED_NAME_WIDTH, _NARROWEST_NAME = 24, 12
# Columns that give way to the names in a narrow terminal, in this order.
_OPTIONAL_COLUMNS = ("p90", "bar", "operator", "type", "self", "backend")
_SORT_KEYS: dict[str, Callable[[LayerSummary], Any]] = {
    "cost": lambda layer: -layer.self_ns if layer.share is not None else 1,
    "size": lambda layer: (-(layer.macs or 0), -(layer.weight_bytes or 0), -(layer.activation_bytes or 0)),
    "gain": lambda layer: (-layer.most_gain_ns, -layer.self_ns),
    # A costly layer that is at its limit must not be hidden behind many that hardly count.
    "gain or cost": lambda layer: (
        -max(layer.most_gain_ns, (layer.typical_self_ns or 0) / 10),
        -layer.self_ns,
    ),
    "p90": lambda layer: -(layer.stats.p90_ns or 0) if layer.share is not None else 1,
    "order": lambda layer: layer.layer,
    "name": lambda layer: layer.name,
    "backend": lambda layer: layer.backend or "",
    "operator": lambda layer: layer.operator or "",
}


class LayerTable(NamedTuple):
    """Makes tables that take `room` lines at most, unless the selection asks for more."""

    selection: Selection
    room: int
    width: int

    def of_layers(self, layers: Sequence[LayerSummary], name_suffix: str = "") -> list[Text]:
        selection = self.selection
        chosen = [layer for layer in layers if layer.matches(selection.match)]
        if not chosen:
            return [Text(f"{_INDENT}No layer matches {printable(selection.match)}.")]
        has_times = any(layer.stats.count for layer in layers)
        usual_order = "gain or cost" if have_limits(layers) else "cost" if has_times else "size"
        chosen.sort(key=_SORT_KEYS[selection.sort or usual_order])
        constants = []
        if selection.folds:
            constants = [layer for layer in chosen if layer.role == Role.CONSTANT]
            chosen = [layer for layer in chosen if layer.role != Role.CONSTANT]
        shows_sizes = selection.sizes or not has_times
        most = [] if shows_sizes else chosen[: self._limit(len(chosen), 0)]
        limit = self._limit(len(chosen), len(self._footnote_lines(most)) + (1 if constants else 0))
        shown, rest = chosen[:limit], chosen[limit:]
        below = [] if shows_sizes else self._footnote_lines(shown)

        columns = _size_columns(shown, has_times) if shows_sizes else _time_columns(shown)
        folded = {f"{len(rest):,} more (--all)": rest, counted(len(constants), "constant"): constants}
        folded_shares = {text: sum(each.share or 0 for each in some) for text, some in folded.items() if some}
        suffix = "" if selection.show_all else name_suffix
        names = {layer.layer: printable(layer.name.removesuffix(suffix)) for layer in layers}
        shares = {layer.layer: layer.share or 0 for layer in shown}
        return self._lines("layer", names, shares, columns, folded_shares) + below

    def of_totals(self, totals: Sequence[Total], inferences: int) -> list[Text]:
        """`inferences` is 0 if the totals are not those of whole inferences."""
        match = self.selection.match
        totals = [total for total in totals if match.casefold() in (total.name or "").casefold()]
        if not totals:
            return [Text(f"{_INDENT}No {self.selection.by} matches {printable(match)}.")] if match else []
        limit = self._limit(len(totals), 0)
        shown, rest = totals[:limit], totals[limit:]
        columns = {"layers": [f"{total.layers:,}" for total in shown], **_macs_and_weights(shown)}
        if any(total.total_ns for total in shown):
            times = [duration(total.total_ns / max(inferences, 1)) for total in shown]
            columns["mean" if inferences else "total"] = times
            columns["share"] = [percent(total.share) for total in shown]
        names = {index: printable(total.name or "unknown") for index, total in enumerate(shown)}
        shares = {index: total.share for index, total in enumerate(shown)}
        folded = {f"{len(rest):,} more (--all)": sum(total.share for total in rest)} if rest else {}
        return self._lines(self.selection.by or "", names, shares, columns, folded)

    def _limit(self, count: int, other_lines: int) -> int:
        """Returns how many of `count` rows get a line of their own."""
        if self.selection.top or not self.selection.folds:
            return self.selection.top or count
        free_lines = self.room - 1 - other_lines
        return count if count <= free_lines else max(free_lines - 1, 1)

    def _footnote_lines(self, layers: Sequence[LayerSummary]) -> list[Text]:
        notes = [printable(f"{mark} Over 100%: {reason}.") for reason, mark in _footnotes(layers).items()]
        lines = [line for note in notes for line in textwrap.wrap(note, self.width - len(_INDENT))]
        return [Text(_INDENT + line, "dim") for line in lines]

    def _lines(
        self,
        title: str,
        names: Mapping[int, str],
        shares: Mapping[int, float],
        columns: Columns,
        folded: Mapping[str, float],
    ) -> list[Text]:
        """`shares` and `columns` have the rows that are shown. `folded` has lines that stand for several."""
        full_labels = layer_labels(names)
        longest = max(map(len, [title, *folded, *(full_labels[row] for row in shares)]))
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        for name, cells in columns.items():
            cells += [percent(share) if share and name == "share" else "" for share in folded.values()]
        columns, name_width = self._fit(columns, min(longest, _WANTED_NAME_WIDTH))
        has_bar = columns.pop("bar", None) is not None

        shown = [full_labels[row] for row in shares]
        if not self.selection.show_all:
            labels = layer_labels(names, name_width)
            shown = [fitted(labels[row], name_width) for row in shares]
        rows = [[title, *columns], *map(list, zip([*shown, *folded], *columns.values(), strict=True))]
        header, *lines = aligned(rows, right=range(1, len(columns) + 1))
        all_shares = [*shares.values(), *folded.values()]
        largest = max(_FULL_BAR_SHARE, *all_shares)
        table = [Text(_INDENT + header, "bold")]
        for index, (line, share) in enumerate(zip(lines, all_shares, strict=True)):
            style = "" if index < len(shares) else "dim"
            bar = _bar(share / largest) if has_bar else ""
            table.append(Text.assemble((_INDENT + line, style), (bar, "cyan")))
        return table

    def _fit(self, columns: Columns, wanted_width: int) -> tuple[Columns, int]:
        """Returns the columns that leave room for the names, with one for the bar, and that room."""
        if "share" in columns:
            columns = columns | {"bar": [" " * (_BAR_WIDTH - 1)]}

        def room() -> int:
            widest = [max([title, *cells], key=len) for title, cells in columns.items()]
            return room_for_names([widest], self.width - len(_INDENT), least=0)

        has_one_backend = len(set(filter(None, columns.get("backend", ())))) == 1
        for title in ("backend", *_OPTIONAL_COLUMNS) if has_one_backend else _OPTIONAL_COLUMNS:
            if not self.selection.show_all and room() < wanted_width:
                columns.pop(title, None)
        return columns, max(room(), _NARROWEST_NAME)


def _footnotes(layers: Sequence[LayerSummary]) -> dict[str, str]:
    """Gives a mark to each reason why a layer is faster than its limit."""
    reasons = dict.fromkeys(layer.rating.reason for layer in layers if layer.rating and layer.rating.reason)
    return {reason: "*" * number for number, reason in enumerate(reasons, 1)}


def _time_columns(layers: Sequence[LayerSummary]) -> Columns:
    columns = {"backend": [_backend(layer) for layer in layers], **_typical_time(layers)}
    if any(layer.stats.p90_ns is not None for layer in layers):
        columns["p90"] = [_time(layer, layer.stats.p90_ns) for layer in layers]
    if any(layer.self_ns != layer.stats.total_ns for layer in layers):
        columns["self"] = [_time(layer, _mean_self(layer)) for layer in layers]
    columns["GMAC/s"] = [_billions(layer.macs_per_second) for layer in layers]
    if have_limits(layers):
        columns["GB/s"] = [_billions(layer.bytes_per_second) for layer in layers]
        footnotes = _footnotes(layers)
        columns["of limit"] = [_marked_share_of_bound(layer, footnotes) for layer in layers]
        columns["gain"] = [duration(layer.rating.gain_ns) if layer.rating else "" for layer in layers]
    else:
        columns["of best"] = [f"{each.rating.share_of_bound:.0%}" if each.rating else "" for each in layers]
    columns["share"] = [wording.share_of(layer) for layer in layers]
    return columns


def _size_columns(layers: Sequence[LayerSummary], has_times: bool) -> Columns:
    is_in_names = all((layer.operator or "") in layer.name[:_WANTED_NAME_WIDTH] for layer in layers)
    return {
        "operator": [] if is_in_names else [shortened(layer.operator or "", 16) for layer in layers],
        "output": [shortened(shapes_text((layer.output_shapes or [])[:1]), 18) for layer in layers],
        "type": [shortened(layer.data_type or "", 10) for layer in layers],
        **_macs_and_weights(layers),
        "activ.": [byte_size(each.activation_bytes) if each.activation_bytes else "" for each in layers],
        **(_typical_time(layers) if has_times else {}),
    }


def _macs_and_weights(rows: Sequence[LayerSummary | Total]) -> Columns:
    return {
        "MACs": [quantity(row.macs) if row.macs else "" for row in rows],
        "weights": [byte_size(row.weight_bytes) if row.weight_bytes else "" for row in rows],
    }


def _typical_time(layers: Sequence[LayerSummary]) -> Columns:
    title = "mean"
    if any(layer.stats.median_ns is not None for layer in layers):
        title = "median" if any(layer.stats.p90_ns is not None for layer in layers) else "time"
    return {title: [_time(layer, layer.typical_ns) for layer in layers]}


def _bar(length: float) -> str:
    whole, part = divmod(round(min(length, 1) * _BAR_WIDTH * 8), 8)
    return f" {'█' * whole}{_EIGHTHS[part]}".rstrip()


def _backend(layer: LayerSummary) -> str:
    return shortened(backend_named(layer.backend).short_name or layer.backend or "-", 12)


def _billions(rate: float | None) -> str:
    if not rate:
        return ""
    return significant(rate, 1e9) if rate >= 1e7 else "<0.01"


def _marked_share_of_bound(layer: LayerSummary, footnotes: Mapping[str, str]) -> str:
    mark = footnotes.get(layer.rating.reason or "", "") if layer.rating else ""
    # The space lines the figures up, since the other words are a letter longer.
    return mark + wording.share_of_bound(layer).replace("memory", " memory")


def _mean_self(layer: LayerSummary) -> float | None:
    stats = layer.stats
    return stats.mean_ns * layer.self_ns / stats.total_ns if stats.mean_ns else stats.mean_ns


def _time(layer: LayerSummary, ns: float | None) -> str:
    return "-" if ns is None or layer.timing == Timing.QUEUE else duration(ns)
