"""Layers that only some inferences run."""

from dataclasses import replace

import polars as pl

import layerscope
from layerscope.analysis.diff import gate


def trace_of(path, detect_ns):
    """`track` runs in each of 60 inferences for 2 ms, and `detect` in three of four."""
    with layerscope.Profiler(file=path) as profiler:
        for frame in range(60):
            with profiler.inference("camera"):
                for name in ["track", "detect"][: 2 if frame % 4 else 1]:
                    with profiler.span(name):
                        pass
    trace = layerscope.load(path)
    detect = trace.layers.filter(name="detect")["layer"].item()
    time = pl.when(pl.col("layer") == detect).then(detect_ns).otherwise(2_000_000).cast(pl.Int64)
    spans = trace.spans.with_columns(duration_ns=time, cost_ns=time)
    totals = spans.group_by("inference").agg(pl.sum("duration_ns"))
    return replace(trace, spans=spans, inferences=trace.inferences.update(totals, on="inference"))


def test_diff_sees_them_get_slower(tmp_path):
    before, after = trace_of(tmp_path / "a.pipe", 2_000_000), trace_of(tmp_path / "b.pipe", 6_000_000)
    comparison = layerscope.compare(before, after)
    verdicts = {layer.name: layer.verdict for layer in comparison.networks[0].layers}
    assert verdicts == {"track": "same", "detect": "slower"}
    assert gate(comparison, fail_above=0.05).exit_status == 1
    assert gate(layerscope.compare(before, before), fail_above=0.05).exit_status == 0
