"""Findings that rest on the system's counters: other load, throttling and growing memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from layerscope import system_counters as names
from layerscope.analysis.findings.finding import Finding, NetworkFacts
from layerscope.analysis.groups import GroupKind
from layerscope.analysis.samples import NetworkSamples
from layerscope.analysis.statistics import Ints, median
from layerscope.analysis.system import (
    DISTURBED_SHARE,
    CounterSeries,
    Program,
    program_of,
    system_series,
    waiting_share,
)
from layerscope.text import byte_size, counted, duration, quantity
from layerscope.trace.load import runtime_of

_FEWEST_INFERENCES = 3
_FREQUENCY_FALL, _SLOWER = 0.05, 0.05
_PARTS, _FEWEST_MEMORY_SAMPLES = 4, 4
_GROWTH_BYTES, _GROWTH_SHARE = 10_000_000, 0.05


def of_each_program(networks: Sequence[NetworkFacts]) -> Iterator[Finding]:
    """All networks of a program share its CPUs and its memory, so they share these findings."""
    programs: dict[Program, list[NetworkFacts]] = {}
    for network in networks:
        if len(network.summary.samples.inferences):
            programs.setdefault(program_of(network.process), []).append(network)
    for (_, pid), own in programs.items():
        # The runs of a sweep are known by their names.
        name = own[0].summary.name if own[0].summary.unprofiled.count else f"Process {pid}"
        prefix = f"{name}: " if len(programs) > 1 else ""
        row = own[0].summary.network if len(own) == 1 else None
        for finding in (*_disturbed(own), *_memory_growth(own)):
            yield finding._replace(message=prefix + finding.message, network=row)


def _disturbed(networks: list[NetworkFacts]) -> Iterator[Finding]:
    waited_ns = total_ns = 0.0
    for network in networks:
        samples = network.summary.samples
        share = waiting_share(network.trace, samples)
        if share is not None:
            own_ns = float(samples.steady_ns.sum())
            waited_ns, total_ns = waited_ns + share * own_ns, total_ns + own_ns
    if total_ns and waited_ns >= DISTURBED_SHARE * total_ns:
        message = (
            f"The program waited for a CPU for {waited_ns / total_ns:.0%} of its inferences' time, while "
            "other programs ran. The times here include those waits. Measure again on a quiet machine."
        )
        yield Finding("disturbed", message, round(waited_ns))


def throttled(network: NetworkFacts) -> Iterator[Finding]:
    """Compares only inferences of one shape, since a longer input is slower at any frequency."""
    group = max(network.summary.groups, key=lambda each: len(each.group.inferences), default=None)
    if group and group.group.kind is GroupKind.FIXED and group.stats.count >= _FEWEST_INFERENCES:
        for evidence, lost_ns in islice(_throttling(network, group.samples), 1):
            yield network.one_off("throttled", f"{evidence} {_temperature(network)}", lost_ns)


def _throttling(network: NetworkFacts, samples: NetworkSamples) -> Iterator[tuple[str, int]]:
    """Yields sentences with their time at stake, the most direct evidence first."""
    durations = samples.steady_ns
    halfway_ns = samples.start_ns[samples.warmup :] + durations // 2
    for series in _series(network, names.CPU_FREQUENCY):
        frequencies = series.at(halfway_ns)
        has_fallen = frequencies <= (1 - _FREQUENCY_FALL) * np.maximum.accumulate(frequencies)
        at_the_top = frequencies >= (1 - _FREQUENCY_FALL / 2) * frequencies.max()
        if slowdown := _slowdown(durations[at_the_top], durations[has_fallen]):
            top = quantity(frequencies.max(), "Hz")
            low = quantity(float(median(frequencies[has_fallen])), "Hz")
            cpus = series.name.removeprefix(names.CPU_FREQUENCY)
            yield f"The frequency of CPU {cpus} fell from {top} to {low}, and {slowdown[0]}.", slowdown[1]
    for series in _series(network, names.THROTTLING):
        is_on = series.at(halfway_ns) > 0
        source = series.name.removeprefix(names.THROTTLING)
        if slowdown := _slowdown(durations[~is_on], durations[is_on]):
            yield f"The CPU was throttled by {source}, and {slowdown[0]}.", slowdown[1]
        elif is_on.all():
            yield f"The CPU was throttled by {source} during every inference.", 0


def _slowdown(free: Ints, held: Ints) -> tuple[str, int] | None:
    if min(len(free), len(held)) < _FEWEST_INFERENCES:
        return None
    free_ns, held_ns = float(median(free)), float(median(held))
    is_apart = np.count_nonzero(free >= held_ns) <= len(free) // 4
    if held_ns < (1 + _SLOWER) * free_ns or not is_apart:
        return None
    words = f"{counted(len(held), 'inference')} then took {duration(held_ns)} instead of {duration(free_ns)}"
    return words, round((held_ns - free_ns) * len(held))


def _temperature(network: NetworkFacts) -> str:
    highest = [series.values.max() for series in _series(network, names.TEMPERATURE)]
    reached = f"The board reached {max(highest):.0f} °C. " if highest else ""
    return f"{reached}Check its cooling, its power supply and its frequency governor."


def _series(network: NetworkFacts, prefix: str) -> list[CounterSeries]:
    return system_series(network.trace, network.summary.process, prefix)


def _memory_growth(networks: list[NetworkFacts]) -> Iterator[Finding]:
    """Looks from when every network has warmed up, since each takes memory until then."""
    memory = next(iter(_series(networks[0], names.RESIDENT_MEMORY)), None)
    # The inferences of groups that are left out take memory too.
    if memory is None or any(network.summary.only_group for network in networks):
        return
    runs = [network.summary.samples for network in networks]
    begin_ns = max(_end_of_warm_up(samples) for samples in runs)
    end_ns = max(int(samples.start_ns[-1] + samples.duration_ns[-1]) for samples in runs)
    is_inside = (memory.time_ns >= begin_ns) & (memory.time_ns <= end_ns)
    times, values = memory.time_ns[is_inside], memory.values[is_inside]
    if len(values) < _FEWEST_MEMORY_SAMPLES:
        return
    # Memory that is freed again, such as an inference's own tensors, does not raise the least of a part.
    parts = np.array_split(values, _PARTS)
    floors = np.array([part.min() for part in parts])
    grown = floors[-1] - floors[0]
    if grown < max(_GROWTH_BYTES, _GROWTH_SHARE * floors[0]) + _kept_by_profiler(networks):
        return
    if np.diff(floors).min() < -grown / 10:
        return
    last = len(values) - min(_FEWEST_MEMORY_SAMPLES, len(parts[-1]))
    before, after = floors[0], values[last:].min()
    count = sum(int(np.ptp(np.searchsorted(samples.start_ns, times[[0, last]]))) for samples in runs)
    grew = f"Resident memory grew from {byte_size(before)} to {byte_size(after)} after the warm-up"
    if np.diff(floors).min() >= grown / 10:
        each = byte_size((after - before) / max(count, 1))
        message = f"{grew}, by about {each} an inference. Look for something that each one keeps."
    else:
        halfway_ns = times[np.flatnonzero(values < (before + after) / 2)[-1] + 1]
        number = sum(int(np.count_nonzero(samples.start_ns <= halfway_ns)) for samples in runs)
        message = f"{grew}, and stayed there. Half of that had come by inference {number:,}."
    yield Finding("memory-growth", message, 0)


def _end_of_warm_up(samples: NetworkSamples) -> int:
    """A new shape of input takes memory too, and so does each longer one."""
    firsts = [max(samples.warmup, 1) - 1]
    for group in samples.groups:
        first = 0 if group.sizes is None else int(np.argmax(group.sizes))
        firsts.append(int(np.searchsorted(samples.inferences, group.inferences[first])))
    last = min(max(firsts), len(samples.start_ns) - 1)
    return int(samples.start_ns[last] + samples.duration_ns[last])


def _kept_by_profiler(networks: list[NetworkFacts]) -> int:
    trace = networks[0].trace
    spans: Counter[int] = Counter()
    for network in networks:
        spans[network.summary.process] += int(network.summary.samples.executions.sum())
    return sum(
        runtime_of(trace.processes[process]).profiler_memory(count) for process, count in spans.items()
    )
