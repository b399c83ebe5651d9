"""Findings about where layers run: fallbacks, copies and waiting for a GPU."""

from collections.abc import Iterator, Sequence

from layerscope.analysis.findings.subject import Finding, Layer, Subject, total_ns
from layerscope.text import counted, duration, shortened
from layerscope.trace.load import backend_named
from layerscope.trace.model import Fallback, Role, Timing
from layerscope.trace.operators import operator_family
from layerscope.trace.runtime import BackendKind, Topic

_MOST_FALLBACKS = 3
_REASON_WIDTH = 120
_COPY_SHARE, _INPUT_OUTPUT_SHARE, _WAIT_SHARE = 0.01, 0.1, 0.1


def _refusal(fallback: Fallback) -> str:
    reason = shortened(fallback.reason, _REASON_WIDTH).rstrip(". ") or "no reason was logged"
    return f"{fallback.backend} refused {fallback.operator}: {reason}."


def reference_backend(subject: Subject) -> str | None:
    """Returns the backend if it runs every layer and is a reference backend."""
    backends = {layer.backend for layer in subject.working if layer.backend}
    only = backends.pop() if len(backends) == 1 else None
    return only if backend_named(only).kind is BackendKind.REFERENCE else None


def all_on_reference(subjects: Sequence[Subject]) -> Iterator[Finding]:
    """One finding for all such networks, since they share the cause."""
    by_backend: dict[str, list[Subject]] = {}
    for subject in subjects:
        if backend := reference_backend(subject):
            by_backend.setdefault(backend, []).append(subject)
    return (_all_on(backend, slow) for backend, slow in by_backend.items())


def _all_on(backend: str, slow: list[Subject]) -> Finding:
    refusals = [fallback for subject in slow for fallback in subject.fallbacks]
    advice = (
        f"{_refusal(refusals[0])} Change the model to avoid that."
        if refusals
        else slow[0].advice(Topic.ALL_ON_REFERENCE)
    )
    kind, cause = f"all-on-{backend.lower()}", f"on {backend}, the unoptimised reference backend"
    if len(slow) == 1:
        time_ns, has_all = slow[0].latency_ns, slow[0].has_all_layers
        took = f": {duration(time_ns)} an inference" if time_ns and has_all else ""
        layer = "layer" if has_all else "known layer"
        return slow[0].finding(kind, f"Every {layer} runs {cause}{took}. {advice}", time_ns)
    time_ns = sum(total_ns(subject.working) * subject.inferences for subject in slow)
    message = f"Every layer of {len(slow):,} networks runs {cause}: {duration(time_ns)} in all. {advice}"
    return Finding(kind, message.strip(), time_ns)


def fallen_layers(subject: Subject) -> list[Layer]:
    backends = {layer.backend for layer in subject.working if layer.backend}
    if len(backends) < 2:
        return []
    refused_by_accelerator = {
        operator_family(each.operator)
        for each in subject.fallbacks
        if backend_named(each.backend).kind is BackendKind.ACCELERATOR
    }
    last_resorts = {name for name in backends if backend_named(name).is_last_resort}
    on_cpu = {name for name in backends if backend_named(name).kind is BackendKind.CPU}
    return [
        layer
        for layer in subject.working
        if layer.backend in last_resorts
        or (layer.backend in on_cpu and operator_family(layer.operator) in refused_by_accelerator)
    ]


def fallbacks(subject: Subject) -> Iterator[Finding]:
    groups: dict[tuple[str | None, str | None], list[Layer]] = {}
    for layer in fallen_layers(subject):
        groups.setdefault((operator_family(layer.operator), layer.backend), []).append(layer)
    ranked = sorted(groups.values(), key=total_ns, reverse=True)
    for layers in ranked[:_MOST_FALLBACKS]:
        yield _fallback(subject, layers, only_one=len(ranked) == 1)
    if rest := [layer for layers in ranked[_MOST_FALLBACKS:] for layer in layers]:
        operators = shortened(", ".join(dict.fromkeys(layer.operator or "unknown" for layer in rest)))
        message = (
            f"{counted(len(rest), 'more layer')} fell back ({operators}): {subject.cost(total_ns(rest))}."
        )
        yield subject.finding("fallback", f"{message} See each one's backend in the table.", total_ns(rest))


