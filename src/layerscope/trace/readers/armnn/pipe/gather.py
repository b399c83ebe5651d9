"""Reads a capture in one pass, keeping a short row for each span and the few records that are no span.

Nearly every record belongs to an execution that starts and ends within a chunk. Those are folded
into spans as the chunks go by. What is left is linked once, at the end, by the same kernel.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.trace.jit import kernel
from layerscope.trace.readers.armnn.pipe import decode as d
from layerscope.trace.readers.armnn.pipe import link
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints
from layerscope.trace.readers.armnn.pipe.labels import label_texts, link_words, vocabulary
from layerscope.trace.readers.armnn.pipe.scan import Scan
from layerscope.trace.readers.armnn.pipe.short_clock import fits_short_clock
from layerscope.trace.readers.armnn.pipe.streams import Chunk, Stream
from layerscope.trace.source import Data, Progress

CHUNK_SIZE = 6 << 20
SAMPLES_ALWAYS_KEPT = 100_000
# Columns of `sample_totals`.
COUNT, SUM, LOWEST, HIGHEST = range(4)
_NO_WORDS = np.zeros(link.EXECUTION + 1, np.int64)


class GrowingColumns:
    """Columns of one length that grow at their end."""

    def __init__(self, *types: type) -> None:
        self._arrays: list[NDArray[Any]] = [np.empty(0, dtype) for dtype in types]
        self.length = 0

    def extend(self, parts: Sequence[NDArray[Any]] | NDArray[Any], expected_growth: float) -> None:
        end = self.length + len(parts[0])
        for index, part in enumerate(parts):
            array = self._arrays[index]
            if end > len(array):
                # Room that is never written costs no memory.
                larger = np.empty(int(end * min(max(expected_growth * 1.25, 2), 16)), array.dtype)
                larger[: self.length] = array[: self.length]
                self._arrays[index] = array = larger
            array[self.length : end] = part
        self.length = end

    def __getitem__(self, column: int) -> NDArray[Any]:
        return self._arrays[column][: self.length]

    def take(self) -> list[NDArray[Any]]:
        """Returns the columns and forgets them, so that each is freed as soon as the caller drops it."""
        arrays, self._arrays = self._arrays, []
        return [array[: self.length] for array in arrays]


class _FoldedChunk:
    """A chunk's spans, and copies of the records that went into none."""

    def __init__(self, columns: d.Columns, words: Ints) -> None:
        counts = columns.counts
        types, links = columns.link_types[: counts[d.LINKS]], columns.links[:, : counts[d.LINKS]]
        events = columns.events[:, : counts[d.EVENTS]]
        nodes = link.Nodes(types, links, events, words)

        room = len(types) // 5 + 1  # a span takes five relationships
        marks, kept = np.empty(nodes.count, np.int32), np.empty(max(len(types), events.shape[1]), np.int64)
        span_ids, span_times = np.empty((2, room), np.int32), np.empty((2, room), np.int64)
        mentioned, threads = np.empty(2 * room, np.int64), np.empty((2, room), np.int64)
        spans, mentions, streaks = link.fold.sized(len(types))(
            nodes.guids, nodes.fields, nodes.count, int(words[link.EXECUTION]), marks,
            span_ids, span_times, mentioned, threads,
        )  # fmt: skip
        self.span_ids, self.span_times = span_ids[:, :spans], span_times[:, :spans]
        self.mentioned, self.threads = mentioned[:mentions], threads[:, :streaks]

        unfolded = link.unfolded.sized(len(types))
        rest = kept[: unfolded(nodes.owners, marks, kept)]
        self.links = [types[rest], *(column[rest] for column in links)]
        self.events = events[:, kept[: unfolded(nodes.event_owners, marks, kept)]]
        self.samples = columns.samples[:, : counts[d.SAMPLES]].copy()
        self.label_guids, self.label_text = (column.copy() for column in columns.labels())
        self.class_names = columns.class_names()


