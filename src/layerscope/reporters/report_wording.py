"""The report's sentences and lists as plain text, for the terminal and the viewer."""

from collections.abc import Sequence

from layerscope.analysis.counters import CounterSummary
from layerscope.analysis.group_summary import Generation, GroupSummary
from layerscope.analysis.groups import GroupKind
from layerscope.analysis.layer_summary import Bound, LayerSummary, Total, known_sum
from layerscope.analysis.limits import BUSY, MEMORY
from layerscope.analysis.rating import STATED, RunLimits, describe_source, have_limits
from layerscope.analysis.samples import Basis
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.system_counters import PEAK_MEMORY, RESIDENT_MEMORY
from layerscope.text import (
    byte_size,
    counted,
    duration,
    percent,
    quantity,
    shapes_text,
    shortened,
    significant,
)
from layerscope.trace.model import Problem, Process, Role, Timing, Trace

# A step of generation whose time grows less than this with the context gets no line about that.
_WORTH_A_LINE = 1.1


def describe_process(process: Process, width: int) -> str:
    facts = (
        shortened(process.name, 24),
        process.pid and f"pid {process.pid}",
        shortened(process.software_version, 24),
        process.threads and counted(process.threads, "thread"),
    )
    details = ", ".join(fact for fact in facts if fact) or process.format
    return f"{shortened(process.source, max(width - len(details) - 2, 12))}: {details}"


def describe_problem(trace: Trace, problem: Problem) -> str:
    process = trace.processes[problem.process]
    source = process.source + (f" (pid {process.pid})" if process.pid else "")
    is_one_sweep = trace.unprofiled.height and len({each.source for each in trace.processes}) == 1
    places = [source] if len(trace.processes) > 1 and not is_one_sweep else []
    if problem.network is not None and trace.networks.height > 1:
        places.append(trace.networks["name"][problem.network] or f"network {problem.network}")
    return ": ".join([*places, problem.message])


def network_facts(network: NetworkSummary) -> list[str]:
    """What follows a network's name: its counts, its first inference and its throughput."""
    facts = [counted(len(network.layers), "layer")]
    if network.has_only_sizes:
        return facts + sizes(network)
    facts.append(counted(network.inferences, "inference"))
    warmup, whole = network.samples.warmup, len(network.samples.inferences)
    if network.only_group:
        facts.append(f"{whole:,} in the group {shortened(network.only_group)}")
    elif whole < network.inferences and network.basis is not Basis.AVERAGES:
        facts.append(f"{whole:,} whole")
    if network.failed:
        facts.append(f"{network.failed:,} failed")
    if warmup:
        facts.append(f"first {duration(network.first_ns or 0)}")
    if warmup > 1:
        facts.append(f"{warmup:,} of warm-up")
    per_second = network.unprofiled.per_second or network.per_second
    if per_second and not network.generation:
        facts.append(f"{significant(per_second)}/s")
    return facts


def sizes(network: NetworkSummary) -> list[str]:
    macs = known_sum(layer.macs for layer in network.layers)
    weights = known_sum(layer.weight_bytes for layer in network.layers)
    # Layers whose shapes vary have no MACs, so the sum would be too low.
    parts = [quantity(macs, "MAC")] if macs and not network.has_varying_shapes else []
    if weights:
        parts.append(f"{byte_size(weights)} of weights")
    if network.has_varying_shapes and any(layer.output_shapes for layer in network.layers):
        parts.append("shapes of one execution only")
    return parts


def latency_figures(network: NetworkSummary) -> list[str]:
    """The first is the headline. One median over a prompt and its tokens would describe neither."""
    if network.generation and len(network.groups) > 1:
        return []
    stats, stdev_ns = network.stats, network.stdev_ns
    if network.unprofiled.count:
        stats, stdev_ns = network.unprofiled, None
    if stats.count == 1 and stats.mean_ns is not None:
        return [f"took {duration(stats.mean_ns)}"]
    named = stats.percentiles | {"mean": stats.mean_ns}
    if network.basis is Basis.AVERAGES:
        named |= {"min": stats.min_ns, "max": stats.max_ns}
    figures = []
    for name, ns in named.items():
        if ns is not None:
            spread = f" ± {duration(stdev_ns)}" if name == "mean" and stdev_ns is not None else ""
            figures.append(f"{name} {duration(ns)}{spread}")
    if network.unprofiled.count:
        figures.append("(profiler off)")
    return figures


