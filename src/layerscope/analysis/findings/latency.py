"""Findings about how inferences differ over a run: a slow start, drift and outliers."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.findings.subject import Finding, Layer, Subject, middle
from layerscope.text import counted, duration
from layerscope.trace.model import Role, Timing

_SLOW_START, _SLOW_START_NS = 1.5, 200_000
_FEWEST_FOR_DRIFT, _PARTS, _DRIFT = 20, 5, 0.1
_FEWEST_FOR_OUTLIERS, _OUTLIER, _OUTLIER_NS = 8, 1.25, 100_000
# Six standard deviations, as median absolute deviations.
_OUTLIER_DEVIATIONS = 9
# Enough inferences to tell which layer is to blame.
_SAMPLE = 200


def _culprit(subject: Subject, extra_ns: NDArray[np.number], total_ns: float) -> Layer | None:
    """The layer that holds most of an inference's extra time, if one does."""
    if not subject.layers:
        return None
    # Waiting for a GPU is an effect, unless its kernels were not timed.
    blameless = Role.WAIT if any(layer.timing == Timing.KERNELS for layer in subject.layers) else None
    for index in map(int, np.argsort(extra_ns)[::-1]):
        if extra_ns[index] < total_ns / 2:
            break
        if subject.layers[index].role != blameless:
            return subject.layers[index]
    return None


def _usual_costs(subject: Subject, inferences: NDArray[np.intp]) -> NDArray[np.float64]:
    return middle(subject.costs_in(inferences[:: max(len(inferences) // _SAMPLE, 1)]))


def slow_first_run(subject: Subject) -> Iterator[Finding]:
    durations = subject.durations_ns
    if len(durations) < 2:
        return
    later = np.arange(min(max(subject.warmup, 1), len(durations) - 1), len(durations))
    first_ns, usual_ns = int(durations[0]), round(float(middle(durations[later])))
    extra_ns = first_ns - usual_ns
    # Where later inferences are often as slow, being first is not the cause.
    is_rare = np.count_nonzero(durations[later] >= first_ns - extra_ns / 4) <= len(later) // 20
    if first_ns >= _SLOW_START * usual_ns > 0 and extra_ns >= _SLOW_START_NS and is_rare:
        layer = _culprit(
            subject, subject.costs_in(np.array([0]))[:, 0] - _usual_costs(subject, later), extra_ns
        )
        message = (
            f"The first inference took {duration(first_ns)}, {duration(extra_ns)} more than later ones"
            f"{f', mostly in {subject.label(layer)}' if layer else ''}. It prepares weights and memory: "
            "run one at start-up, before the first that matters."
        )
        yield subject.once("slow-first-run", message, extra_ns, layer, inference=0)


def drift_and_outliers(subject: Subject) -> Iterator[Finding]:
    # A slow first inference has its own finding, whether or not it counts as warm-up.
    steady = np.arange(max(subject.warmup, 1), len(subject.durations_ns))
    if len(steady) < _FEWEST_FOR_OUTLIERS:
        return
    reference = steady
    if len(steady) >= _FEWEST_FOR_DRIFT:
        parts = np.array_split(steady, _PARTS)
        for finding in _drift(subject, parts):
            yield finding
            reference = max(parts, key=lambda part: float(middle(subject.durations_ns[part])))
    yield from _outliers(subject, steady, reference)


def _drift(subject: Subject, parts: list[NDArray[np.intp]]) -> Iterator[Finding]:
    ordered = [np.sort(subject.durations_ns[part]) for part in parts]
    # Lower quartiles, which a spell of other work on the machine hardly moves.
    levels = np.array([times[len(times) // 4] for times in ordered])
    first_ns, last_ns = int(levels[0]), int(levels[-1])
    change_ns = last_ns - first_ns
    fast, slow = (ordered[0], ordered[-1]) if change_ns > 0 else (ordered[-1], ordered[0])
    is_apart = fast[len(fast) * 3 // 4] < slow[len(slow) // 4]
    goes_one_way = np.all(np.diff(levels) * np.sign(change_ns) >= -abs(change_ns) / 3)
    if not (abs(change_ns) >= _DRIFT * min(first_ns, last_ns) > 0 and is_apart and goes_one_way):
        return
    grown_ns = _usual_costs(subject, parts[-1]) - _usual_costs(subject, parts[0])
    layer = _culprit(subject, grown_ns * np.sign(change_ns), abs(change_ns))
    # Throttling slows every layer, so the largest grows the most without being the cause.
    if layer and subject.share(layer.time_ns) >= 0.4:
        layer = None
    if layer:
        advice = f"Most of that is in {subject.label(layer)}: see what changes in its input."
    elif change_ns > 0:
        advice = "That is how throttling looks: check the temperature, the clock frequency and other load."
    else:
        advice = "The clock may have been ramping up: fix the frequency governor, or raise --warmup."
    lost_ns = int((levels - min(first_ns, last_ns)).clip(0) @ [len(part) for part in parts])
    message = (
        f"Inferences drift from {duration(first_ns)} to {duration(last_ns)} over the run "
        f"({change_ns / first_ns:+.0%}), which costs {duration(lost_ns)}. {advice}"
    )
    yield subject.once("drift", message, lost_ns, layer)


def _outliers(subject: Subject, steady: NDArray[np.intp], reference: NDArray[np.intp]) -> Iterator[Finding]:
    durations = subject.durations_ns
    usual_ns = round(float(middle(durations[reference])))
    deviation_ns = float(middle(np.abs(durations[reference] - usual_ns)))
    limit_ns = max(_OUTLIER * usual_ns, usual_ns + max(_OUTLIER_DEVIATIONS * deviation_ns, _OUTLIER_NS))
    slow = steady[durations[steady] > limit_ns]
    if not len(slow):
        return
    worst = slow[np.argsort(durations[slow])[::-1][:_SAMPLE]]
    extra_ns = subject.costs_in(worst) - _usual_costs(subject, reference)[:, None]
    culprits = [
        _culprit(subject, extra_ns[:, at], durations[each] - usual_ns) for at, each in enumerate(worst)
    ]
    if culprits[0]:
        where = f"mostly in {subject.label(culprits[0])}"
    elif extra_ns[:, 0].sum() < (durations[worst[0]] - usual_ns) / 2:
        where = "mostly outside layers"
    else:
        where = "across several layers"
    if culprits[0] and Counter(culprits)[culprits[0]] > max(0.75 * len(worst), 1):
        advice = "It is usually that layer: see what it allocates or waits for."
    else:
        advice = "Look for other load, or pin the process to a core."
    lost_ns = int(durations[slow].sum()) - usual_ns * len(slow)
    message = (
        f"{counted(len(slow), 'outlier')} in {len(durations):,} inferences cost {duration(lost_ns)}. "
        f"{'The worst' if len(slow) > 1 else 'It'} took {duration(int(durations[worst[0]]))} against "
        f"{duration(usual_ns)}, {where}. {advice}"
    )
    yield subject.once("outliers", message, lost_ns, culprits[0], inference=int(worst[0]))
