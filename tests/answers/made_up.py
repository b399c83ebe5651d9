"""Made-up traces, for the cases that no real capture at hand shows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Process, Trace, table
from layerscope.trace.operators import role_of
from layerscope.trace.readers.armnn.names import infer_operator


class Step(NamedTuple):
    """A layer. `ms` is one time, or one for each inference."""

    name: str
    ms: object
    backend: str | None = "CpuAcc"
    operator: str | None = None
    role: str | None = None
    timing: str = "wall"
    macs: int | None = None


def chain(*times, **rest):
    return [Step(f"Conv2D:0:{at}", ms, **rest) for at, ms in enumerate(times)]


def made_up(steps, inferences=30, outside_ms=0.01, noise=0.005, seed=0, **rest):
    """One network, whose layers run in turn."""
    jitter = 1 + noise * np.random.default_rng(seed).standard_normal((inferences, len(steps)))
    costs = np.array([np.broadcast_to(step.ms, inferences) for step in steps]).T * 1e6 * jitter
    costs = costs.astype(np.int64)
    durations = costs.sum(axis=1) + (np.asarray(outside_ms) * 1e6).astype(np.int64)
    starts = durations.cumsum() - durations
    operators = [step.operator or infer_operator(step.name) for step in steps]
    layers = {
        "network": [0] * len(steps),
        "operator": operators,
        "role": [step.role or role_of(each).value for step, each in zip(steps, operators, strict=True)],
    } | {field: [getattr(step, field) for step in steps] for field in ("name", "backend", "timing", "macs")}
    runs = {
        "network": [0] * inferences,
        "start_ns": starts,
        "duration_ns": durations,
        "whole": [True] * inferences,
    }
    spans = {
        "inference": np.repeat(np.arange(inferences), len(steps)),
        "layer": np.tile(np.arange(len(steps)), inferences),
        "start_ns": (starts[:, None] + costs.cumsum(axis=1) - costs).ravel(),
        "duration_ns": costs.ravel(),
        "cost_ns": costs.ravel(),
    }
    return Trace(
        (Process("made up", "pipe", runtime="armnn"),),
        networks=table("networks", {"process": [0]}),
        layers=table("layers", layers),
        inferences=table("inferences", runs),
        spans=table("spans", spans),
        **rest,
    )


def with_inputs(trace, shapes=None, labels=None, types=None):
    """Gives each inference its input shapes, label and data types."""
    given = {"input_shapes": shapes, "label": labels, "input_types": types}
    columns = [
        pl.Series(name, values, trace.inferences[name].dtype) for name, values in given.items() if values
    ]
    return replace(trace, inferences=trace.inferences.with_columns(columns))
