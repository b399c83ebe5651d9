"""The sentences and table rows of a comparison, which the terminal and Markdown share. All is plain text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
from layerscope.analysis.diff.repeats import NetworkSide
from layerscope.analysis.diff.statistics import MEAN, MEDIAN, P10
from layerscope.text import counted, duration, layer_labels, percent, shortened
from layerscope.trace.load import name_parts
from layerscope.trace.model import Role

_MOST_ROWS, _FEWEST_ROWS, _MOST_REASONS = 20, 5, 10
_TOO_LARGE_FOR_PERCENT = 19
_NEGLIGIBLE = "negligible"
_GATE = {
    Outcome.PASS: "Gate passed",
    Outcome.UNSURE: "Gate passed, but the pass is not proven",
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
    if time.before_ns is None and time.after_ns is None:
        return ""
    if time.relative is None or not time.before_ns:
        return ("-" if time.change_ns < 0 else "+") + duration(abs(time.change_ns))
    if time.relative >= _TOO_LARGE_FOR_PERCENT:
        spread = "" if time.margin_ns is None else f" ±{time.margin_ns / time.before_ns:,.0f}x"
        return f"{1 + time.relative:,.0f}x{spread}"
    if time.margin_ns is None:
        return f"{round(100 * time.relative):+}%"
    margin = time.margin_ns / time.before_ns
    digits = 1 if margin < 0.0995 and abs(time.relative) < 0.995 else 0
    return f"{time.relative:+.{digits}%} ±{margin:.{digits}%}"


def sources(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {counted(len(names) - 1, 'more run')}"


def _from_to(time: Change) -> str:
    return f"{_time(time.before_ns)} to {_time(time.after_ns)} ({_change(time)})"


def headline(network: NetworkChange) -> str:
    time = network.time
    if time.before_ns is not None and time.after_ns is not None:
        return f"{network.verdict}, {network.statistic} {_from_to(time)}"
    if network.before and network.after:
        return "cannot be compared"
    took = time.before_ns if network.before else time.after_ns
    side = "BEFORE" if network.before else "AFTER"
    return f"only in {side}, " + ("with no whole inference" if took is None else f"at {duration(took)}")


def overall(comparison: Comparison) -> str | None:
    """One line on all the networks, if there are several."""
    if len(comparison.networks) < 2:
        return None
    return f"In all: {_tally(network.verdict for network in comparison.networks)}."


def _tally(words: Iterable[str]) -> str:
    counts = Counter(words)
    return ", ".join(f"{counts[word]:,} {word}" for word in (*Verdict, _NEGLIGIBLE) if counts[word])


def verdict_word(layer: LayerChange) -> str:
    return _NEGLIGIBLE if layer.is_negligible else layer.verdict


def details(network: NetworkChange) -> Iterator[str]:
    before, after = network.before, network.after
    if before and after and before.inferences and after.inferences:
        others = [
            f"{name} {_from_to(time)}" for name, time in network.latency.items() if name != network.statistic
        ]
        if others and max(before.inferences, after.inferences) > 1:
            yield f"Also: {'; '.join(others)}."
        yield f"{_evidence(before)} against {_evidence(after)}."
        yield from _differences(network, before, after)
    for title, side in (("BEFORE", before), ("AFTER", after)):
        if side and side.failed:
            failed = f"{counted(side.failed, 'inference')} failed in {title} ({percent(side.failed_share)})"
            yield f"{failed}. Failed inferences are not in these times."
        if side and side.cpu_wait_share:
            yield f"{title} waited for a CPU for {percent(side.cpu_wait_share)} of the time."
    yield from network.notes
    if network.outside_layers:
        kind = {P10: "10th percentiles", MEDIAN: "medians", MEAN: "means"}[network.layer_statistic]
        yield f"Layers, by their {kind}: {_tally(map(verdict_word, network.layers))}."


def _evidence(side: NetworkSide) -> str:
    return f"{counted(side.inferences, 'inference')} in {counted(side.runs, 'run')}"


def _differences(network: NetworkChange, before: NetworkSide, after: NetworkSide) -> Iterator[str]:
    for subject, old, new in (
        ("input shapes", before.input_shapes, after.input_shapes),
        ("data types of the inputs", before.input_types, after.input_types),
        ("data types of the layers", before.data_types, after.data_types),
    ):
        if old and new and old != new:
            yield f"The {subject} differ: {shortened(old, 80)} in BEFORE, and {shortened(new, 80)} in AFTER."
    if before.median_size and after.median_size and before.median_size != after.median_size:
        yield (
            f"The input shapes differ: their median size is {before.median_size:,} in BEFORE, "
            f"and {after.median_size:,} in AFTER."
        )
    if before.is_cold != after.is_cold:
        title = "BEFORE" if before.is_cold else "AFTER"
        yield f"{title} has only first inferences, which include one-off work."
    if network.is_unprofiled:
        yield "The latency was measured with the profiler off, and the layers with it on."
    elif before.profiler_cost_ns or after.profiler_cost_ns:
        yield (
            f"The latency leaves out the profiler's own cost, which is about "
            f"{duration(before.profiler_cost_ns)} in BEFORE and {duration(after.profiler_cost_ns)} in AFTER."
        )


def layer_notes(layer: LayerChange) -> str:
    notes = [layer.note] if layer.note else []
    if layer.changed_backend:
        notes.append(f"{layer.before_backend} to {layer.after_backend}")
    elif layer.fell_back:
        notes.append(f"on {layer.after_backend}")
    if layer.before_name != layer.name and not name_parts(layer.before_name or "").is_placeholder:
        notes.append(f"was {layer.before_name}")
    return "; ".join(notes)


def rows(network: NetworkChange, every_layer: bool = False, name_width: int | None = None) -> list[Row]:
    """The layers that changed, largest change first, then one row for each kind of the others.

    Where the comparison has sets of layers, those take the place of the layers.
    """
    if network.outside_layers is None:
        return []
    layers = network.layer_sets or network.layers
    labels = _labels(layers, name_width)
    shown = range(len(layers)) if every_layer else _most_telling(layers)
    table = [_row(labels[position], layers[position]) for position in shown]
    rest, other = defaultdict(list), "more set" if network.layer_sets else "more layer"
    for position in sorted(set(range(len(layers))) - set(shown)):
        layer = layers[position]
        noun = "constant" if layer.role == Role.CONSTANT else other
        rest[noun, layer.verdict].append(layer)
    for (noun, verdict), alike in rest.items():
        before = None if verdict == Verdict.ADDED else sum(each.time.before_ns or 0 for each in alike)
        after = None if verdict == Verdict.REMOVED else sum(each.time.after_ns or 0 for each in alike)
        total = LayerChange("", verdict, Change(before, after), _explained(alike))
        table.append(_row(f"({counted(len(alike), noun)})", total))
    in_layers = _explained(layers)
    explains = _share(None if in_layers is None else 1 - in_layers)
    outside = network.outside_layers
    if outside.before_ns or outside.after_ns:
        times = _time(outside.before_ns), _time(outside.after_ns), _change(outside)
        table.append(Row("(outside layers)", *times, explains, ""))
    return table


def _labels(layers: Sequence[LayerChange], width: int | None) -> list[str]:
    """A layer has the label that the report of AFTER gives it, or of BEFORE if it was removed."""
    if all(layer.before_layer is None and layer.after_layer is None for layer in layers):
        return list(layer_labels(dict(enumerate(layer.name for layer in layers)), width).values())
    old = {each.before_layer: each.before_name or "" for each in layers if each.before_layer is not None}
    new = {each.after_layer: each.name for each in layers if each.after_layer is not None}
    old_labels, new_labels = layer_labels(old, width), layer_labels(new, width)
    labels = []
    for layer in layers:
        if layer.after_layer is not None and new[layer.after_layer] == layer.name:
            labels.append(new_labels[layer.after_layer])
        elif layer.before_layer is not None and old[layer.before_layer] == layer.name:
            labels.append(old_labels[layer.before_layer])
        else:  # a layer that only a later run has
            labels.append(layer.name)
    return labels


def _most_telling(layers: Sequence[LayerChange]) -> list[int]:
    def has_changed(layer: LayerChange) -> bool:
        return layer.verdict != Verdict.SAME or layer.changed_backend

    ranks = {
        position: (not layer.fell_back, not has_changed(layer), -abs(layer.time.change_ns))
        for position, layer in enumerate(layers)
        if layer.role != Role.CONSTANT or layer.verdict in (Verdict.SLOWER, Verdict.FASTER)
    }
    count = len([position for position in ranks if has_changed(layers[position])])
    return sorted(ranks, key=ranks.__getitem__)[: min(max(count, _FEWEST_ROWS), _MOST_ROWS)]


def _explained(layers: Sequence[LayerChange]) -> float | None:
    shares = [layer.explains for layer in layers if layer.explains is not None]
    return sum(shares) if shares else None


def _share(share: float | None) -> str:
    return "" if share is None else f"{round(100 * share)}%"


def _row(label: str, layer: LayerChange) -> Row:
    times = _time(layer.time.before_ns), _time(layer.time.after_ns), _change(layer.time)
    return Row(label, *times, _share(layer.explains), verdict_word(layer), layer_notes(layer))


def warnings(comparison: Comparison) -> Iterator[str]:
    for source, problem in comparison.problems:
        yield f"{source}: {problem.message}"
    for fallback in comparison.new_fallbacks:
        yield f"New fallback: {fallback.backend} refuses {fallback.operator}: {fallback.reason}"
    alone = {each.verdict for each in comparison.networks if not (each.group or (each.before and each.after))}
    if len(alone) == 2:
        yield (
            "Some networks are not paired, as their names differ or they have too few layers in common. "
            "--however-unlike pairs them anyway."
        )
    if not comparison.networks:
        yield "Neither side has a network, so there is nothing to compare."


def gate_lines(decision: Decision) -> tuple[str, list[str]]:
    reasons = list(decision.reasons[:_MOST_REASONS])
    if more := len(decision.reasons) - len(reasons):
        reasons.append(f"And {more:,} more.")
    return _GATE[decision.outcome], reasons
