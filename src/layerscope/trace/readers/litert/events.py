"""Makes a Trace of the events of LiteRT's profiler, as the driver of `layerscope run` saves them."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np

from layerscope.errors import InputError
from layerscope.trace.model import LONGEST_NS, Problem, ProblemKind, Process, Role, Timing, Trace, table
from layerscope.trace.readers.litert.runtime import CONTROL_FLOW
from layerscope.trace.self_time import NO_PARENT, self_times
from layerscope.trace.source import OpenFile

FORMAT = "litert-events"
STEP_BACKEND = "XNNPACK"
NESTING_LIMIT = 64
_GENERAL, _OPERATOR, _STEP_OF_TIMED_DELEGATE, _STEP = 1, 2, 4, 8

_Start = Annotated[int, msgspec.Meta(ge=0, le=1 << 52)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
# The tag, the type, the start and the duration in µs, the index of the operator or step, and the subgraph.
_Event = tuple[str, int, _Start, _Count, _Count, _Count]


class _SavedEvents(msgspec.Struct):
    litert: str
    events: list[_Event]
    kernels: str = "xnnpack"
    model: str | None = None
    threads: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)] | None = None


@dataclass(slots=True)
class _Invocation:
    """One run of a subgraph. The outermost is an inference, and the others are inside an operator."""

    subgraph: int
    end_us: int
    next_start_us: int
    parent: int  # the span of that operator
    partition: int = -1
    last_operator: int = NO_PARENT


@dataclass
class _Rows:
    builtin_backend: str
    layers: dict[tuple[Any, ...], int] = field(default_factory=dict)
    layer_rows: list[tuple[str, str, str | None, int | None, int | None]] = field(default_factory=list)
    inferences: list[tuple[int, int]] = field(default_factory=list)
    spans: list[tuple[int, int, int, int, int]] = field(
        default_factory=list
    )  # inference, layer, times, parent
    strays: int = 0

    def add(self, events: list[_Event], source: str) -> None:
        running: list[_Invocation] = []
        for number, (tag, kind, start, elapsed, index, subgraph) in enumerate(events):
            is_invocation = kind == _GENERAL and tag == "Invoke"
            if not is_invocation and kind not in (_OPERATOR, _STEP, _STEP_OF_TIMED_DELEGATE):
                continue
            if elapsed * 1000 > LONGEST_NS or (index >= 1 << 31 and not is_invocation):
                raise InputError(f"{source}: event {number:,} has an impossible duration or index")
            if is_invocation:
                self._begin(running, start, elapsed, subgraph)
                if len(running) > NESTING_LIMIT:
                    raise InputError(f"{source}: event {number:,} is nested more than {NESTING_LIMIT} deep")
                continue
            # A step has no start, so only its subgraph shows that an inner one has ended.
            while running and running[-1].subgraph != subgraph:
                running.pop()
            if running:
                self._add_span(running[-1], tag, kind, start, elapsed, index)
            else:
                self.strays += 1

    def _begin(self, running: list[_Invocation], start: int, elapsed: int, subgraph: int) -> None:
        while running and (start + elapsed > running[-1].end_us or subgraph == running[-1].subgraph):
            running.pop()
        parent = running[-1].last_operator if running else NO_PARENT
        if not running:
            self.inferences.append((start, elapsed))
        running.append(_Invocation(subgraph, start + elapsed, start, parent))

    def _add_span(
        self, within: _Invocation, tag: str, kind: int, start: int, elapsed: int, index: int
    ) -> None:
        parent = within.parent
        if kind == _OPERATOR:
            within.last_operator = len(self.spans)
        else:
            within.partition += index == 0
            if kind == _STEP_OF_TIMED_DELEGATE and within.last_operator != NO_PARENT:
                parent = within.last_operator
                if index == 0:
                    within.next_start_us = self.spans[parent][2]
            start = within.next_start_us
        within.next_start_us = start + elapsed
        outer = None if parent == NO_PARENT else self.spans[parent][1]
        key = (tag, outer, within.subgraph, index, None if kind == _OPERATOR else within.partition)
        if key not in self.layers:
            self._add_layer(*key)
        self.spans.append((len(self.inferences) - 1, self.layers[key], start, elapsed, parent))

    def _add_layer(
        self, tag: str, outer: int | None, subgraph: int, index: int, partition: int | None
    ) -> None:
        self.layers[tag, outer, subgraph, index, partition] = len(self.layer_rows)
        prefix = f"subgraph {subgraph}/" if subgraph else ""
        if partition is None:
            backend = None if tag in CONTROL_FLOW else self.builtin_backend
            row = (f"{prefix}{tag}:{index}", tag, backend, outer, None if subgraph else index)
        else:
            row = (f"{prefix}{tag}:{partition}.{index}", tag, STEP_BACKEND, outer, None)
        self.layer_rows.append(row)


def read_litert_events(file: OpenFile) -> Trace:
    """LiteRT gives no start for a delegate's steps, so they are laid end to end."""
    text = memoryview(file.data)[file.data.find(b"{") : file.data.rfind(b"}") + 1 or None]
    try:
        saved = msgspec.json.decode(text, type=_SavedEvents)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{file.name}: LiteRT's events are cut short or damaged: {error}") from None
    rows = _Rows("reference" if saved.kernels == "reference" else "builtin")
    rows.add(saved.events, file.name)
    if not rows.spans:
        raise InputError(f"{file.name}: LiteRT's events show no operator that ran")

    inference, layer, start_us, elapsed_us, parents = np.array(rows.spans, np.int64).T
    start_ns, duration_ns = start_us * 1000, elapsed_us * 1000
    inference_start_ns, inference_ns = np.array(rows.inferences, np.int64).T * 1000
    layers = dict(
        zip(
            ("name", "operator", "backend", "parent", "model_index"),
            zip(*rows.layer_rows, strict=True),
            strict=True,
        )
    )
    same = {"network": 0, "role": Role.COMPUTE.value, "timing": Timing.WALL.value}
    layers |= {column: (value,) * len(rows.layer_rows) for column, value in same.items()}
    stray = f"{rows.strays:,} events belong to no inference, and are left out."
    process = Process(
        file.name,
        FORMAT,
        software_version=f"LiteRT {saved.litert}",
        runtime="litert",
        threads=saved.threads,
        clock_resolution_ns=1000,
    )
    return Trace(
        (process,),
        networks=table("networks", {"process": [0], "name": [saved.model]}),
        layers=table("layers", layers),
        threads=table("threads", {"process": [0], "tid": [0]}),
        inferences=table(
            "inferences",
            {
                "network": np.zeros_like(inference_ns),
                "thread": np.zeros_like(inference_ns),
                "start_ns": inference_start_ns,
                "duration_ns": inference_ns,
                "whole": np.bincount(inference, minlength=len(inference_ns)) > 0,
            },
        ),
        spans=table(
            "spans",
            {
                "inference": inference,
                "layer": layer,
                "thread": np.zeros_like(layer),
                "start_ns": start_ns,
                "duration_ns": duration_ns,
                "cost_ns": self_times(start_ns, duration_ns, parents),
            },
        ),
        problems=(Problem(ProblemKind.LOSS, stray),) if rows.strays else (),
    )