def _fallback(subject: Subject, layers: list[Layer], only_one: bool) -> Finding:
    worst = max(layers, key=lambda layer: layer.time_ns)
    family = operator_family(worst.operator)
    logged = [each for each in subject.fallbacks if operator_family(each.operator) == family]
    if family is None and only_one and len({each.operator for each in subject.fallbacks}) == 1:
        logged = list(subject.fallbacks)
    if logged:
        # The last backend to refuse it was the nearest to running it.
        why = f"{_refusal(logged[-1])} {subject.advice(Topic.FALLBACK_WITH_REASON)}"
    else:
        why = subject.advice(Topic.FALLBACK_WITHOUT_REASON)
    what = subject.label(worst) if len(layers) == 1 else f"{len(layers):,} {worst.operator or 'other'} layers"
    message = f"{what} fell back to {worst.backend}: {subject.cost(total_ns(layers))}. {why}"
    return subject.finding("fallback", message, total_ns(layers), layer=worst.layer)


def unplaced_fallbacks(logged: Sequence[Fallback], subjects: Sequence[Subject]) -> Iterator[Finding]:
    """Warnings that no other finding gives, as when the run ended before its first inference."""
    explained = {
        subject.process for subject in subjects if reference_backend(subject) or fallen_layers(subject)
    }
    if left := [fallback for fallback in logged if fallback.process not in explained]:
        message = f"The log has {counted(len(left), 'fallback warning')}. {_refusal(left[0])}"
        yield Finding("fallback", f"{message} The profile does not show what that costs.", 0)


def _hides_waiting(subject: Subject) -> bool:
    """A capture does not part a copy from the wait for the GPU that comes before it."""
    return subject.is_queued and not subject.with_role(Role.WAIT)


def copies(subject: Subject) -> Iterator[Finding]:
    if _hides_waiting(subject):
        return
    between, ends = subject.with_role(Role.COPY), subject.with_role(Role.INPUT, Role.OUTPUT)
    if subject.share(total_ns(between)) >= _COPY_SHARE:
        what = (
            "1 copy between backends takes"
            if len(between) == 1
            else f"{len(between):,} copies between backends take"
        )
        message = f"{what} {subject.cost(total_ns(between))}. {subject.advice(Topic.COPIES)}"
        worst = max(between, key=lambda layer: layer.time_ns)
        yield subject.finding("copies", message, total_ns(between), layer=worst.layer)
    if subject.share(total_ns(ends)) >= _INPUT_OUTPUT_SHARE:
        message = (
            f"Copying the inputs and outputs takes {subject.cost(total_ns(ends))}. "
            f"{subject.advice(Topic.INPUT_OUTPUT)}"
        )
        worst = max(ends, key=lambda layer: layer.time_ns)
        yield subject.finding("input-output", message, total_ns(ends), layer=worst.layer)


def gpu(subject: Subject) -> Iterator[Finding]:
    roles = (Role.COPY, Role.OUTPUT) if _hides_waiting(subject) else (Role.WAIT,)
    waited_ns = total_ns(subject.with_role(*roles))
    if subject.is_queued:
        waiting = f" The {duration(waited_ns)} in copies is waiting, not copying." if waited_ns else ""
        advice = subject.advice(Topic.DEVICE_NOT_TIMED)
        on_cpu = [layer for layer in subject.working if layer.timing != Timing.QUEUE]
        unknown_ns = max(subject.latency_ns - total_ns(on_cpu), waited_ns)
        yield subject.finding("gpu-not-timed", f"GPU times were not measured.{waiting} {advice}", unknown_ns)
    elif subject.share(waited_ns) >= _WAIT_SHARE:
        kernels_ns = total_ns([layer for layer in subject.layers if layer.timing == Timing.KERNELS])
        message = (
            f"The {duration(waited_ns)} of synchronising is waiting for the GPU, not copying: "
            f"its kernels take {duration(kernels_ns)}. {subject.advice(Topic.DEVICE_WAIT)}"
        )
        yield subject.finding("gpu-wait", message, waited_ns)
