"""Parses what benchmark_model prints: its tables of operators, as text or CSV, and its latencies."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

ROW_LIMIT = 200_000
_LONGEST_LINE = 1 << 16
_NUMBER = r"\d{1,15}(?:\.\d{0,15})?(?:e[+-]?0?\d)?"
_GAP = r"(?:,\s|\s)\s*"
# After the node's type: [start], first, average, share, running share, memory, calls, and then its name.
_FIGURES = re.compile(
    rf"(?<=\s){_NUMBER}{_GAP}(?P<average>{_NUMBER}){_GAP}(?P<share>{_NUMBER}|-?nan)%{_GAP}(?:{_NUMBER}|-?nan)%"
    rf"{_GAP}-?{_NUMBER}{_GAP}(?P<calls>\d{{1,9}})(?:{_GAP}|,?$)"
)
_START_COLUMN = re.compile(rf"\s-?{_NUMBER},?$")
_HEADING = re.compile(r"\[[Nn]ode type\]|node type, ")
_CSV_HEADING = re.compile(r'node type"?([,;\t])')
_DECIMAL_COMMA = re.compile(r"^(\d+),(\d+%?)$")
_TITLE = re.compile(r"={3} ([A-Z][A-Za-z ]{1,40}) ={3}")
_SUBGRAPH = re.compile(r"Subgraph \(index: (\d{1,9})[,)]")
_INPUT_SHAPES = re.compile(r"Input shapes: \[(\d{1,9}(?:[,:]\d{1,9}){0,255})\]")
_STATISTIC = re.compile(rf"\b(count|curr|min|max|avg|std)=({_NUMBER})")
_STAGE = re.compile(rf"(Init|First inference|Inference \(avg\)|Inference|no stats): ({_NUMBER})")


class OperatorRow(NamedTuple):
    node_type: str
    average_ms: float  # of one call
    share: float | None  # of its table, from 0 to 1
    calls: int  # in one run, rounded down
    name: str


@dataclass
class OperatorTable:
    line: int
    subgraph: int = 0
    is_inside_delegate: bool = False
    rows: list[OperatorRow] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)  # of the sum of its rows, in µs


@dataclass
class Benchmark:
    """What one start of the program printed."""

    graph: str | None = None
    input_shapes: list[list[int]] | None = None
    stages: dict[str, float] = field(default_factory=dict)  # in µs
    latency: dict[str, float] = field(default_factory=dict)  # statistics of the timed runs, in µs
    tables: list[OperatorTable] = field(default_factory=list)
    dropped_events: bool = False


class BenchmarkParser:
    def __init__(self) -> None:
        self.benchmarks = [Benchmark()]
        self.rows = 0
        self._is_set_up = self._is_run_order = self._has_start_column = False
        self._follows_title = False
        self._subgraph, self._is_inside_delegate = 0, False
        self._table: OperatorTable | None = None

    def add_line(self, number: int, line: str) -> None:
        if self._is_run_order and self._table and (figures := _FIGURES.search(line)):
            self._add_row(self._table, line, figures)
        elif title := _TITLE.search(line):
            self._begin_table(number, is_run_order=title[1] == "Run Order")
            self._follows_title = True
        elif heading := _HEADING.search(line):
            if not self._follows_title:  # some builds print none, and the run order comes first
                self._begin_table(number, is_run_order=self._table is None and "[Name]" in line)
            self._follows_title = False
            self._has_start_column = "start" in line[heading.end() :]
        elif "Timings (microseconds): " in line:
            if self._table and not self._table.timings:
                self._table.timings = _statistics(line)
            self._table = None
        else:
            self._add_message(line)

    def _add_message(self, line: str) -> None:
        if "Profiling Info for" in line:
            self._is_set_up = "Initialization" in line
            self._subgraph, self._is_inside_delegate = 0, False
        elif "Primary graph (name:" in line or "Delegate internal:" in line:
            self._subgraph, self._is_inside_delegate = 0, "Delegate internal:" in line
        elif subgraph := _SUBGRAPH.search(line):
            self._subgraph, self._is_inside_delegate = int(subgraph[1]), False
        elif "Dropping ProfileBuffer event" in line:
            self._before_tables().dropped_events = True
        elif "Graph: [" in line:
            if self.benchmarks[-1].latency:  # the start before it was not profiled
                self._begin_benchmark()
            self._before_tables().graph = line.partition("Graph: [")[2].removesuffix("]")
        elif shapes := _INPUT_SHAPES.search(line):
            self._before_tables().input_shapes = [
                [int(length) for length in shape.split(",")] for shape in shapes[1].split(":")
            ]
        elif "nference timings in us:" in line:
            self._before_tables().stages = {stage: float(time) for stage, time in _STAGE.findall(line)}
        elif "count=" in line and "curr=" in line and "Memory (bytes)" not in line:
            # The warm-up's statistics come first, and the timed runs' replace them.
            self._before_tables().latency = _statistics(line)

    def _before_tables(self) -> Benchmark:
        """Such messages come before the tables, so after a table they belong to the next start."""
        if any(table.timings for table in self.benchmarks[-1].tables):
            self._begin_benchmark()
        return self.benchmarks[-1]

    def _begin_benchmark(self) -> None:
        self.benchmarks.append(Benchmark())
        self._subgraph, self._is_inside_delegate, self._table = 0, False, None

    def _begin_table(self, line: int, is_run_order: bool) -> None:
        self._is_run_order = is_run_order
        if is_run_order and self._is_set_up:
            self._table = None
        elif is_run_order:
            self._table = OperatorTable(line, self._subgraph, self._is_inside_delegate)
            self.benchmarks[-1].tables.append(self._table)

    def _add_row(self, table: OperatorTable, line: str, figures: re.Match[str]) -> None:
        node_type = line[: figures.start()].strip()
        if self._has_start_column:
            node_type = _START_COLUMN.sub("", node_type).strip()
        share = None if "nan" in figures["share"] else float(figures["share"]) / 100
        # The CSV has a tab for each comma in a name.
        name = " ".join(line[figures.end() :].replace("\t", ",").split())
        row = OperatorRow(
            node_type.rstrip(", "), float(figures["average"]), share, int(figures["calls"]), name
        )
        table.rows.append(row)
        self.rows += 1


def printed_lines(text: str) -> Iterator[str]:
    """Undoes what a spreadsheet does to the CSV form: quotes, empty cells, separators and decimal commas."""
    heading = _CSV_HEADING.search(text)
    for line in text.splitlines():
        line = line[:_LONGEST_LINE]
        if heading:
            cells = (cell.strip(" ") for cell in next(csv.reader([line], delimiter=heading[1])))
            line = ", ".join(_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in cells if cell)
        yield line.rstrip()


def _statistics(line: str) -> dict[str, float]:
    """One value, or several that are the same, is printed as only `count` and `curr`."""
    found = {name: float(value) for name, value in _STATISTIC.findall(line)}
    if "curr" in found and "avg" not in found and (found.get("count") == 1 or "all same" in line):
        found |= dict.fromkeys(("min", "max", "avg"), found["curr"])
    return found if found.get("count", 0) >= 1 and "avg" in found else {}
