"""The ranked table of a sweep, as JSON and as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from layerscope.analysis.sweep import LayerDifference, RankedRun
from layerscope.text import aligned, byte_size, duration, layer_labels, printable, shortened

SETTINGS = ("model", "runtime", "backend", "threads")


def sweep_json(runs: Sequence[RankedRun]) -> list[dict[str, Any]]:
    return [run._asdict() | {"layers": [layer._asdict() for layer in run.layers]} for run in runs]


def sweep_table(runs: Sequence[RankedRun]) -> tuple[str, dict[str, list[str]], list[str]]:
    """Returns the title, the cells of each column, and the notes."""
    settings = {
        "model": [shortened(run.model, 28) for run in runs],
        "runtime": [run.runtime for run in runs],
        "backend": [shortened("+".join(run.backends), 20) for run in runs],
        "threads": [str(run.threads or "default") for run in runs],
    }
    common = {name: cells[0] for name, cells in settings.items() if len(set(cells)) == 1}
    columns = {
        "#": [str(run.rank) for run in runs],
        **{name: cells for name, cells in settings.items() if name not in common},
        "latency": [duration(run.median_ns) for run in runs],
        "interval": [_interval(run) for run in runs],
        "ratio": [f"{run.relative:,.2f}×" for run in runs],
        "memory": [byte_size(run.peak_memory_bytes) if run.peak_memory_bytes else "" for run in runs],
        "load": [duration(run.load_ns) if run.load_ns else "" for run in runs],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    title = ", ".join([f"{len(runs)} runs", *(f"{name} {cell}" for name, cell in common.items())])
    notes = ["The latency is the median with the profiler off."]
    if "interval" in columns:
        notes.append("The interval is the range of that median over several new processes.")
    return title, columns, notes


def loss_sentences(runs: Sequence[RankedRun]) -> Iterator[tuple[RankedRun, str]]:
    """What to say of each slower run, before the list of its layers."""
    for run in runs[1:]:
        if run.layers:
            operator, share = next(iter(run.operators.items()))
            by_operator = f"{share:.0%} of the loss is in {shortened(operator, 30)}"
            yield run, f"#{run.rank} against #1, with the profiler on: {by_operator}. The main layers:"
        elif run.rounds > 1 and runs[0].rounds > 1 and not run.is_clearly_slower:
            yield run, f"#{run.rank} is not clearly slower than #1: their intervals overlap."


def sweep_lines(runs: Sequence[RankedRun]) -> list[str]:
    title, columns, notes = sweep_table(runs)
    figures = {index for index, name in enumerate(columns) if name not in ("model", "runtime", "backend")}
    table = aligned([list(columns), *zip(*columns.values(), strict=True)], right=figures)
    lines = [printable(title), *table, *notes]
    for run, sentence in loss_sentences(runs):
        labels = layer_labels({each.layer: each.name for each in run.layers}, 34)
        rows = [[labels[each.layer], *layer_cells(each)[1:]] for each in run.layers]
        lines += ["", printable(sentence), *(f"  {line}" for line in aligned(rows, right={1, 3}))]
    return lines


def _interval(run: RankedRun) -> str:
    if run.low_ns is None or run.high_ns is None:
        return ""
    low, high = duration(run.low_ns), duration(run.high_ns)
    number, unit = low.split()
    return f"{number if high.endswith(f' {unit}') else low}-{high}"


def layer_cells(layer: LayerDifference) -> list[str]:
    fastest = "not in #1" if layer.fastest_ns is None else f"against {duration(layer.fastest_ns)}"
    if layer.fastest_ns == 0:
        fastest = "too short to time in #1"
    return [layer.name, duration(layer.median_ns), fastest, f"{layer.share:.0%} of the loss"]
