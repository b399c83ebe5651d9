"""Findings about where layers run: fallbacks, copies and waiting for a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from layerscope.analysis.findings.finding import Finding, NetworkFacts, costliest, total_ns
from layerscope.analysis.layer_summary import LayerSummary, shortest_exact_ns
from layerscope.text import counted, duration, shortened
from layerscope.trace.load import backend_named
from layerscope.trace.model import Fallback, Role, Timing
from layerscope.trace.operators import operator_family
from layerscope.trace.runtime import BackendKind, Topic

_MOST_FALLBACKS = 3
_MANY_PARTS = 5
_REASON_WIDTH = 120
_FALLBACK_SHARE, _COPY_SHARE, _INPUT_OUTPUT_SHARE, _WAIT_SHARE = 0.01, 0.01, 0.1, 0.1


def _refusal(fallback: Fallback) -> str:
    reason = shortened(fallback.reason, _REASON_WIDTH).rstrip(". ") or "no reason was logged"
    return f"{fallback.backend} refused {fallback.operator}: {reason}."


def _reference_backend(network: NetworkFacts) -> str | None:
    """Returns the backend if it runs every layer and is a reference backend."""
    references = network.backends_of_kind(BackendKind.REFERENCE)
    return references.pop() if references and len(network.backends) == 1 else None


def all_on_reference(networks: Sequence[NetworkFacts]) -> list[Finding]:
    """One finding for all such networks, since they share the cause."""
    by_backend = defaultdict(list)
    for network in networks:
        if backend := _reference_backend(network):
            by_backend[backend].append(network)
    return [_all_on(backend, slow) for backend, slow in by_backend.items()]


def _all_on(backend: str, networks: list[NetworkFacts]) -> Finding:
    first = networks[0]
    refusals = [fallback for network in networks for fallback in network.fallbacks]
    if refusals:
        advice = f"{_refusal(refusals[0])} Change the model to avoid that."
    else:
        advice = first.advice(Topic.ALL_ON_REFERENCE)
    kind, place = f"all-on-{backend.lower()}", f"on {backend}, the unoptimised reference backend"
    if len(networks) == 1:
        latency_ns = first.summary.latency_ns
        took = f": {duration(latency_ns)} an inference" if latency_ns and first.has_all_layers else ""
        layer = "layer" if first.has_all_layers else "known layer"
        return first.finding(kind, f"Every {layer} runs {place}{took}. {advice}", first.total_ns)
    time_ns = sum(network.finding(kind, "", total_ns(network.working)).time_ns for network in networks)
    message = f"Every layer of {len(networks):,} networks runs {place}: {duration(time_ns)} in all. {advice}"
    return Finding(kind, message.strip(), time_ns)


def fallen_layers(network: NetworkFacts) -> list[LayerSummary]:
    if len(network.backends) < 2:
        return []
    refused_by_accelerator = {
        operator_family(each.operator)
        for each in network.fallbacks
        if backend_named(each.backend).kind is BackendKind.ACCELERATOR
    }
    last_resorts = {name for name, backend in network.backends.items() if backend.is_last_resort}
    on_cpu = network.backends_of_kind(BackendKind.CPU)
    return [
        layer
        for layer in network.working
        if layer.backend in last_resorts
        or (layer.backend in on_cpu and operator_family(layer.operator) in refused_by_accelerator)
    ]


def fallbacks(network: NetworkFacts) -> Iterator[Finding]:
    def matters(layers: list[LayerSummary]) -> bool:
        if not layers or not network.total_ns:
            return bool(layers)
        is_measurable = network.each_ns(total_ns(layers)) >= shortest_exact_ns(network.process)
        return is_measurable and network.share(total_ns(layers)) >= _FALLBACK_SHARE

    fallen = fallen_layers(network)
    by_operator = defaultdict(list)
    for layer in fallen:
        by_operator[operator_family(layer.operator), layer.backend].append(layer)
    ranked = sorted(by_operator.values(), key=total_ns, reverse=True)
    costly = [layers for layers in ranked[:_MOST_FALLBACKS] if matters(layers)]
    for layers in costly:
        yield _fallback(network, layers, is_only_one=len(ranked) == 1)

    rest = [layer for layers in ranked[len(costly) :] for layer in layers]
    parts = _accelerator_parts(network, fallen) if rest and not costly else 0
    if matters(rest) or parts >= _MANY_PARTS:
        operators = shortened(", ".join(dict.fromkeys(layer.operator or "unknown" for layer in rest)))
        layers_text = counted(len(rest), "more layer" if costly else "layer")
        message = f"{layers_text} fell back ({operators}): {network.cost(total_ns(rest))}."
        if parts >= _MANY_PARTS:
            message += f" They cut the accelerator's work into {parts:,} parts."
        advice = "" if costly else network.advice(Topic.FALLBACK_WITHOUT_REASON)
        yield network.finding("fallback", f"{message} {advice}", total_ns(rest), costliest(rest))


def _accelerator_parts(network: NetworkFacts, fallen: list[LayerSummary]) -> int:
    """Counts the stretches of layers on an accelerator that have fallen layers between them."""
    has_fallen = {layer.layer for layer in fallen}
    accelerators = network.backends_of_kind(BackendKind.ACCELERATOR)
    layers = [each for each in network.working if each.layer in has_fallen or each.backend in accelerators]
    return sum(1 for is_on_it, _ in groupby(layer.backend in accelerators for layer in layers) if is_on_it)


def _fallback(network: NetworkFacts, layers: list[LayerSummary], is_only_one: bool) -> Finding:
    worst = costliest(layers)
    family = operator_family(worst.operator)
    logged = [each for each in network.fallbacks if operator_family(each.operator) == family]
    if family is None and is_only_one and len({each.operator for each in network.fallbacks}) == 1:
        logged = network.fallbacks
    if logged:
        # The last backend to refuse it was the nearest to running it.
        why = f"{_refusal(logged[-1])} {network.advice(Topic.FALLBACK_WITH_REASON)}"
    else:
        why = network.advice(Topic.FALLBACK_WITHOUT_REASON)
    several = f"{len(layers):,} {worst.operator or 'other'} layers"
    what = network.labels[worst.layer] if len(layers) == 1 else several
    message = f"{what} fell back to {worst.backend}: {network.cost(total_ns(layers))}. {why}"
    return network.finding("fallback", message, total_ns(layers), worst)


def unplaced_fallbacks(logged: Sequence[Fallback], networks: Sequence[NetworkFacts]) -> Iterator[Finding]:
    """Warnings that match no layer, as when the run ended before its first inference."""
    if not logged:
        return
    explained = {each.summary.process for each in networks if _reference_backend(each) or fallen_layers(each)}
    if left := [fallback for fallback in logged if fallback.process not in explained]:
        message = f"The log has {counted(len(left), 'fallback warning')}. {_refusal(left[0])}"
        yield Finding("fallback", f"{message} The profile does not show what that costs.", 0)


def _hides_waiting(network: NetworkFacts) -> bool:
    """Whether the time of a copy includes the wait for the GPU that comes before it."""
    return network.is_queued and not network.with_role(Role.WAIT)


def copies(network: NetworkFacts) -> Iterator[Finding]:
    if _hides_waiting(network):
        return
    between = network.with_role(Role.COPY)
    if network.share(total_ns(between)) >= _COPY_SHARE:
        several = f"{len(between):,} copies between backends take"
        what = "1 copy between backends takes" if len(between) == 1 else several
        message = f"{what} {network.cost(total_ns(between))}. {network.advice(Topic.COPIES)}"
        yield network.finding("copies", message, total_ns(between), costliest(between))
    ends = network.with_role(Role.INPUT, Role.OUTPUT)
    if network.share(total_ns(ends)) >= _INPUT_OUTPUT_SHARE and not network.summary.is_cold:
        advice = network.advice(Topic.INPUT_OUTPUT)
        message = f"Copying the inputs and outputs takes {network.cost(total_ns(ends))}. {advice}"
        yield network.finding("input-output", message, total_ns(ends), costliest(ends))


def gpu(network: NetworkFacts) -> Iterator[Finding]:
    roles = (Role.COPY, Role.OUTPUT) if _hides_waiting(network) else (Role.WAIT,)
    waited_ns = total_ns(network.with_role(*roles))
    waited = duration(network.each_ns(waited_ns))
    if network.is_queued:
        what = "includes waiting for the GPU" if _hides_waiting(network) else "is waiting, not copying"
        waiting = f" The {waited} in copies {what}." if waited_ns else ""
        queued = {layer.backend for layer in network.working if layer.timing == Timing.QUEUE}
        device = "Accelerator" if queued & network.backends_of_kind(BackendKind.UNKNOWN) else "GPU"
        message = f"{device} times were not measured.{waiting} {network.advice(Topic.DEVICE_NOT_TIMED)}"
        on_cpu_ns = total_ns(layer for layer in network.working if layer.timing != Timing.QUEUE)
        yield network.finding("gpu-not-timed", message, max(network.total_ns - on_cpu_ns, waited_ns))
    elif network.share(waited_ns) >= _WAIT_SHARE:
        kernels_ns = total_ns(layer for layer in network.summary.layers if layer.timing == Timing.KERNELS)
        message = (
            f"The {waited} of synchronising is waiting for the GPU, not copying: its kernels take "
            f"{duration(network.each_ns(kernels_ns))}. {network.advice(Topic.DEVICE_WAIT)}"
        )
        yield network.finding("gpu-wait", message, waited_ns)
