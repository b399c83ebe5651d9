"""The report for a terminal. By default it takes one screen."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.text import Text

from layerscope.analysis.samples import Basis
from layerscope.analysis.summary import NetworkSummary, Summary
from layerscope.analysis.sweep import RankedRun, rank_runs
from layerscope.reporters import report_wording as wording
from layerscope.reporters.layer_table import LayerTable
from layerscope.reporters.selection import Selection
from layerscope.reporters.sweep import sweep_lines
from layerscope.reporters.terminal import print_lines, screen_size, wrapped
from layerscope.text import aligned, counted, fitted, printable, shortened
from layerscope.trace.load import runtime_of

T = TypeVar("T")

_FEWEST_TABLE_LINES, _COUNTER_LINES = 6, 14
_FINDINGS, _PROBLEMS, _PROCESSES, _NETWORKS, _BRIEF_NETWORKS, _GROUPS = 2, 5, 3, 4, 8, 4


def print_report(summary: Summary, selection: Selection | None = None) -> None:
    width, height = screen_size()
    report = _Report(summary, selection or Selection(), width)
    runs = rank_runs(summary)
    print_lines(report.sweep_lines(runs, height) if runs else report.lines(height))


class _Report:
    def __init__(self, summary: Summary, selection: Selection, width: int) -> None:
        self._summary, self._trace = summary, summary.trace
        self._selection, self._width = selection, width

    def lines(self, height: int) -> list[Text]:
        summary = self._summary
        costliest = sorted(summary.networks, key=lambda network: -network.stats.total_ns)
        detailed = sorted(self._first(costliest, _NETWORKS), key=lambda network: network.network)
        around_tables = [(list(self._latency(each)), list(self._totals(each))) for each in detailed]
        others_title = [Text(), Text("Spans outside inferences", "bold")] if summary.other_spans else []
        foot = [*self._brief(costliest[len(detailed) :]), *self._process_facts(), *self._problems()]

        taken = len(others_title) + len(foot) + sum(len(above) + len(below) for above, below in around_tables)
        tables = len(detailed) + (1 if summary.other_spans else 0)
        lines = [*self._processes(), *self._findings(_FINDINGS)]
        if tables == 1 and taken + len(lines) + _FEWEST_TABLE_LINES > height + 1:
            lines = [*self._processes(), *self._findings(1)]
        taken += len(lines)
        room = max((height - taken) // max(tables, 1), _FEWEST_TABLE_LINES)
        table = LayerTable(self._selection, room, self._width)
        for network, (above, below) in zip(detailed, around_tables, strict=True):
            lines += [*above, *self._layers(network, table), *below]
        if summary.other_spans:
            lines += [*others_title, *table.of_layers(summary.other_spans)]
        if not tables and not self._trace.problems:
            lines.append(Text("The capture holds no network: none ran while it was recorded."))
        return lines + foot

    def sweep_lines(self, runs: Sequence[RankedRun], height: int) -> list[Text]:
        """One sweep shows its ranked table alone, unless an option asks for layers."""
        title, *rest = sweep_lines(runs)
        lines = [Text(title, "bold"), *map(Text, rest), Text()]
        if self._selection != Selection() or len({each.source for each in self._trace.processes}) > 1:
            return lines + self.lines(height)
        hint = Text("Use --top 10 or --all to see the layers of each run.", "dim")
        return [*lines, *self._findings(_FINDINGS), *self._problems(), hint]

    def _first(self, items: Sequence[T], count: int) -> Sequence[T]:
        return items if self._selection.show_all else items[:count]

    def _listed(self, lead: str, parts: Sequence[str]) -> list[Text]:
        """Returns one line, with as many parts as fit."""
        shown = list(self._first(parts, self._width))
        if not self._selection.show_all and len(lead + ", ".join(shown)) > self._width:
            while len(shown) > 1 and len(f"{lead}{', '.join(shown)}, …") > self._width:
                shown.pop()
        if len(shown) < len(parts):
            shown.append("…")
        return wrapped(lead, ", ".join(shown), "dim", self._width)

    def _more(self, count: int, noun: str) -> list[Text]:
        return [Text(f"  and {counted(count, 'more ' + noun)} (--all)", "dim")] if count > 0 else []

    def _processes(self) -> Iterator[Text]:
        shown = self._first(self._trace.processes, _PROCESSES)
        for process in shown:
            yield Text(printable(wording.describe_process(process, self._width)), "bold")
            if process.machine and self._selection.show_all:
                yield from wrapped("  on ", process.machine, "", self._width)
        yield from self._more(len(self._trace.processes) - len(shown), "source")

    def _findings(self, most: int) -> Iterator[Text]:
        shown = self._first(self._summary.findings, most)
        for finding in shown:
            yield from wrapped("» ", finding.message, "bold yellow", self._width)
        yield from self._more(len(self._summary.findings) - len(shown), "finding")

    def _problems(self) -> Iterator[Text]:
        shown = self._first(self._trace.problems, _PROBLEMS)
        for problem in shown:
            message = wording.describe_problem(self._trace, problem)
            yield from wrapped("Problem: ", message, "bold red", self._width)
        yield from self._more(len(self._trace.problems) - len(shown), "problem")

    def _title(self, network: NetworkSummary) -> str:
        process = self._trace.processes[network.process]
        origin = f" ({shortened(process.source, 24)})" if len(self._trace.processes) > 1 else ""
        return printable(shortened(network.name, 30) + origin)

    def _latency(self, network: NetworkSummary) -> Iterator[Text]:
        yield Text()
        facts = ", ".join(wording.network_facts(network))
        yield from wrapped(f"{self._title(network)}: ", facts, "bold", self._width)
        if figures := wording.latency_figures(network):
            yield Text.assemble("  ", (figures[0], "bold"), "".join(f"   {each}" for each in figures[1:]))
        for note in wording.notes(network, self._trace.processes[network.process]):
            yield from wrapped("  ", note, "", self._width)
        yield from self._groups(network)

    def _groups(self, network: NetworkSummary) -> Iterator[Text]:
        groups = self._first(sorted(network.groups, key=lambda group: -group.stats.total_ns), _GROUPS)
        if len(network.groups) > 1:
            rows = wording.group_rows(groups, network.stats.total_ns)
            if not self._selection.show_all:
                rows = [[fitted(printable(name), self._width - 48), *rest] for name, *rest in rows]
            header, *lines = aligned(rows, right=range(1, len(rows[0])))
            yield Text(f"  {header}", "bold")
            yield from (Text(f"  {line}") for line in lines)
            yield from self._more(len(network.groups) - len(groups), "group")
        for group in groups:
            title, parts = wording.time_against_size(group)
            yield from self._listed(f"  {title:<9}  ", parts)

    def _layers(self, network: NetworkSummary, table: LayerTable) -> list[Text]:
        has_run = any(layer.stats.count for layer in network.layers)
        if not network.layers or not (has_run or network.has_only_sizes or self._selection.show_all):
            return []
        if self._selection.by:
            inferences = 0 if network.basis is Basis.EXECUTIONS else network.stats.count
            return table.of_totals(network.totals(self._selection.by), inferences)
        return table.of_layers(network.layers, runtime_of(self._trace.processes[network.process]).name_suffix)

    def _totals(self, network: NetworkSummary) -> Iterator[Text]:
        if network.has_only_sizes:
            return
        backends, operators = network.backends, network.operators
        if any(total.name for total in backends):
            yield from self._listed("  backends   ", wording.shares(backends, "none"))
        has_operators = any(total.name not in (None, "Input", "Output") for total in operators)
        if has_operators and self._selection.by != "operator":
            yield from self._listed("  operators  ", wording.shares(operators, "unknown"))
        yield from self._listed("  time       ", wording.other_time(network))
        if self._selection.sizes:
            yield from self._listed("  sizes      ", wording.sizes(network))
        limits = wording.limits_used(network, self._summary.limits[network.process], self._selection.show_all)
        yield from wrapped("  limits     ", ", ".join(limits), "dim", self._width)
        if network.critical_path and self._selection.show_all:
            labels = {layer.layer: layer.label for layer in network.layers}
            path = " → ".join(shortened(labels[layer]) for layer in network.critical_path.layers)
            yield from wrapped("  path       ", path, "dim", self._width)

    def _brief(self, networks: Sequence[NetworkSummary]) -> Iterator[Text]:
        for network in networks[:_BRIEF_NETWORKS]:
            facts = [counted(network.inferences, "inference"), *wording.latency_figures(network)[:1]]
            yield Text.assemble((self._title(network), "bold"), f": {', '.join(facts)}")
        yield from self._more(len(networks) - _BRIEF_NETWORKS, "network")

    def _process_facts(self) -> Iterator[Text]:
        yield from self._listed("Set-up: ", wording.set_up(self._trace))
        described = wording.counters(self._summary)
        if described and not self._summary.networks:
            yield Text("Counters", "bold")
            shown = self._first(described, _COUNTER_LINES)
            yield from (Text(f"  {printable(line)}") for line in shown)
            yield from self._more(len(described) - len(shown), "counter")
        else:
            yield from self._listed("Counters: ", described)
        yield from self._listed("Skipped: ", wording.skipped(self._trace))
