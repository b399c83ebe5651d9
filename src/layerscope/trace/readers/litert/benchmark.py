"""Makes a Trace of benchmark_model's output. It has only averages, so there are no inferences or spans."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from layerscope.errors import InputError
from layerscope.text import counted
from layerscope.trace.combine import combine
from layerscope.trace.model import Problem, ProblemKind, Process, Trace, table_of_rows
from layerscope.trace.model_facts import Row
from layerscope.trace.operators import WHOLE_SUBGRAPH
from layerscope.trace.readers.litert.benchmark_text import (
    ROW_LIMIT,
    Benchmark,
    BenchmarkParser,
    OperatorRow,
    OperatorTable,
    printed_lines,
)
from layerscope.trace.readers.litert.runtime import CONTROL_FLOW, STEP_BACKEND
from layerscope.trace.source import OpenFile
from layerscope.trace.text import changed_names, line_prefix, text_of

BENCHMARK_LIMIT = 1000
_SET_UP = ("AllocateTensors", "ModifyGraphWithDelegate")
_RUN_ORDER = re.compile(r'"?={1,40} Run Order')
_TIMINGS = re.compile(r"Timings \(microseconds\)")
_INDEX = re.compile(r"\]:(\d{1,9})$")
_STEP = re.compile(r"Delegate/(.*):\d+")
_LITERT_SUMMARY = re.compile(r"\[(Builtin|Delegate)\]:\d+")
_LONGEST_TOTAL_NS = 2**62


def read_benchmark(file: OpenFile) -> Trace:
    """Each start of the program in the log becomes a process."""
    text = "\n" + text_of(file).replace("\xa0", " ")
    title = _RUN_ORDER.search(text) or _TIMINGS.search(text)
    if prefix := title and line_prefix(text, title.start()):
        text = prefix.sub("\n", text)
    parser = BenchmarkParser()
    for number, line in enumerate(printed_lines(text)):
        parser.add_line(number, line)
        if parser.rows > ROW_LIMIT:
            raise InputError(f"{file.name}: its tables have more than {ROW_LIMIT:,} rows, at line {number:,}")
    benchmarks = [each for benchmark in parser.benchmarks for each in _split(benchmark)]
    if not benchmarks:
        raise InputError(f"{file.name}: benchmark_model's Run Order table of the timed runs has no rows")
    if len(benchmarks) > BENCHMARK_LIMIT:
        raise InputError(f"{file.name}: it holds more than {BENCHMARK_LIMIT:,} benchmarks")
    if any(_LITERT_SUMMARY.fullmatch(row.name) for row in benchmarks[0].tables[0].rows):
        raise InputError(
            f"{file.name}: it is LiteRT's own summary, which does not say how many runs its times are of; "
            "profile the model with layerscope run"
        )
    return combine([_BenchmarkTables(benchmark, file.name).trace() for benchmark in benchmarks])


def _split(benchmark: Benchmark) -> Iterator[Benchmark]:
    """Files that were joined with cat have several main tables, and no messages between them."""
    current = None
    for table in benchmark.tables:
        if all(row.node_type in _SET_UP for row in table.rows):
            continue
        if not table.subgraph and not table.is_inside_delegate:
            if current:
                yield current
            current = Benchmark(tables=[table]) if current else replace(benchmark, tables=[table])
        elif current:
            current.tables.append(table)
    if current:
        yield current


class _BenchmarkTables:
    def __init__(self, benchmark: Benchmark, source: str) -> None:
        self._benchmark, self._source = benchmark, source
        self._layers: list[Row] = []
        self._problems: list[Problem] = []
        main, *inner = benchmark.tables
        self._runs = int(main.timings.get("count") or benchmark.latency.get("count") or 1)
        if not main.timings and not benchmark.latency:
            message = "The table's Timings line is missing, so the number of runs is unknown."
            self._note(ProblemKind.ASSUMED, f"{message} The times are those of one average run.")
        if benchmark.dropped_events:
            message = "benchmark_model dropped events, so its tables are incomplete."
            self._note(ProblemKind.LOSS, f"{message} Raise its --max_profiling_buffer_entries.")
        self._add(main, None)
        self._sum_of_layers_ns = sum(layer["duration_ns"] for layer in self._layers)
        for table in inner:
            self._add_inner(table)

    def _note(self, kind: ProblemKind, message: str) -> None:
        self._problems.append(Problem(kind, message, network=0))

    def _add_inner(self, table: OperatorTable) -> None:
        """Its rows are counted in another row too, but the output does not say in which."""
        main = self._benchmark.tables[0].rows
        if table.is_inside_delegate:
            owners = [row for row in main if _is_whole_delegate(row)]
        else:
            rows = (row for each in self._benchmark.tables for row in each.rows)
            owners = [row for row in rows if row.node_type in CONTROL_FLOW]
        if len(owners) == 1 and owners[0] in main:
            parent = main.index(owners[0])
            self._add(table, parent)
            if table.is_inside_delegate:
                self._layers[parent]["operator"] = owners[0].node_type  # its steps are known after all
        else:
            cause = f"the output does not say which operator contains its {counted(len(table.rows), 'layer')}"
            self._note(ProblemKind.UNREADABLE, f"The table at line {table.line:,} is left out: {cause}.")

    def _add(self, table: OperatorTable, parent: int | None) -> None:
        shares = sum(row.share or 0 for row in table.rows)
        # Each share is rounded to a thousandth of a percent.
        if 0 < shares < 1 - 1e-5 * len(table.rows):
            message = f"The table at line {table.line:,} lacks some rows: those that it has are {shares:.1%}"
            self._note(ProblemKind.TRUNCATED, f"{message} of its time.")
        runs = int(table.timings.get("count", self._runs))
        for row in table.rows:
            executions = max(row.calls, 1) * runs
            # A share has more digits than an average, which is rounded to a microsecond.
            if table.timings and row.share is not None:
                total_ns = self._time_ns(row.share * runs * table.timings["avg"])
            else:
                total_ns = self._time_ns(row.average_ms * 1000 * executions)
            index = _INDEX.search(row.name)
            is_of_the_model = parent is None and _backend(row) in ("builtin", None)
            self._layers.append(
                {
                    "layer": len(self._layers),
                    "name": _name(row, table),
                    "operator": _operator(row),
                    "backend": _backend(row),
                    "parent": parent,
                    "model_index": int(index[1]) if index and is_of_the_model else None,
                    "executions": min(executions, _LONGEST_TOTAL_NS),
                    "duration_ns": total_ns,
                    "cost_ns": total_ns,
                }
            )
            if parent is not None:
                self._layers[parent]["cost_ns"] = max(self._layers[parent]["cost_ns"] - total_ns, 0)

    def _time_ns(self, microseconds: float) -> int:
        if microseconds * 1000 * (len(self._layers) + 1) >= _LONGEST_TOTAL_NS:
            raise InputError(f"{self._source}: its times are impossibly long, so the file is damaged")
        return round(microseconds * 1000)

    def _network_totals(self) -> Row:
        benchmark, timings = self._benchmark, self._benchmark.tables[0].timings
        stated = (benchmark.stages.get(name) for name in ("Inference (avg)", "Inference", "no stats"))
        mean_us = next(filter(None, stated), None) or benchmark.latency.get("avg")
        spread = benchmark.latency if mean_us else timings
        total_us = self._runs * (mean_us or timings.get("avg") or 0)
        return {
            "network": 0,
            "inferences": self._runs,
            "total_ns": self._time_ns(total_us) or self._sum_of_layers_ns,
            "is_sum_of_layers": not mean_us,
            "input_shapes": benchmark.input_shapes,
            **{
                column: self._time_ns(spread[name]) if name in spread else None
                for column, name in (("min_ns", "min"), ("max_ns", "max"), ("stdev_ns", "std"))
            },
        }

    def trace(self) -> Trace:
        graph, load_us = self._benchmark.graph, self._benchmark.stages.get("Init")
        layers = table_of_rows("layers", self._layers, network=0)
        phases = [] if load_us is None else [{"name": "load", "duration_ns": self._time_ns(load_us)}]
        return Trace(
            (Process(self._source, "benchmark-model", runtime="litert", clock_resolution_ns=1000),),
            networks=table_of_rows("networks", [{"process": 0, "name": graph and PurePath(graph).name}]),
            layers=layers,
            network_totals=table_of_rows("network_totals", [self._network_totals()]),
            layer_totals=table_of_rows("layer_totals", self._layers),
            phases=table_of_rows("phases", phases, process=0, depth=0),
            problems=(*self._problems, *changed_names(layers)),
        )


def _name(row: OperatorRow, table: OperatorTable) -> str:
    """Outside the main subgraph, benchmark_model prints the names of the wrong tensors."""
    if not table.subgraph:
        return row.name or row.node_type
    index = _INDEX.search(row.name)
    return f"subgraph {table.subgraph}/" + (f"{row.node_type}:{index[1]}" if index else row.name)


def _operator(row: OperatorRow) -> str:
    if _is_whole_delegate(row):
        return WHOLE_SUBGRAPH
    step = _STEP.fullmatch(row.name)
    return step[1] if step else row.node_type


def _backend(row: OperatorRow) -> str | None:
    if _STEP.fullmatch(row.name):
        return STEP_BACKEND if "(" in row.name else None
    if row.node_type in CONTROL_FLOW or row.node_type == "DelegateOpInvoke":
        return None
    return row.node_type if _is_whole_delegate(row) else "builtin"


def _is_whole_delegate(row: OperatorRow) -> bool:
    """A delegate that does not time its steps is one row, whose type is the delegate's name."""
    is_delegate = "delegate" in row.node_type.lower() and row.node_type != "DelegateOpInvoke"
    return is_delegate or row.node_type in ("ethos-u", "edgetpu-custom-op")
