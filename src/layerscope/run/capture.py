"""Writes any Trace with a timeline as a capture under layerscope's conventions. See docs/conventions.md."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from layerscope.target import structure
from layerscope.target.counters import LARGEST_SAMPLE
from layerscope.target.encoding import INFERENCE_END, INFERENCE_START, SPAN, stream_preamble
from layerscope.target.registry import CounterRegistry
from layerscope.target.session import LARGEST_PACKET
from layerscope.target.structure import GUID_BLOCK, STREAM_GUID, WORKLOAD_OFFSET
from layerscope.target.template import OutgoingPacket, encode_packets
from layerscope.target.writer import Sendable
from layerscope.trace.model import Trace
from layerscope.wire.conventions import INCOMPLETE, MARKER, Attribute, as_text, escape
from layerscope.wire.counter_directory import CounterClass
from layerscope.wire.counters import PeriodicCapture
from layerscope.wire.labels import WellKnown
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.records import Record, Relationship, RelationshipType

# The columns whose values stand as labels, each under the attribute of the same name.
_LAYER_COLUMNS = (
    *("operator", "role", "timing", "input_shapes", "output_shapes", "data_type"),
    *("macs", "weight_bytes", "activation_bytes", "model_index"),
)
_INFERENCE_COLUMNS = ("failed", "label", "input_shapes", "input_types")
_ROWS_IN_A_LABEL = 500
_CATEGORY = "layerscope"


def write_capture(trace: Trace, file: BinaryIO) -> None:
    """Appends one stream for each process. Spans that belong to no network are left out."""
    for process in range(len(trace.processes)):
        file.writelines(packet.data for packet in _StreamEncoder(trace, process).packets())


class _StreamEncoder:
    def __init__(self, trace: Trace, process: int) -> None:
        self._trace, self._process = trace, process
        self._networks = trace.networks.filter(process=process)
        self._inferences = self._of_our_networks(trace.inferences)
        self._layers = self._of_our_networks(trace.layers)
        spans = trace.spans.with_row_index("span")
        self._spans = spans.filter(pl.col("layer").is_in(self._layers["layer"].implode()))
        # Each row of these tables owns a block of GUIDs. All other records take theirs from `_guids`.
        self._first_guid, next_guid = {}, GUID_BLOCK
        for kind in ("network", "layer", "inference", "span"):
            self._first_guid[kind] = next_guid
            next_guid += trace.tables[f"{kind}s"].height * GUID_BLOCK
        self._guids = count(next_guid)

    def packets(self) -> Iterator[OutgoingPacket]:
        process = self._trace.processes[self._process]
        machine = process.machine or process.hardware_version
        pid, name, software = process.pid or 0, escape(process.name), escape(process.software_version)
        metadata = StreamMetadata(pid, name, MARKER, machine, software, largest_packet=LARGEST_PACKET)
        directory, samples = _counters(self._trace, self._process)
        yield from encode_packets([metadata, directory, *stream_preamble()])
        yield from encode_packets(self._structure())
        yield from self._timeline()
        yield from encode_packets(samples)
        yield from encode_packets(self._facts())

    def _of_our_networks(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(pl.col("network").is_in(self._networks["network"].implode()))

    def _guid(self, kind: str, row: int) -> int:
        return row * GUID_BLOCK + self._first_guid[kind]

    def _guid_column(self, kind: str) -> pl.Expr:
        return pl.col(kind).cast(pl.Int64) * GUID_BLOCK + self._first_guid[kind]

    def _labelled(self, head: int, attribute: WellKnown | Attribute, value: object) -> Iterable[Record]:
        return structure.labelled(next(self._guids), head, attribute, value)

    def _structure(self) -> Iterator[Record]:
        for network, name, model in self._networks.select("network", "name", "model").rows():
            guid = self._guid("network", network)
            yield from structure.typed(guid, WellKnown.NETWORK)
            yield from self._labelled(guid, WellKnown.NAME, name)
            yield from self._labelled(guid, Attribute.MODEL, model)
        for layer in self._layers.iter_rows(named=True):
            guid, network = self._guid("layer", layer["layer"]), self._guid("network", layer["network"])
            parent = 0 if layer["parent"] is None else self._guid("layer", layer["parent"])
            yield from structure.layer_records(guid, layer["name"], layer["backend"], network, parent)
            for column in _LAYER_COLUMNS:
                yield from self._labelled(guid, Attribute[column.upper()], layer[column])
        for _, producer, consumer in self._of_our_networks(self._trace.connections).rows():
            head, tail = self._guid("layer", producer), self._guid("layer", consumer)
            yield from structure.retained(next(self._guids), head, tail, WellKnown.CONNECTION)

    def _timeline(self) -> Iterator[OutgoingPacket]:
        inference, end = self._guid_column("inference"), pl.col("start_ns") + pl.col("duration_ns")
        tids = (self._trace.threads["tid"] % (1 << 32)).cast(pl.Int64)
        thread = pl.lit(tids).gather(pl.col("thread")).fill_null(0).alias("thread")
        starts = self._inferences.select(inference, self._guid_column("network"), thread, "start_ns")
        yield from INFERENCE_START.encode(_rows(starts))

        span, workload = self._guid_column("span"), self._guid_column("layer") + WORKLOAD_OFFSET
        parent = inference.fill_null(STREAM_GUID)
        yield from SPAN.encode(_rows(self._spans.select(span, workload, parent, thread, "start_ns", end=end)))

        # The end of an inference has a label with the number of its spans.
        counts = np.bincount(self._spans["inference"].drop_nulls(), minlength=self._trace.inferences.height)
        ended = self._inferences.drop_nulls("duration_ns")
        rows = ended.select("inference", "whole").rows()
        texts = [str(counts[row]) if whole else INCOMPLETE for row, whole in rows]
        labels = {text: structure.label_of(text) for text in dict.fromkeys(texts)}
        yield from encode_packets(labels.values())
        spans = pl.Series([labels[text].guid for text in texts], dtype=pl.UInt64)
        yield from INFERENCE_END.encode(_rows(ended.select(inference, thread, end=end, spans=spans)))
        yield from encode_packets(self._inference_labels())

    def _inference_labels(self) -> Iterator[Record]:
        """Most inferences have the same shapes, so each text is sent once."""
        labels: dict[str, int] = {}
        inferences = self._inferences.with_columns(failed=pl.when("failed").then(1))
        for column in _INFERENCE_COLUMNS:
            attribute = Attribute[column.upper()].guid
            for row, value in inferences.select("inference", column).drop_nulls().iter_rows():
                text = as_text(value)
                if text not in labels:
                    label = structure.label_of(text)
                    labels[text] = label.guid
                    yield label
                head = self._guid("inference", row)
                yield Relationship(RelationshipType.LABEL, next(self._guids), head, labels[text], attribute)

    def _facts(self) -> Iterator[Record]:
        trace, process = self._trace, self._trace.processes[self._process]
        unprofiled = self._of_our_networks(trace.unprofiled).with_columns(self._guid_column("network"))
        spans = self._spans.select("span", self._guid_column("layer"), "start_ns")
        kernels = trace.kernels.join(spans, "span", maintain_order="left")
        problems = [
            (each.kind, each.message, None if each.network is None else self._guid("network", each.network))
            for each in trace.problems
            if each.process == self._process
        ]
        tables: dict[Attribute, list[Any]] = {
            Attribute.UNPROFILED: unprofiled.rows(),
            Attribute.PHASES: trace.phases.filter(process=self._process).drop("process").rows(),
            Attribute.KERNELS: kernels.select("layer", "start_ns", "name", "duration_ns").rows(),
            Attribute.FALLBACKS: [each[:-1] for each in trace.fallbacks if each.process == self._process],
            Attribute.PROBLEMS: problems,
        }
        for attribute, rows in tables.items():
            for first in range(0, len(rows), _ROWS_IN_A_LABEL):
                yield from self._labelled(STREAM_GUID, attribute, rows[first : first + _ROWS_IN_A_LABEL])
        yield from self._labelled(STREAM_GUID, Attribute.RUNTIME, process.runtime or None)
        yield from self._labelled(STREAM_GUID, Attribute.THREADS, process.threads)
        yield from self._labelled(STREAM_GUID, Attribute.CLOCK_RESOLUTION, process.clock_resolution_ns)
        yield from self._labelled(STREAM_GUID, Attribute.CLOSED, 1)


def _rows(frame: pl.DataFrame) -> "array[int]":
    columns = [column.to_numpy().astype(np.uint64) for column in frame]
    return array("Q", np.stack(columns, axis=1).tobytes())


def _counters(trace: Trace, process: int) -> tuple[Sendable, list[PeriodicCapture]]:
    """A sample has 32 bits and no sign, so each counter gets a multiplier that fits its values."""
    registry = CounterRegistry()
    registry.add_category(_CATEGORY)
    samples: dict[int, list[tuple[int, int]]] = {}
    for track in trace.counter_tracks.filter(process=process).iter_rows(named=True):
        own = trace.counters.filter(track=track["track"])
        multiplier = _multiplier(own)
        counter = registry.add_counter(
            _CATEGORY,
            escape(track["name"]),
            units=re.sub(r"[^A-Za-z0-9_]", "_", track["units"] or "") or None,
            counter_class=CounterClass.DELTA if track["delta"] else CounterClass.ABSOLUTE,
            multiplier=multiplier,
        )
        raw = (pl.col("value") / multiplier).round().clip(0, LARGEST_SAMPLE).cast(pl.Int64)
        for time_ns, value in own.select("time_ns", raw).iter_rows():
            samples.setdefault(time_ns, []).append((counter.uid, value))
    return registry.directory, [PeriodicCapture(time, tuple(samples[time])) for time in sorted(samples)]


def _multiplier(samples: pl.DataFrame) -> float:
    value, raw = samples.select("value", "raw").sort(pl.col("value").abs()).row(-1)
    if value and raw:
        return float(value / raw)
    return 2.0 ** max(math.ceil(math.log2(max(value, 1) / LARGEST_SAMPLE)), 0)
