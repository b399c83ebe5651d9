"""What bounds one layer, and what to try about it. Nothing is suggested without its evidence."""

from collections.abc import Iterator
from typing import NamedTuple

from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.analysis.layer_summary import Bound, LayerSummary, Rating
from layerscope.analysis.limits import BUSY, FLOAT32, INT8
from layerscope.analysis.rating import RunLimits, computes_in_8_bits, is_too_short_to_rate
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.text import byte_size, duration, percent, quantity, shapes_text, shortened
from layerscope.trace.load import backend_named
from layerscope.trace.model import Role, Timing
from layerscope.trace.runtime import BackendKind, Topic

_NEGLIGIBLE_SHARE = 0.01
_CLEARLY_FASTER = 1.5
_FAR_BELOW = 0.25  # of its bound. Under this, the bound says little about what would help.
# With one of these findings, a slow layer need not be the fault of its kernel.
_ABOUT_THE_MACHINE = ("disturbed", "throttled")
# The explanation itself says what these findings say.
_SAID_HERE = ("dominant-layer", "inefficient-layer")


class Suggestion(NamedTuple):
    evidence: str
    action: str  # empty where the evidence says it all


def describe_bound(summary: Summary, network: NetworkSummary, layer: LayerSummary) -> str:
    rating = layer.rating
    if rating is None:
        return _why_not_rated(network, layer)
    if rating.best_layer == layer.layer:
        return "It is the best layer of its kind in this run. The device's limits are not known for it."
    unit = "B/s" if rating.bound is Bound.MEMORY or not layer.macs else "MAC/s"
    share = rating.share_of_bound
    reached = f"{share:.0%}" if share >= 0.01 else percent(share)
    limit = f"{quantity(rating.limit_per_second, unit)}, {rating.source}"
    if rating.bound is Bound.BEST_LAYER:
        return f"{reached} of the {limit}. The device's limits are not known for it."
    text = f"{reached} of the {rating.bound} limit ({limit})."
    if rating.reason:
        return f"{text} That is over 100%: {rating.reason}."
    if share < _FAR_BELOW:
        return f"Far from {'both limits' if layer.macs and layer.bytes_moved else 'its limit'}: {text}"
    if rating.bound is Bound.MEMORY and summary.limits[network.process].fits_in_cache(layer):
        return f"{text} Its data fits in the cache, which can be faster still."
    if rating.is_near and BUSY not in rating.source:
        return f"Bound by {rating.bound}: {text}"
    return text


def _why_not_rated(network: NetworkSummary, layer: LayerSummary) -> str:
    if layer.role != Role.COMPUTE or not layer.stats.count:
        return ""
    if layer.timing == Timing.QUEUE:
        return "Not rated: its time was not measured."
    if layer.macs or layer.bytes_moved:
        if is_too_short_to_rate(layer):
            return "Not rated: its time is too short for the clock."
        return "Not rated: the device's limits are not known for it, and no other layer is of its kind."
    if network.has_varying_shapes:
        return "Not rated: its sizes are not the same in every inference, or are not known."
    if layer.output_shapes and layer.activation_bytes:
        return "Not rated: its shapes do not tell how much work it does."
    return "Not rated: its sizes are not known. A model file among the inputs can give them."


