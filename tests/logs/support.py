"""Reads logs from memory, and prints small ones in the layout of Arm NN's own printer."""

from itertools import count

import polars as pl

from layerscope.trace import load
from layerscope.trace.source import open_bytes
from tests.support import EVENT_LOGS, ROOT

FAULTS = ROOT / "tests/data/faults"


def read(log):
    return load.read(open_bytes(log.encode() if isinstance(log, str) else log, "log"))


def sample(name):
    return (EVENT_LOGS / name).read_bytes()


def totals_us(trace):
    """Each layer's cost over all inferences, in the order of the layers."""
    totals = trace.spans.group_by("layer").agg(pl.col("cost_ns").sum()).sort("layer")
    return (totals["cost_ns"] / 1000).to_list()


def assert_same(trace, clean):
    assert trace.problems == ()
    for name, expected in clean.tables.items():
        assert trace.tables[name].equals(expected), name


def event(label, *children, wall, start=None, kernels=None, stop=None):
    start = start or [1000.0 + 1e6 * index for index in range(len(wall))]
    stop = stop or [began + took for began, took in zip(start, wall, strict=True)]
    clock = {"Wall clock time": wall, "Wall clock time (Start)": start, "Wall clock time (Stop)": stop}
    return label, (kernels or {}) | clock, children


def document(*workloads, wall, graph=""):
    numbers = count(1)

    def printed(label, measurements, children, tabs):
        number = next(numbers)
        inner = tabs + "\t"
        members = [f'{inner}"type": "Event"']
        for name, values in measurements.items():
            raw = ",\n".join(f"{inner}\t\t{value:.6f}" for value in values)
            members.append(
                f'{inner}"{name}_#{number}": {{\n{inner}\t"type": "Measurement",\n{inner}\t"raw": [\n{raw}\n'
                f'{inner}\t],\n{inner}\t"unit": "us"\n{inner}}}'
            )
        members += [printed(*child, inner) for child in children]
        return f'{tabs}"{label}_#{number}": {{\n' + ",\n".join(members) + f"\n{tabs}}}"

    root = event("inference_measurements", event("Execute", *workloads, wall=wall), wall=wall)
    return '{\n\t"ArmNN": {\n' + graph + printed(*root, "\t\t") + "\n\t}\n}\n"


def network(*labels):
    """The layers of a log whose workloads have these labels."""
    return read(document(*(event(label, wall=[1.0]) for label in labels), wall=[100.0])).layers
