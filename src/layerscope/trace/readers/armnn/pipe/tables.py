"""The five raw tables of a capture."""

from typing import NamedTuple

import numpy as np
import polars as pl

from layerscope.trace.model import Problem
from layerscope.trace.readers.armnn.pipe import decode as d
from layerscope.trace.readers.armnn.pipe.arrays import Ints
from layerscope.trace.readers.armnn.pipe.scan import WORKERS, Scan, retry_if_joined
from layerscope.trace.readers.armnn.pipe.streams import Chunk
from layerscope.trace.source import Data, PathLike, open_file
from layerscope.wire.records import Entity, Event, EventClass, Relationship

_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 20, 1 << 26
_LABELS_AT_ONCE = 1 << 16


class Records(NamedTuple):
    """Each table is in stream order, with a column for each field of the record of that name."""

    labels: pl.DataFrame
    entities: pl.DataFrame
    event_classes: pl.DataFrame
    relationships: pl.DataFrame
    events: pl.DataFrame
    problems: tuple[Problem, ...]


def read_records(path: PathLike) -> Records:
    """Decodes every timeline record of a capture, and links none of them."""
    file = open_file(path)
    return decode_records(file.data, file.name)


def decode_records(data: Data, source: str) -> Records:
    # Each chunk has a fixed cost, but with too few of them a worker waits.
    chunk_size = min(max(len(data) // (4 * WORKERS), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    scanned = retry_if_joined(
        lambda thorough: list(Scan(data, source, chunk_size, _frames, keeps_columns=True, thorough=thorough))
    )
    chunks, frames = zip(*scanned, strict=True)
    streams = dict.fromkeys(chunk.stream for chunk in chunks)
    labels, entities, classes, links, events = (pl.concat(parts) for parts in zip(*frames, strict=True))
    problems = (p._replace(process=index) for index, stream in enumerate(streams) for p in stream.problems)
    return Records(labels, entities, classes, links, events, tuple(problems))


def _frames(_: Chunk, columns: d.Columns) -> list[pl.DataFrame]:
    def frame(kind: int, names: tuple[str, ...], *arrays: Ints) -> pl.DataFrame:
        views = (array[: columns.counts[kind]] for array in arrays)
        return pl.DataFrame([
            pl.Series(name, view.view(np.uint64) if view.dtype == np.int64 and name != "time_ns" else view)
            for name, view in zip(names, views, strict=True)
        ])  # fmt: skip

    # In blocks, so that the copies on the way stay in the cache.
    text = columns.labels()[1]
    ends = np.flatnonzero(text == 0)[_LABELS_AT_ONCE - 1 :: _LABELS_AT_ONCE] + 1
    blocks = (pl.Series([str(block.data, errors="replace")]) for block in np.split(text, ends))
    texts = pl.concat(block.str.split("\0")[0][:-1] for block in blocks)
    return [
        frame(d.LABELS, ("guid",), columns.label_guids).hstack([texts.alias("text")]),
        frame(d.ENTITIES, Entity._fields, columns.entities),
        frame(d.CLASSES, EventClass._fields, *columns.classes),
        frame(d.LINKS, Relationship._fields, columns.link_types, *columns.links),
        frame(d.EVENTS, Event._fields, *columns.events),
    ]