def suggestions(
    facts: NetworkFacts,
    of_network: list[Finding],
    limits: RunLimits,
    layer: LayerSummary,
    best: LayerSummary | None,
) -> list[Suggestion]:
    """`best` is the layer of its kind with the highest rate, if there are several."""
    found = [Suggestion(each.message, "") for each in of_network if each.kind in _ABOUT_THE_MACHINE]
    # The reference backend is slow on a quiet machine too.
    is_on_reference = backend_named(layer.backend).kind is BackendKind.REFERENCE
    if found and not is_on_reference:
        return found
    findings = [each for each in of_network if each.layer == layer.layer]
    found += [Suggestion(each.message, "") for each in findings if each.kind not in _SAID_HERE]
    if layer.timing == Timing.QUEUE:
        evidence = "Only the time to hand its work to the GPU was measured."
        return [*found, Suggestion(evidence, facts.advice(Topic.DEVICE_NOT_TIMED))]
    if layer.role == Role.WAIT:
        return [*found, Suggestion("This is waiting for a GPU.", "Look at the layers that run there.")]
    if layer.share is None or not layer.stats.count:
        return found
    if layer.share < _NEGLIGIBLE_SHARE:
        return [*found, Suggestion(f"It takes only {percent(layer.share)} of the time.", "Start elsewhere.")]
    if is_on_reference:
        # Until it leaves that backend, nothing else about it matters.
        if not any(each.kind == "fallback" for each in findings):
            is_only_backend = facts.backends.keys() <= {layer.backend}
            topic = Topic.ALL_ON_REFERENCE if is_only_backend else Topic.FALLBACK_WITHOUT_REASON
            evidence = f"It runs on {layer.backend}, the unoptimised reference backend."
            found.append(Suggestion(evidence, facts.advice(topic)))
        return found
    if facts.summary.is_cold:
        return [*found, Suggestion("Its only time is from a first inference.", "Record more inferences.")]
    return [*found, *_from_rating(facts, limits, layer, best)]


def _from_rating(
    facts: NetworkFacts, limits: RunLimits, layer: LayerSummary, best: LayerSummary | None
) -> Iterator[Suggestion]:
    if rating := layer.device_rating:
        if rating.share_of_bound >= _FAR_BELOW:
            yield from _move_the_bound(limits, layer, rating)
            return
        evidence = _gain(rating)
        if not layer.macs:
            evidence += " That counts its bytes, and not its arithmetic."
        action = "Time it on another backend or runtime, to see whether a better kernel exists."
        yield Suggestion(evidence, action)
    if best and best.speed >= _CLEARLY_FASTER * layer.speed:
        shapes = f", with output {shapes_text(best.output_shapes[:1])}," if best.output_shapes else ""
        evidence = (
            f"{shortened(best.label)}{shapes} does its work {best.speed / layer.speed:.1f} times as fast."
        )
        yield Suggestion(evidence, f"Compare their shapes and kernels: explain '#{best.layer}'.")
    if (layer.macs or layer.bytes_moved) and not limits.rates:
        peaks = "--peak-gmacs and --peak-bandwidth"
        if backend_named(layer.backend).kind is BackendKind.ACCELERATOR:
            action = f"Give them with {peaks}."
        elif facts.process.machine:
            action = f"Run layerscope calibrate on it, or give {peaks}."
        else:
            action = f"Run layerscope calibrate on it and give --limits, or give {peaks}."
        yield Suggestion("The device's limits are not known.", action)


def _gain(rating: Rating) -> str:
    if not rating.gain_ns:
        return "It is as fast as its limit."
    only = "only " if rating.is_near else ""
    return f"At its limit it would take {only}{duration(rating.gain_ns)} less."


def _move_the_bound(limits: RunLimits, layer: LayerSummary, rating: Rating) -> Iterator[Suggestion]:
    if BUSY in rating.source:
        evidence = f"Its limit was measured {BUSY}, and may be too low."
        yield Suggestion(evidence, "Stop other work, and run layerscope calibrate again.")
        return
    evidence = _gain(rating)
    if rating.bound is Bound.MEMORY:
        weights, moved = layer.weight_bytes or 0, layer.bytes_moved or 0
        if 2 * weights > moved:
            evidence += f" {byte_size(weights)} of its {byte_size(moved)} are weights."
            action = "Use narrower weights, or a larger batch, which reads them once for several inputs."
        else:
            evidence += f" {byte_size(moved - weights)} of its {byte_size(moved)} are activations."
            action = "Use smaller or narrower tensors, or fuse it with a neighbour."
        yield Suggestion(evidence, action)
        return
    yield Suggestion(evidence, "Give it fewer MACs, with a smaller input or fewer channels.")
    wide, narrow = limits.rate(FLOAT32, layer.backend), limits.rate(INT8, layer.backend)
    if wide and narrow and layer.data_type and not computes_in_8_bits(layer):
        times = narrow.per_second / wide.per_second
        if times >= _CLEARLY_FASTER and not rating.reason:
            evidence = f"This device does int8 {times:.1f} times as fast as float32."
            yield Suggestion(evidence, "Try quantising it.")