def notes(network: NetworkSummary, process: Process) -> list[str]:
    """What a reader must know in order to read the network's figures rightly."""
    found = []
    if network.samples.warmup and not network.stats.count:
        found.append("The warm-up leaves no inference to measure.")
    if network.is_cold and network.unprofiled.count:
        found.append("The layers' times are from the first inference, which includes one-off work.")
    elif network.is_cold:
        found.append("The only inference is the first, which includes one-off work. Record more.")
    if network.basis is Basis.EXECUTIONS:
        found.append("Layer times are over all executions, and shares are of their sum.")
    if network.is_sum_of_layers:
        found.append("The input has only averages, and no latency: this is the sum of the layers.")
    elif network.basis is Basis.AVERAGES:
        found.append("The input has only averages, so there are no percentiles.")
    if (added_ns := network.profiler_added_ns) is not None:
        profiled = duration(network.stats.median_ns or 0)
        added = f"added {duration(added_ns)}" if added_ns > 0 else "added no time that shows"
        found.append(f"The profiler {added}. The layers' times are parts of {profiled}.")
    if resolution_ns := process.clock_resolution_ns:
        times = [layer.typical_ns for layer in network.layers if layer.role == Role.COMPUTE]
        if count := len([ns for ns in times if ns is not None and ns < resolution_ns]):
            are = "is" if count == 1 else "are"
            found.append(
                f"{counted(count, 'layer')} {are} below the clock's resolution of {duration(resolution_ns)}."
            )
    if network.generation:
        found += _generation(network, network.generation)
    return found


def _generation(network: NetworkSummary, generation: Generation) -> list[str]:
    parts = []
    if generation.time_to_first_token_ns is not None:
        parts.append(f"{duration(generation.time_to_first_token_ns)} to the first token")
    if generation.tokens_per_second:
        parts.append(f"{significant(generation.tokens_per_second)} tokens a second")
    sentences = [f"Generation: {', then '.join(parts)}."] if parts else []
    if generation.prompts == 1 and not network.samples.warmup:
        sentences.append("The only prefill is the first inference, so it can include one-off work.")
    return sentences


def group_rows(groups: Sequence[GroupSummary], total_ns: int) -> list[list[str]]:
    """The table of a network's groups of inferences, with its header."""
    rows = [["group", "count", "median", "p90", "p99", "share"]]
    for each in groups:
        share = percent(each.stats.total_ns / total_ns) if total_ns else "-"
        name, shape = each.group.name, shapes_text((each.group.input_shapes or ())[:1])
        times = ["-" if ns is None else duration(ns) for ns in each.stats.percentiles.values()]
        rows.append([name if shape in name else f"{name} {shape}", f"{each.stats.count:,}", *times, share])
    return rows


def time_against_size(group: GroupSummary) -> tuple[str, list[str]]:
    """Returns a title, and the median time of each range of sizes."""
    is_generation = group.group.kind in (GroupKind.PREFILL, GroupKind.DECODE)
    times = [each.median_ns for each in group.by_size]
    if len(times) < 2 or (is_generation and max(times) < _WORTH_A_LINE * min(times)):
        return "", []
    parts: list[str] = []
    for each in group.by_size:
        unit = " tokens" if is_generation and not parts else ""
        span = f"{each.smallest:,}" + (f"–{each.largest:,}" if each.largest > each.smallest else "")
        parts.append(f"{span}{unit}: {duration(each.median_ns)}")
    return group.group.kind.value if is_generation else "by size", parts


