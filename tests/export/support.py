"""The real Perfetto engine, and farms of captures."""

import json
import os
import shutil

from polars.testing import assert_frame_equal

from tests.support import CAPTURES, EVENT_LOGS, require
from tools.perfetto_query import query


def perfetto_rows(path, **selects):
    """Runs several queries in one start of the engine. Each is given as (columns, the rest of the SQL)."""
    require(shutil.which("node"), "Node.js is not installed")
    parts = (
        f"(SELECT json_group_array(json_array({columns})) FROM {rest}) AS {name}"
        for name, (columns, rest) in selects.items()
    )
    (row,) = query(path.read_bytes(), f"SELECT {', '.join(parts)}")
    return {name: [tuple(each) for each in json.loads(row[name])] for name in selects}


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
