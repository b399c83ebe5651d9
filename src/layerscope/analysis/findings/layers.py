"""Findings about how the time of a typical inference is shared out."""

from collections.abc import Iterator

import numpy as np

from layerscope.analysis.findings.backends import fallen_layers
from layerscope.analysis.findings.subject import Finding, Layer, Subject, middle
from layerscope.text import duration
from layerscope.trace.model import Timing

_DOMINANT_SHARE, _DOMINANT_SHARE_IF_ALONE = 0.5, 0.25
_FEWEST_TO_COMPARE = 3
_FAR_BELOW, _INEFFICIENCY_SHARE, _MOST_INEFFICIENT = 3, 0.03, 3
_OUTSIDE_SHARE, _OUTSIDE_NS = 0.1, 50_000


def dominant(subject: Subject) -> Iterator[Finding]:
    timed = [layer for layer in subject.working if layer.timing != Timing.QUEUE]
    if len(subject.working) < 2 or not timed or not subject.has_all_layers:
        return
    first, *others = sorted(timed, key=lambda layer: -layer.time_ns)
    next_ns = others[0].time_ns if others else 0
    share, is_alone = subject.share(first.time_ns), first.time_ns >= 2 * next_ns
    # Of two layers, one always has half.
    stands_out = share >= _DOMINANT_SHARE and len(others) > 1
    if (stands_out or (share >= _DOMINANT_SHARE_IF_ALONE and is_alone)) and first not in fallen_layers(
        subject
    ):
        runner_up = f"; the next takes {duration(next_ns)}" if others else ""
        message = (
            f"{subject.label(first)} dominates: {subject.cost(first.time_ns)}{runner_up}. "
            "Start there: try a smaller shape, a narrower data type or another backend."
        )
        yield subject.finding("dominant-layer", message, first.time_ns, layer=first.layer)


def inefficient(subject: Subject) -> Iterator[Finding]:
    alike: dict[tuple[str | None, ...], list[Layer]] = {}
    for layer in subject.working:
        if layer.macs and layer.time_ns and layer.timing != Timing.QUEUE:
            alike.setdefault((layer.operator, layer.backend, layer.data_type), []).append(layer)
    slow = []
    for layers in alike.values():
        if len(layers) >= _FEWEST_TO_COMPARE:
            rates = [(layer.macs or 0) / layer.time_ns for layer in layers]
            usual = float(middle(np.array(rates)))
            slow += [
                (round(layer.time_ns * (1 - rate / usual)), layer, rate, usual)
                for layer, rate in zip(layers, rates, strict=True)
                if rate * _FAR_BELOW <= usual
            ]
    for lost_ns, layer, rate, usual in sorted(slow, reverse=True)[:_MOST_INEFFICIENT]:
        if subject.share(lost_ns) >= _INEFFICIENCY_SHARE:
            message = (
                f"{subject.label(layer)} reaches {rate:.3g} GMAC/s, against {usual:.3g} for a usual "
                f"{layer.operator} here. That loses {subject.cost(lost_ns)}. "
                "Compare its kernels and shapes with the others'."
            )
            yield subject.finding("inefficient-layer", message, lost_ns, layer=layer.layer)


def outside_layers(subject: Subject) -> Iterator[Finding]:
    # A GPU works while the CPU does other things, so those times do not add up.
    if not subject.has_all_layers or any(layer.timing != Timing.WALL for layer in subject.layers):
        return
    outside_ns = subject.outside_ns
    if subject.working and outside_ns >= _OUTSIDE_NS and subject.share(outside_ns) >= _OUTSIDE_SHARE:
        message = (
            f"Time outside layers is {subject.cost(outside_ns)}: the runtime's own work, and the profiler's. "
            "Time a run without profiling. If the gap stays, use fewer, larger layers or a larger batch."
        )
        yield subject.finding("outside-layers", message, outside_ns)