def share_of(layer: LayerSummary) -> str:
    if layer.role == Role.WAIT:
        return "waiting"
    if layer.timing == Timing.QUEUE:
        return "untimed"
    return percent(layer.share) if layer.share is not None and layer.stats.count else "-"


def share_of_bound(layer: LayerSummary) -> str:
    if not (rating := layer.rating):
        return ""
    share = f"{rating.share_of_bound:.0%}" if rating.share_of_bound >= 0.01 else "<1%"
    return f"{share} {'of best' if rating.bound is Bound.BEST_LAYER else rating.bound}"


def shares(totals: Sequence[Total], nameless: str) -> list[str]:
    return [f"{shortened(total.name or nameless, 30)} {percent(total.share)}" for total in totals]


def other_time(network: NetworkSummary) -> list[str]:
    """The time of an inference that is in no layer, and the critical path."""
    stats, parts = network.stats, []

    def cost(total_ns: int) -> str:
        return f"{duration(total_ns / stats.count)} ({percent(total_ns / stats.total_ns)})"

    if stats.total_ns and network.outside.count:
        place = (
            "in the profiler or outside any layer"
            if network.profiler_explains_outside
            else "outside any layer"
        )
        parts.append(f"{cost(network.outside.total_ns)} {place}")
    if stats.total_ns and network.unattributed_ns:
        parts.append(f"{cost(network.unattributed_ns)} unattributed")
    if network.critical_path:
        parts.append(f"critical path {duration(network.critical_path.time_ns)}")
    return parts


def limits_used(network: NetworkSummary, limits: RunLimits, in_full: bool = False) -> list[str]:
    """Each limit of the device and how it was obtained, if a layer is rated against them."""
    if not have_limits(network.layers):
        return []
    by_source: dict[str, list[str]] = {}
    for kind, rate in limits.rates.items():
        figure = quantity(rate.per_second, "B/s" if kind == MEMORY else "MAC/s")
        if rate.method == STATED:
            by_source.setdefault(STATED, []).append(figure)
        else:
            brief = f"measured {BUSY}" if rate.may_be_too_low else "measured"
            by_source.setdefault(describe_source(rate) if in_full else brief, []).append(f"{kind} {figure}")
    return [f"{', '.join(dict.fromkeys(figures))} ({source})" for source, figures in by_source.items()]


def set_up(trace: Trace) -> list[str]:
    phases = trace.phases.select("name", "depth", "duration_ns").rows()
    return [f"{name} {duration(ns or 0)}" for name, depth, ns in phases if not depth]


def skipped(trace: Trace) -> list[str]:
    counts = {
        "unknown packet": sum(process.skipped_packets for process in trace.processes),
        "unknown record": sum(process.skipped_records for process in trace.processes),
    }
    return [counted(count, noun) for noun, count in counts.items() if count]


def counters(summary: Summary) -> list[str]:
    """Counters that moved come first, since many only count to one."""
    processes, described = summary.trace.processes, []
    # The mean of a program's memory depends on how long it took to start, so its peak says more.
    with_peak = {each.process for each in summary.counters if each.name == PEAK_MEMORY}
    shown = [
        each for each in summary.counters if each.name != RESIDENT_MEMORY or each.process not in with_peak
    ]
    for counter in sorted(shown, key=lambda each: each.total <= 1):
        origin = f" (pid {processes[counter.process].pid})" if len(processes) > 1 else ""
        described.append(_describe_counter(counter) + origin)
    return described


def _describe_counter(counter: CounterSummary) -> str:
    name = shortened(counter.name)
    if counter.delta:
        value = counter.total
    elif name.casefold().startswith("peak"):
        value = counter.max
    else:
        name, value = f"{name} mean", counter.mean
    if counter.units in ("ns", "bytes"):
        return f"{name} {duration(value) if counter.units == 'ns' else byte_size(value)}"
    number = f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:,.4g}"
    # "Network loads 1 networks" would say the unit twice.
    is_named = (counter.units or "").removesuffix("s") in counter.name.casefold()
    return f"{name} {number}" if is_named else f"{name} {number} {counter.units}"