class GatheredStream:
    """One stream. A span's parent and workload are places in `mentioned`."""

    def __init__(self, stream: Stream, keep_all_samples: bool) -> None:
        self.stream, self._keep_all_samples = stream, keep_all_samples
        self.sample_totals: Ints | None = None  # for each uid, of the samples that are not kept
        self.spans = GrowingColumns(np.int32, np.int32, np.int64, np.int64)
        self.mentioned = GrowingColumns(np.int64)
        self.threads = GrowingColumns(np.int64, np.int64)  # a thread id, and its spans in a row
        self.links = GrowingColumns(np.uint8, np.int64, np.int64, np.int64, np.int64)
        self.events = GrowingColumns(np.int64, np.int64, np.int64)
        self.samples = GrowingColumns(np.int64, np.uint16, np.uint32)
        self.samples_before_events = 0
        self.sample_jobs = GrowingColumns(np.int64, np.int64)  # a sample's row, and its job
        self.label_guids, self.label_text = GrowingColumns(np.int64), GrowingColumns(np.uint8)
        self.class_names: dict[int, int] = {}

    def add(self, chunk: _FoldedChunk, growth: float) -> None:
        if not self.events.length:
            self.samples_before_events = self.samples.length
        chunk.span_ids[:] += self.mentioned.length
        self.spans.extend([*chunk.span_ids, *chunk.span_times], growth)
        self.mentioned.extend([chunk.mentioned], growth)
        self.threads.extend(chunk.threads, growth)
        self.links.extend(chunk.links, growth)
        self.events.extend(chunk.events, growth)
        if self._adds_samples_up():
            if self.sample_totals is None:
                self.sample_totals = np.zeros((1 << 16, 4), np.int64)
            packed = chunk.samples[d.UID_AND_VALUE]
            _add_up.sized(len(packed))(packed, self.sample_totals)
        elif chunk.samples.size:
            of_jobs = np.flatnonzero(chunk.samples[d.JOB] != NONE)
            self.sample_jobs.extend([of_jobs + self.samples.length, chunk.samples[d.JOB, of_jobs]], growth)
            packed = chunk.samples[d.UID_AND_VALUE]
            self.samples.extend([chunk.samples[d.TIME], packed >> 32, packed], growth)
        self.label_guids.extend([chunk.label_guids], growth)
        self.label_text.extend([chunk.label_text], growth)
        for guid, name in chunk.class_names.items():
            self.class_names.setdefault(guid, name)

    def _adds_samples_up(self) -> bool:
        """Beside a timeline, findings need each sample. Running totals need the sample before them."""
        if self._keep_all_samples or self.stream.has_records or self.samples.length < SAMPLES_ALWAYS_KEPT:
            return False
        return not any(directory.running_totals for directory in self.stream.counter_directories)


@kernel
def _add_up(samples: Any, totals: Any) -> None:
    for index in range(len(samples)):
        uid, raw = samples[index] >> 32, samples[index] & 0xFFFFFFFF
        totals[uid, LOWEST] = min(totals[uid, LOWEST], raw) if totals[uid, COUNT] else raw
        totals[uid, HIGHEST] = max(totals[uid, HIGHEST], raw)
        totals[uid, SUM] += raw
        totals[uid, COUNT] += 1


def gather(
    data: Data, source: str, progress: Progress | None, thorough: bool, keep_all_samples: bool
) -> Iterator[GatheredStream]:
    """Yields each stream of the capture. `progress` is told how many bytes each step has read."""
    words: dict[Stream, Ints] = {}

    def fold(chunk: Chunk, columns: d.Columns) -> _FoldedChunk:
        # If these words are wrong, nothing folds, and the last linking has the right ones.
        if chunk.stream not in words and columns.has_records:
            labels = label_texts(*columns.labels())
            words[chunk.stream] = link_words(vocabulary(labels, columns.class_names()))
        # Such times need repair before they can make spans.
        if fits_short_clock(chunk.stream, columns.events[d.TIME, : columns.counts[d.EVENTS]]):
            return _FoldedChunk(columns, _NO_WORDS)
        return _FoldedChunk(columns, words.get(chunk.stream, _NO_WORDS))

    scan = Scan(data, source, CHUNK_SIZE, fold, keeps_columns=False, thorough=thorough)
    for stream, parts in groupby(scan, lambda part: part[0].stream):
        gathered = GatheredStream(stream, keep_all_samples)
        for chunk, folded in parts:
            gathered.add(folded, (len(data) - stream.start) / max(chunk.end - stream.start, 1))
            if progress:
                progress(chunk.end - chunk.start)
        yield gathered
