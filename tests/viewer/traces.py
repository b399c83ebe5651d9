"""Traces of shapes that no capture has."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from layerscope.trace.model import Process, Trace, table

MINILM = Path(__file__).with_name("data") / "minilm.json.gz"


def run_of(costs_ns, start_ns=10**9, names=None, **tables):
    """One network whose layers run back to back. `costs_ns` has a row for each inference."""
    costs_ns = np.asarray(costs_ns, np.int64)
    inferences, layers = costs_ns.shape
    starts = start_ns + np.cumsum(costs_ns) - costs_ns.ravel()
    columns = {
        "networks": {"process": [0]},
        "layers": {
            "network": [0] * layers,
            "name": names or [f"layer {index}" for index in range(layers)],
            "role": ["compute"] * layers,
            "timing": ["wall"] * layers,
        },
        "connections": {
            "network": [0] * (layers - 1),
            "producer": range(layers - 1),
            "consumer": range(1, layers),
        },
        "threads": {"process": [0], "tid": [1]},
        "inferences": {
            "network": [0] * inferences,
            "thread": [0] * inferences,
            "start_ns": starts[::layers],
            "duration_ns": costs_ns.sum(axis=1),
            "whole": [True] * inferences,
        },
        "spans": {
            "inference": np.repeat(np.arange(inferences), layers),
            "layer": np.tile(np.arange(layers), inferences),
            "thread": np.zeros(len(starts), int),
            "start_ns": starts,
            "duration_ns": costs_ns.ravel(),
            "cost_ns": costs_ns.ravel(),
        },
    }
    frames = {name: table(name, each) for name, each in (columns | tables).items()}
    return Trace(processes=(Process("run.pipe", "pipe"),), **frames)


def long_run(outlier=31_234):
    """50,000 inferences of 4 layers. In one of them, layer 2 takes 5 ms and not 0.1 ms."""
    costs_ns = np.random.default_rng(0).integers(99_000, 101_000, (50_000, 4))
    costs_ns[outlier, 2] = 5_000_000
    return run_of(costs_ns)


def gpu_run(layers):
    """One inference whose layers all have one name, and one GPU kernel of 1 µs each."""
    kernels = {"span": range(layers), "name": ["gemm"] * layers, "duration_ns": [1000] * layers}
    trace = run_of([[1000] * layers], names=["Convolution"] * layers, kernels=kernels)
    return replace(trace, layers=trace.layers.with_columns(timing=pl.lit("kernels")))
