"""The report for a terminal. By default it takes one screen."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich.text import Text

from layerscope.analysis.layer_summary import LayerSummary, Total
from layerscope.analysis.summary import CounterSummary, NetworkSummary, Summary
from layerscope.reporters.layer_table import Selection, layer_lines
from layerscope.reporters.terminal import console
from layerscope.text import counted, duration, printable, shortened, significant
from layerscope.trace.model import Problem, Process, Trace

T = TypeVar("T")

_SCREEN_LINES = 24
_FEWEST_TABLE_LINES, _COUNTER_LINES = 6, 14
_FINDINGS, _PROBLEMS, _PROCESSES, _NETWORKS, _BRIEF_NETWORKS = 2, 5, 3, 4, 8


def print_report(summary: Summary, selection: Selection | None = None) -> None:
    out = console()
    height = max(out.height, _SCREEN_LINES) if out.is_terminal else _SCREEN_LINES
    # The last line of the screen is the prompt's.
    lines = _Report(summary, selection or Selection(), min(max(out.width, 60), 120)).lines(height - 1)
    out.print(Text("\n").join(lines), soft_wrap=True)


def describe_problem(trace: Trace, problem: Problem) -> str:
    process = trace.processes[problem.process]
    source = process.source + (f" (pid {process.pid})" if process.pid else "")
    places = [source] if len(trace.processes) > 1 else []
    if problem.network is not None and trace.networks.height > 1:
        places.append(trace.networks["name"][problem.network] or f"network {problem.network}")
    return ": ".join([*places, problem.message])


class _Report:
    def __init__(self, summary: Summary, selection: Selection, width: int) -> None:
        self._summary, self._trace = summary, summary.trace
        self._selection, self._width = selection, width

    def lines(self, height: int) -> list[Text]:
        summary = self._summary
        head = [*self._processes(), *self._findings()]
        costliest = sorted(summary.networks, key=lambda network: -network.stats.total_ns)
        detailed = sorted(self._first(costliest, _NETWORKS), key=lambda network: network.network)
        blocks: list[tuple[list[Text], Sequence[LayerSummary], list[Text]]] = [
            (list(self._latency(network)), network.layers, list(self._totals(network)))
            for network in detailed
        ]
        if summary.other_spans:
            blocks.append(([Text(), Text("Spans outside inferences", "bold")], summary.other_spans, []))
        foot = [*self._brief(costliest[len(detailed) :]), *self._process_facts(), *self._problems()]
        fixed = len(head) + len(foot) + sum(len(above) + len(below) for above, _, below in blocks)
        room = max((height - fixed) // max(len(blocks), 1), _FEWEST_TABLE_LINES)
        for above, layers, below in blocks:
            ran = any(layer.stats.count for layer in layers) or self._selection.show_all
            head += [*above, *layer_lines(layers if ran else [], self._selection, room, self._width), *below]
        if not summary.networks and not summary.other_spans and not self._trace.problems:
            head.append(Text("The capture holds no network: none was loaded, or the timeline was off."))
        return head + foot

    def _first(self, items: Sequence[T], count: int) -> Sequence[T]:
        return items if self._selection.show_all else items[:count]

    def _wrapped(self, lead: str, text: str, style: str) -> Iterator[Text]:
        lines = textwrap.wrap(printable(text), self._width - len(lead), break_on_hyphens=False)
        for index, line in enumerate(lines):
            yield Text.assemble((" " * len(lead) if index else lead, style), line)

    def _listed(self, lead: str, parts: Sequence[str]) -> Iterator[Text]:
        """One line, with as many parts as fit."""
        count = len(parts)
        if not self._selection.show_all:
            count = min(count, self._width)
            while count > 1 and len(lead + ", ".join(parts[:count])) + 3 * (count < len(parts)) > self._width:
                count -= 1
        if parts:
            yield from self._wrapped(lead, ", ".join([*parts[:count], *"…"[: count < len(parts)]]), "dim")

    def _more(self, count: int, noun: str) -> Iterable[Text]:
        return [Text(f"  and {counted(count, 'more ' + noun)} (--all)", "dim")] if count > 0 else []

    def _processes(self) -> Iterator[Text]:
        shown = self._first(self._trace.processes, _PROCESSES)
        for process in shown:
            yield Text(printable(_describe_process(process, self._width)), "bold")
        yield from self._more(len(self._trace.processes) - len(shown), "source")

    def _findings(self) -> Iterator[Text]:
        shown = self._first(self._summary.findings, _FINDINGS)
        for finding in shown:
            yield from self._wrapped("» ", finding.message, "bold yellow")
        yield from self._more(len(self._summary.findings) - len(shown), "finding")

    def _problems(self) -> Iterator[Text]:
        shown = self._first(self._trace.problems, _PROBLEMS)
        for problem in shown:
            yield from self._wrapped("Problem: ", describe_problem(self._trace, problem), "bold red")
        yield from self._more(len(self._trace.problems) - len(shown), "problem")

    def _title(self, network: NetworkSummary) -> str:
        process = self._trace.processes[network.process]
        origin = f" ({shortened(process.source, 24)})" if len(self._trace.processes) > 1 else ""
        return printable(shortened(network.name, 30) + origin)

    def _latency(self, network: NetworkSummary) -> Iterator[Text]:
        stats, warmup, whole = network.stats, network.samples.warmup, len(network.samples.inferences)
        facts = [counted(len(network.layers), "layer"), counted(network.inferences, "inference")]
        facts += [f"{whole:,} whole"] * (whole < network.inferences)
        if warmup:
            facts.append(
                f"first {duration(network.first_ns or 0)}" + f", {warmup:,} of warm-up" * (warmup > 1)
            )
        facts += [f"{significant(network.per_second)}/s"] if network.per_second else []
        yield Text()
        yield from self._wrapped(f"{self._title(network)}: ", ", ".join(facts), "bold")
        named = {"median": stats.median_ns, "p90": stats.p90_ns, "p99": stats.p99_ns, "mean": stats.mean_ns}
        if figures := [f"{name} {duration(ns)}" for name, ns in named.items() if ns is not None]:
            spread = "" if network.stdev_ns is None else f" ± {duration(network.stdev_ns)}"
            yield Text.assemble("  ", (figures[0], "bold"), "   " + "   ".join(figures[1:]) + spread)
        elif warmup:
            yield Text("  The warm-up leaves no inference to measure.")

    def _totals(self, network: NetworkSummary) -> Iterator[Text]:
        if any(total.name for total in network.backends):
            yield from self._listed("  backends   ", _shares(network.backends, "none"))
        if any(total.name not in (None, "Input", "Output") for total in network.operators):
            yield from self._listed("  operators  ", _shares(network.operators, "unknown"))
        stats, parts = network.stats, []
        if stats.total_ns:
            outside, unknown = network.outside.total_ns, network.unattributed_ns
            parts.append(
                f"{duration(outside / stats.count)} ({outside / stats.total_ns:.1%}) outside any layer"
            )
            if unknown:
                parts.append(
                    f"{duration(unknown / stats.count)} ({unknown / stats.total_ns:.1%}) unattributed"
                )
        if path := network.critical_path:
            parts.append(f"critical path {duration(path.time_ns)}")
        yield from self._listed("  time       ", parts)
        if path and self._selection.show_all:
            names = {layer.layer: layer.name for layer in network.layers}
            yield from self._wrapped(
                "  path       ", " → ".join(shortened(names[n]) for n in path.layers), "dim"
            )

    def _brief(self, networks: Sequence[NetworkSummary]) -> Iterator[Text]:
        for network in networks[:_BRIEF_NETWORKS]:
            median = (
                "" if network.stats.median_ns is None else f", median {duration(network.stats.median_ns)}"
            )
            yield Text.assemble(
                (self._title(network), "bold"), f": {counted(network.inferences, 'inference')}{median}"
            )
        yield from self._more(len(networks) - _BRIEF_NETWORKS, "network")

    def _process_facts(self) -> Iterator[Text]:
        trace, counters = self._trace, self._summary.counters
        phases = zip(*(trace.phases[column] for column in ("name", "depth", "duration_ns")), strict=True)
        yield from self._listed(
            "Set-up: ", [f"{name} {duration(ns or 0)}" for name, depth, ns in phases if not depth]
        )
        # Counters that moved most come first, since Arm NN's own mostly count to one.
        moving = counters if self._selection.show_all else sorted(counters, key=lambda each: each.total <= 1)
        pids = [f" (pid {process.pid})" * (len(trace.processes) > 1) for process in trace.processes]
        described = [_describe_counter(each) + pids[each.process] for each in moving]
        if described and not self._summary.networks:
            yield Text("Counters", "bold")
            shown = self._first(described, _COUNTER_LINES)
            yield from (Text(f"  {printable(line)}") for line in shown)
            yield from self._more(len(described) - len(shown), "counter")
        else:
            yield from self._listed("Counters: ", described)
        skipped = {
            "unknown packet": sum(process.skipped_packets for process in trace.processes),
            "unknown record": sum(process.skipped_records for process in trace.processes),
        }
        yield from self._listed(
            "Skipped: ", [counted(count, noun) for noun, count in skipped.items() if count]
        )


def _describe_process(process: Process, width: int) -> str:
    facts = (
        shortened(process.name, 24),
        process.pid and f"pid {process.pid}",
        shortened(process.software_version, 20),
    )
    details = ", ".join(fact for fact in facts if fact) or process.format
    return f"{shortened(process.source, max(width - len(details) - 2, 12))}: {details}"


def _shares(totals: Sequence[Total], nameless: str) -> list[str]:
    return [f"{shortened(total.name or nameless, 30)} {total.share:.1%}" for total in totals]


def _describe_counter(counter: CounterSummary) -> str:
    value = counter.total if counter.delta else counter.mean
    number = (
        f"{value:,.0f}" if value.is_integer() else f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    )
    # "Network loads 1 networks" says the unit twice.
    is_named = (counter.units or "").removesuffix("s") in counter.name.casefold()
    units = "" if is_named else f" {counter.units}"
    return f"{shortened(counter.name)} {'' if counter.delta else 'mean '}{number}{units}"
