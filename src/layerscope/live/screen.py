"""Lays out one page of the live screen. Names go in as plain text, never as markup."""

import textwrap
import time
from typing import NamedTuple

import numpy as np
from rich.text import Text

from layerscope.analysis.statistics import stats_of
from layerscope.text import aligned, counted, duration, fitted, percent, printable
from layerscope.trace.readers.armnn.pipe.live.views import CounterView, LayerView, NetworkView, TargetView

_LEVELS = "▁▂▃▄▅▆▇█"
_QUIET_SECONDS = 3
_ROOMY_HEIGHT = 23
_NO_NETWORK = NetworkView("(none yet)", 0, 0, 0, None, 0, [], [])


class Page(NamedTuple):
    target: TargetView
    network: NetworkView


def pages(targets: list[TargetView]) -> list[Page]:
    return [Page(target, network) for target in targets for network in target.networks or [_NO_NETWORK]]


def render(
    shown: list[Page],
    page: int,
    status: str,
    notices: list[str],
    width: int,
    height: int,
    first_layer: int = 0,
) -> Text:
    """The layers get the lines that everything else leaves."""
    top = [Text.assemble(("layerscope top", "bold"), "  ", printable(status))]
    warnings = notices[-2:]
    layers: list[LayerView] = []
    bottom: list[Text] = []
    if shown:
        target, network = shown[page]
        top += [_target_line(target), Text()]
        top += _network_table(shown, page, width, rows=max(1, height // 6))
        if network.recent_ns:
            top += [Text(), *_latency(network.recent_ns, width), Text()]
            layers = network.layers
        else:
            top += [Text(), Text("no whole inference yet", "dim")]
        bottom = _counters(target.counters, width, rows=max(1, height // 8))
        warnings = target.problems + warnings
        if network.failed:
            warnings.append(f"{counted(network.failed, 'inference')} failed, and the figures leave that out.")
        if others := sum(bool(p.target.problems) for p in shown if p.target is not target):
            warnings.append(f"There are problems in {counted(others, 'other network')}.")
    wrapped = [line for warning in warnings for line in textwrap.wrap(printable(warning), max(width, 20))]
    bottom += [Text(), Text("no loss seen", "green")] if shown and not target.problems else [Text()]
    bottom += [Text(line, "yellow") for line in wrapped[: max(2, height // 5)]]
    if height < _ROOMY_HEIGHT:
        top, bottom = list(filter(None, top)), list(filter(None, bottom))
    lines = top + _layer_table(layers, width, height - len(top) - len(bottom) - 1, first_layer) + bottom
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True).join(lines)


def _cell(text: str, width: int) -> str:
    cell = Text(printable(text[: 2 * width]))
    cell.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return cell.plain


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 or float(value).is_integer() else f"{value:.3g}"


def _target_line(target: TargetView) -> Text:
    name = fitted(target.name or "unnamed", 40)
    return Text(f"{name} (pid {target.pid}), {target.size / 1e6:,.1f} MB, {_state(target)}")


def _state(target: TargetView) -> str:
    if target.ended:
        return "ended"
    quiet = time.monotonic() - target.heard_at
    return f"quiet for {quiet:,.0f} s" if quiet > _QUIET_SECONDS else "live"


def _rate(target: TargetView, network: NetworkView) -> str:
    """A network that has stopped must not go on showing the rate that it had."""
    if not network.per_second:
        return "-"
    idle = network.idle_ns / 1e9 + time.monotonic() - target.heard_at
    has_stopped = not target.ended and idle > max(_QUIET_SECONDS, 3 / network.per_second)
    return "idle" if has_stopped else _number(network.per_second)


def _network_table(shown: list[Page], page: int, width: int, rows: int) -> list[Text]:
    title = "network" if len(shown) == 1 else f"network {page + 1} of {len(shown)}"
    table = [[f"  {title}", "inferences", "per s", "median", "p99", "incomplete"]]
    first = max(0, min(page - rows // 2, len(shown) - rows))
    has_many_targets = shown[0].target is not shown[-1].target
    for number, (target, network) in enumerate(shown[first : first + rows], first):
        name = f"{target.pid} {network.name}" if has_many_targets else network.name
        stats = stats_of(np.array(network.recent_ns, np.int64))
        times = ("-" if ns is None else duration(ns) for ns in (stats.median_ns, stats.p99_ns))
        name = f"{'>' if number == page else ' '} {fitted(name, max(width - 52, 16))}"
        table.append([name, f"{network.whole:,}", _rate(target, network), *times, f"{network.incomplete:,}"])
    heading, *lines = aligned(table, right=range(1, 6))
    return [Text(heading, "bold"), *map(Text, lines)]


def _latency(recent_ns: list[int], width: int) -> list[Text]:
    drawn = recent_ns[-width:]
    low, high = min(drawn), max(drawn)
    bars = "".join(_LEVELS[(ns - low) * (len(_LEVELS) - 1) // max(high - low, 1)] for ns in drawn)
    scale = f" of the last {len(drawn)}: {duration(low)} to {duration(high)}, latest {duration(drawn[-1])}"
    return [Text.assemble(("latency", "bold"), scale), Text(bars, "cyan")]


def _layer_table(layers: list[LayerView], width: int, rows: int, first: int) -> list[Text]:
    if not layers:
        return []
    shown = layers[first : first + max(rows, 1)]
    bar_width = width // 5
    table = [[f"layers {first + 1}-{first + len(shown)} of {len(layers):,}", "backend", "median", "share"]]
    for name, backend, median_ns, share in shown:
        figures = duration(median_ns), "queued" if share is None else percent(share)
        table.append([fitted(name, width - bar_width - 30), fitted(backend or "", 9), *figures])
    heading, *lines = aligned(table, right={2, 3})
    bars = ("━" * round((layer.share or 0) / (layers[0].share or 1) * bar_width) for layer in shown)
    with_bars = [Text.assemble(f"{line} ", (bar, "cyan")) for line, bar in zip(lines, bars, strict=True)]
    return [Text(heading, "bold"), *with_bars]


def _fastest_first(counter: CounterView) -> float:
    return -abs(1 if counter.per_second is None else counter.per_second)


def _counters(counters: list[CounterView], width: int, rows: int) -> list[Text]:
    """Those that change most come first, since not all may fit."""
    columns = max(1, width // 40)
    cells = []
    for name, units, value, per_second in sorted(counters, key=_fastest_first):
        figure = f" {_number(value)}"
        if per_second:
            figure += f" ({_number(per_second)}/s)"
        elif units and per_second is None:
            figure += f" {printable(units)}"
        cells.append(_cell(name, width // columns - 3 - len(figure)) + figure)
    if len(cells) > rows * columns:
        cells[rows * columns - 1 :] = [f"and {len(cells) - rows * columns + 1:,} more counters"]
    lines = [Text("   ".join(cells[at : at + columns])) for at in range(0, len(cells), columns)]
    return [Text(), *lines] if lines else []
