"""Rates each layer against the device's limits, or against the best layer of its kind."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from layerscope.analysis.layer_summary import NEAR_ITS_BOUND, Bound, LayerSummary, Rating
from layerscope.analysis.limits import BUSY, FLOAT32, INT8, MEMORY, GivenLimits, Rate, stored_limits
from layerscope.errors import InputError
from layerscope.text import byte_size, counted
from layerscope.trace.load import backend_named
from layerscope.trace.macs import element_bytes
from layerscope.trace.model import Process, Role
from layerscope.trace.runtime import BackendKind

STATED = "stated by you"
# A shorter time is mostly the profiler's own work.
_SHORTEST_NS = 1_000


class RunLimits(NamedTuple):
    """The limits that hold for one process, by kind of rate."""

    rates: dict[str, Rate]
    cache_bytes: int | None = None

    def rate(self, kind: str, backend: str | None) -> Rate | None:
        """What was measured on the CPU says nothing about any other backend."""
        rate = self.rates.get(kind)
        is_on_cpu = backend_named(backend).kind in (BackendKind.REFERENCE, BackendKind.CPU)
        return rate if rate and (is_on_cpu or rate.method == STATED) else None

    def fits_in_cache(self, layer: LayerSummary) -> bool:
        return (layer.bytes_moved or 0) <= (self.cache_bytes or -1)


def limits_of(process: Process, given: GivenLimits) -> RunLimits:
    measured = given.measured or stored_limits(process.machine)
    if measured and process.machine and measured.machine != process.machine:
        raise InputError(
            f"{process.source} ran on another machine ({process.machine}) than the one that the limits are "
            f"from ({measured.machine}). Run layerscope calibrate on that machine."
        )
    stated = {FLOAT32: given.macs_per_second, INT8: given.macs_per_second, MEMORY: given.bytes_per_second}
    rates = {}
    for kind, per_second in stated.items():
        if per_second is not None:
            if not 1 <= per_second < math.inf:
                raise InputError(f"a device's limit must be a number of 1 or more, not {per_second}")
            rates[kind] = Rate(kind, 0, per_second, STATED)
        elif measured and (rate := measured.rate(kind, process.threads)):
            rates[kind] = rate
    return RunLimits(rates, measured.cache_bytes if measured else None)


def rated(layers: Sequence[LayerSummary], limits: RunLimits) -> list[LayerSummary]:
    """Returns the layers, with a rating in each one whose sizes and time allow it."""
    ratings: dict[int, Rating] = {}
    alike = defaultdict(list)
    for layer in layers:
        has_sizes = layer.macs or layer.activation_bytes
        if not (has_sizes and layer.speed) or layer.role != Role.COMPUTE or is_too_short_to_rate(layer):
            continue
        if rating := _against_limits(layer, limits):
            ratings[layer.layer] = rating
        elif layer.operator:
            alike[layer.kind].append(layer)
    for kind in alike.values():
        if len(kind) > 1:
            best = max(kind, key=lambda layer: layer.speed)
            ratings |= {layer.layer: _against_best(layer, best) for layer in kind}
    return [each._replace(rating=ratings[each.layer]) if each.layer in ratings else each for each in layers]


def have_limits(layers: Sequence[LayerSummary]) -> bool:
    """Whether any of the layers is rated against a limit of the device."""
    return any(layer.device_rating for layer in layers)


def is_too_short_to_rate(layer: LayerSummary) -> bool:
    return layer.is_too_short or (layer.typical_self_ns or 0) < _SHORTEST_NS


def _against_limits(layer: LayerSummary, limits: RunLimits) -> Rating | None:
    compute = limits.rate(INT8 if computes_in_8_bits(layer) else FLOAT32, layer.backend)
    memory = limits.rate(MEMORY, layer.backend)
    if layer.macs and not compute:
        return None
    shares = []
    if compute and layer.macs_per_second:
        shares.append((layer.macs_per_second / compute.per_second, Bound.COMPUTE, compute))
    if memory and layer.bytes_per_second:
        shares.append((layer.bytes_per_second / memory.per_second, Bound.MEMORY, memory))
    if not shares:
        return None
    share, bound, rate = max(shares)
    # Data from a cache can beat the memory's limit. Arithmetic near its own limit is then what bounds it.
    if share > 1 and bound is Bound.MEMORY and shares[0][0] >= NEAR_ITS_BOUND:
        share, bound, rate = shares[0]
    reason = _why_faster(layer, bound, rate, limits) if share > 1 else None
    return Rating(bound, share, _gain_ns(layer, share), rate.per_second, describe_source(rate), None, reason)


def describe_source(rate: Rate) -> str:
    if rate.method == STATED:
        return STATED
    return f"measured on {counted(rate.threads, 'thread')} with {rate.method}"


def _why_faster(layer: LayerSummary, bound: Bound, rate: Rate, limits: RunLimits) -> str:
    if bound is Bound.MEMORY and limits.fits_in_cache(layer):
        return f"its data fits in the {byte_size(limits.cache_bytes or 0)} cache, which is faster than memory"
    if rate.may_be_too_low:
        return f"the limit was measured {BUSY}, and may be too low"
    if bound is Bound.MEMORY:
        return "the limit is too low for it, as when part of its data stays in a cache"
    if rate.method == STATED:
        return "the stated limit is too low for it, or its kernel needs fewer MACs than its shapes say"
    if rate.kind == FLOAT32 and element_bytes(layer.data_type or "") != 4:
        return f"the limit is that of float32, and its data type is {layer.data_type or 'not known'}"
    return (
        "its kernel is faster than the one that the limit was measured with, as when it uses a narrower "
        "data type inside, or a method with fewer MACs"
    )


def _against_best(layer: LayerSummary, best: LayerSummary) -> Rating:
    share = layer.speed / best.speed
    source = f"reached by {best.label}, the best layer of its kind in this run"
    return Rating(Bound.BEST_LAYER, share, _gain_ns(layer, share), best.speed, source, best.layer)


def _gain_ns(layer: LayerSummary, share: float) -> int:
    return round((layer.typical_self_ns or 0) * max(1 - share, 0))


def computes_in_8_bits(layer: LayerSummary) -> bool:
    """An operator such as DynamicQuantizeMatMul takes floats, but multiplies 8-bit integers."""
    return element_bytes(layer.data_type or "") == 1 or (layer.operator or "").startswith("DynamicQuantize")
