"""The ranked table of a sweep, as JSON and for a terminal."""

from collections.abc import Sequence
from typing import Any

from layerscope.analysis.sweep import LayerDifference, RankedRun
from layerscope.text import aligned, byte_size, duration, printable, shortened


def sweep_json(runs: Sequence[RankedRun]) -> list[dict[str, Any]]:
    return [run._asdict() | {"layers": [layer._asdict() for layer in run.layers]} for run in runs]


def sweep_lines(runs: Sequence[RankedRun]) -> list[str]:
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
    figures = {index for index, name in enumerate(columns) if name not in ("model", "runtime", "backend")}
    title = ", ".join([f"{len(runs)} runs", *(f"{name} {cell}" for name, cell in common.items())])
    lines = [printable(title), *aligned([list(columns), *zip(*columns.values(), strict=True)], right=figures)]
    lines.append("The latency is the median with the profiler off.")
    if "interval" in columns:
        lines.append("The interval is the range of that median over several new processes.")

    for run in runs[1:]:
        if run.layers:
            lines += ["", f"#{run.rank} loses most against #1 in these layers, with the profiler on:"]
            lines += [
                f"  {line}" for line in aligned([_layer_cells(each) for each in run.layers], right={1, 3})
            ]
        elif run.rounds > 1 and runs[0].rounds > 1 and not run.is_clearly_slower:
            lines += ["", f"#{run.rank} is not clearly slower than #1: their intervals overlap."]
    return lines


def _interval(run: RankedRun) -> str:
    if run.low_ns is None or run.high_ns is None:
        return ""
    low, high = duration(run.low_ns), duration(run.high_ns)
    number, unit = low.split()
    return f"{number if high.endswith(f' {unit}') else low}-{high}"


def _layer_cells(layer: LayerDifference) -> list[str]:
    fastest = "not in #1" if layer.fastest_ns is None else f"against {duration(layer.fastest_ns)}"
    return [shortened(layer.name, 34), duration(layer.median_ns), fastest, f"{layer.share:.0%} of the loss"]
