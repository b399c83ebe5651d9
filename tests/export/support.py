"""The real Perfetto engine, and traces that no capture gives."""

import json
import os
import shutil

from polars.testing import assert_frame_equal

from layerscope.trace.model import Problem, Process, Trace, table
from tests.support import CAPTURES, EVENT_LOGS, require
from tools.perfetto_query import query

HOSTILE_NAMES = [
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "@SUM(A1)",
    "\"quoted\", 'twice'; DROP TABLE spans; --",
    "two\nlines",
    "\x1b[2J\x1b]0;title\x07",
    "[bold red]markup[/]",
    'a\\"] -> b [label="\\N &lt; <b>',
    "{} schön 层 😀",
    "ends in a backslash\\",
]


def perfetto_rows(path, **selects):
    """Runs several queries in one start of the engine. Each is given as (columns, the rest of the SQL)."""
    require(shutil.which("node"), "Node.js is not installed")
    parts = (
        f"(SELECT json_group_array(json_array({columns})) FROM {rest}) AS {name}"
        for name, (columns, rest) in selects.items()
    )
    (row,) = query(path.read_bytes(), f"SELECT {', '.join(parts)}")
    return {name: [tuple(each) for each in json.loads(row[name])] for name in selects}


def chain(names, start_ns=1000, **tables):
    """One inference of layers that feed each other, 10 ns each."""
    count = len(names)
    layers = {"name": names, "network": [0] * count, "backend": names, "role": ["compute"] * count}
    inference = {"network": [0], "thread": [0], "start_ns": [start_ns], "duration_ns": [10 * count]}
    spans = {"layer": range(count), "start_ns": range(start_ns, start_ns + 10 * count, 10)}
    spans |= {"inference": [0] * count, "thread": [0] * count}
    spans |= {"duration_ns": [10] * count, "cost_ns": [10] * count}
    defaults = {
        "networks": {"process": [0], "name": names[-1:]},
        "layers": layers
        | {"guid": [2**64 - 1 - index for index in range(count)], "timing": ["wall"] * count},
        "connections": {
            "network": [0] * (count - 1),
            "producer": range(count - 1),
            "consumer": range(1, count),
        },
        "threads": {"process": [0], "tid": [2**63 + 1]},
        "inferences": inference | {"whole": [True]},
        "spans": spans,
    }
    return Trace(
        processes=(Process("run.pipe", "pipe", 7, names[-1]),),
        problems=(Problem("cut-short", f"the file ends in {names[-1]}", 12),),
        **{name: table(name, columns) for name, columns in (defaults | tables).items()},
    )


def make_farm(folder, count):
    """Links to the real captures and logs in turn, under tagged folders."""
    sources = sorted([*CAPTURES.rglob("*.pipe"), *EVENT_LOGS.iterdir()], key=lambda path: path.name[::-1])
    paths = [folder / f"device=d{index % 3}/build={index % 7}/{index}.run" for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(sources[index % len(sources)])
    return paths


def assert_same_data_set(actual, expected):
    assert sorted(os.listdir(actual.folder)) == sorted(os.listdir(expected.folder))
    for name in actual.TABLES:
        assert_frame_equal(actual[name], expected[name], check_exact=True)
