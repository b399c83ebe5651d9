"""The sentences and table rows of a comparison, which the terminal and Markdown share. All is plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerscope.analysis.diff import (
    Change,
    Comparison,
    Decision,
    LayerChange,
    NetworkChange,
    Outcome,
    Verdict,
)
from layerscope.analysis.diff.model import NetworkSide
from layerscope.text import counted, duration
from layerscope.trace.load import name_parts
from layerscope.trace.model import Role

MOST_ROWS, _FEWEST_ROWS, _MOST_REASONS = 20, 5, 10
_GATE = {
    Outcome.PASS: "Gate passed",
    Outcome.UNSURE: "Gate passed, but is unsure",
    Outcome.CANNOT_JUDGE: "Gate cannot judge",
    Outcome.FAIL: "Gate failed",
}


class Row(NamedTuple):
    layer: str
    before: str
    after: str
    change: str
    explains: str
    verdict: str
    note: str = ""


def _time(ns: int | None) -> str:
    return "" if ns is None else duration(ns)


def _change(time: Change) -> str:
    if time.relative is None or not time.before_ns:
        return "+-"[time.change_ns < 0] + duration(abs(time.change_ns))
    if time.margin_ns is None:
        return f"{round(100 * time.relative):+}%"
    margin = time.margin_ns / time.before_ns
    digits = int(margin < 0.0995 and abs(time.relative) < 0.995)
    return f"{time.relative:+.{digits}%} ±{margin:.{digits}%}"


def sources(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {counted(len(names) - 1, 'more run')}"


def headline(network: NetworkChange) -> str:
    time = network.time
    if time.before_ns is not None and time.after_ns is not None:
        return f"{network.verdict}, {duration(time.before_ns)} to {duration(time.after_ns)} ({_change(time)})"
    if network.before and network.after:
        return "cannot be compared"
    took = time.before_ns if network.before else time.after_ns
    side = "BEFORE" if network.before else "AFTER"
    return f"only in {side}, " + ("with no whole inference" if took is None else f"at {duration(took)}")


def details(network: NetworkChange) -> Iterator[str]:
    def evidence(side: NetworkSide) -> str:
        return f"{counted(side.inferences, 'inference')} in {counted(side.runs, 'run')}"

    if network.note:
        yield network.note
    if network.layers and network.before and network.after:
        median = network.median
        yield (
            f"{evidence(network.before)} against {evidence(network.after)}. Times are of an undisturbed "
            f"inference; the median went from {_time(median.before_ns)} to {_time(median.after_ns)}."
        )
        counts = Counter(layer.verdict for layer in network.layers)
        yield "Layers: " + ", ".join(f"{counts[each]:,} {each}" for each in Verdict if counts[each]) + "."


def rows(network: NetworkChange, every_layer: bool = False) -> list[Row]:
    """The layers that changed, largest change first, then one row for each group of the others."""
    if not network.layers:
        return []
    uses = Counter(layer.name for layer in network.layers)

    def row(layer: LayerChange, position: int) -> Row:
        name = layer.name if uses[layer.name] == 1 else f"{layer.name} #{position}"
        notes = [layer.note] if layer.note else []
        if layer.changed_backend:
            notes.append(f"{layer.before_backend} to {layer.after_backend}")
        elif layer.fell_back:
            notes.append(f"on {layer.after_backend}")
        if layer.before_name != layer.name and not name_parts(layer.before_name or "").is_placeholder:
            notes.append(f"was {layer.before_name}")
        return _row(network, name, layer.time, layer.verdict, "; ".join(notes))

    numbered = list(enumerate(network.layers, 1))
    rest: dict[tuple[str, Verdict], list[Change]] = {}
    shown = numbered if every_layer else _most_telling(numbered)
    for position in sorted({position for position, _ in numbered} - {position for position, _ in shown}):
        layer = network.layers[position - 1]
        group = "constant" if layer.role == Role.CONSTANT else "more layer"
        rest.setdefault((group, layer.verdict), []).append(layer.time)
    table = [row(layer, position) for position, layer in shown]
    for (group, verdict), times in rest.items():
        before = None if verdict == Verdict.ADDED else sum(time.before_ns or 0 for time in times)
        after = None if verdict == Verdict.REMOVED else sum(time.after_ns or 0 for time in times)
        table.append(_row(network, f"({counted(len(times), group)})", Change(before, after), verdict))
    if min(network.outside_layers.before_ns or 0, network.outside_layers.after_ns or 0) >= 0:
        table.append(_row(network, "(outside layers)", network.outside_layers, ""))
    return table


def _most_telling(numbered: list[tuple[int, LayerChange]]) -> list[tuple[int, LayerChange]]:
    def changed(layer: LayerChange) -> bool:
        return layer.verdict != Verdict.SAME or layer.changed_backend

    working = [
        (position, layer)
        for position, layer in numbered
        if layer.role != Role.CONSTANT or layer.verdict in (Verdict.SLOWER, Verdict.FASTER)
    ]
    working.sort(key=lambda each: (not each[1].fell_back, not changed(each[1]), -abs(each[1].time.change_ns)))
    count = sum(changed(layer) for _, layer in working)
    return working[: min(max(count, _FEWEST_ROWS), MOST_ROWS)]


def _row(network: NetworkChange, name: str, time: Change, verdict: str, note: str = "") -> Row:
    is_real = network.verdict in (Verdict.SLOWER, Verdict.FASTER)
    explains = f"{round(100 * time.change_ns / network.time.change_ns)}%" if is_real else ""
    return Row(name, _time(time.before_ns), _time(time.after_ns), _change(time), explains, verdict, note)


def warnings(comparison: Comparison) -> Iterator[str]:
    for source, problem in comparison.problems:
        yield f"{source}: {problem.message}"
    for fallback in comparison.new_fallbacks:
        yield f"New fallback: {fallback.backend} refuses {fallback.operator}: {fallback.reason}"
    alone = {network.verdict for network in comparison.networks if not (network.before and network.after)}
    if len(alone) == 2:
        yield "Some networks have too few layers in common to be paired. --however-unlike pairs them anyway."
    if not comparison.networks:
        yield "Neither side has a network, so there is nothing to compare."


def gate_lines(decision: Decision) -> tuple[str, list[str]]:
    reasons = list(decision.reasons[:_MOST_REASONS])
    if more := len(decision.reasons) - len(reasons):
        reasons.append(f"And {more:,} more.")
    return _GATE[decision.outcome], reasons
