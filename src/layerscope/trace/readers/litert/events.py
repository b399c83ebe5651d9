"""Makes a Trace of the events of LiteRT's profiler, as the driver of `layerscope run` saves them."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from layerscope.errors import InputError
from layerscope.text import counted
from layerscope.trace.json_values import JSON_ERRORS
from layerscope.trace.model import LONGEST_NS, Problem, ProblemKind, Process, Trace, table, table_of_rows
from layerscope.trace.model_facts import Row
from layerscope.trace.readers.litert.runtime import CONTROL_FLOW, STEP_BACKEND
from layerscope.trace.self_time import NO_PARENT, self_times
from layerscope.trace.source import OpenFile

NESTING_LIMIT = 64
_GENERAL, _OPERATOR, _STEP_OF_TIMED_DELEGATE, _STEP = 1, 2, 4, 8

_Start = Annotated[int, msgspec.Meta(ge=0, le=1 << 52)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
# The tag, the type, the start and the duration in µs, the index of the operator or step, and the subgraph.
_Event = tuple[str, int, _Start, _Count, _Count, _Count]


class _SavedEvents(msgspec.Struct):
    litert: str
    events: list[_Event]
    kernels: Literal["xnnpack", "builtin", "reference"] = "xnnpack"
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


class _EventRows:
    """Sorts the events, which are in the order of their start, into inferences, layers and spans."""

    def __init__(self, saved: _SavedEvents, source: str) -> None:
        self.layers: list[Row] = []
        self.inferences: list[tuple[int, int]] = []  # start, duration
        self.subgraphs: list[int] = []  # of each inference
        self.outermost_layers: list[list[int]] = []  # of each inference
        self.spans: list[tuple[int, int, int, int, int]] = []  # inference, layer, start, duration, parent
        self.strays: list[int] = []  # the numbers of the events that are in no invocation
        self._builtin_backend = "reference" if saved.kernels == "reference" else "builtin"
        self._layer_of: dict[tuple[Any, ...], int] = {}

        running: list[_Invocation] = []
        for number, (tag, kind, start, elapsed, index, subgraph) in enumerate(saved.events):
            while running and start > running[-1].end_us:
                running.pop()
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
                self.strays.append(number)

    def _begin(self, running: list[_Invocation], start: int, elapsed: int, subgraph: int) -> None:
        while running and (start + elapsed > running[-1].end_us or subgraph == running[-1].subgraph):
            running.pop()
        parent = running[-1].last_operator if running else NO_PARENT
        if not running:
            self.inferences.append((start, elapsed))
            self.subgraphs.append(subgraph)
            self.outermost_layers.append([])
        running.append(_Invocation(subgraph, start + elapsed, start, parent))

    def _add_span(
        self, within: _Invocation, tag: str, kind: int, start: int, elapsed: int, index: int
    ) -> None:
        parent = within.parent
        if kind == _OPERATOR:
            within.last_operator = len(self.spans)
        else:
            if index == 0:
                within.partition += 1
            if kind == _STEP_OF_TIMED_DELEGATE and within.last_operator != NO_PARENT:
                parent = within.last_operator
                if index == 0:
                    within.next_start_us = self.spans[parent][2]
            start = within.next_start_us
        within.next_start_us = start + elapsed
        outer = None if parent == NO_PARENT else self.spans[parent][1]
        key = (tag, outer, within.subgraph, index, None if kind == _OPERATOR else within.partition)
        if key not in self._layer_of:
            self._layer_of[key] = len(self.layers)
            self.layers.append(self._layer(*key))
        layer = self._layer_of[key]
        if outer is None:
            self.outermost_layers[-1].append(layer)
        self.spans.append((len(self.inferences) - 1, layer, start, elapsed, parent))

    def _layer(self, tag: str, outer: int | None, subgraph: int, index: int, partition: int | None) -> Row:
        prefix = f"subgraph {subgraph}/" if subgraph else ""
        layer = {"operator": tag, "parent": outer}
        if partition is not None:
            return layer | {"name": f"{prefix}{tag}:{partition}.{index}", "backend": STEP_BACKEND}
        return layer | {
            "name": f"{prefix}{tag}:{index}",
            "backend": None if tag in CONTROL_FLOW else self._builtin_backend,
            "model_index": None if subgraph else index,
        }


def read_litert_events(file: OpenFile) -> Trace:
    """LiteRT gives no start for a delegate's steps, so they are laid end to end."""
    text = memoryview(file.data)[file.data.find(b"{") : file.data.rfind(b"}") + 1 or None]
    try:
        saved = msgspec.json.decode(text, type=_SavedEvents)
    except JSON_ERRORS as error:
        raise InputError(f"{file.name}: LiteRT's events are cut short or damaged: {error}") from None
    rows = _EventRows(saved, file.name)
    if not rows.spans:
        cause = 'no operator that ran inside an event with the tag "Invoke"'
        raise InputError(f"{file.name}: LiteRT's events show {cause}")

    whole = _are_whole(rows)
    start_ns, duration_ns = np.array(rows.inferences, np.int64).T * 1000
    inferences = {"start_ns": start_ns, "duration_ns": duration_ns, "whole": whole}
    inference, layer, start_us, elapsed_us, parents = np.array(rows.spans, np.int64).T
    start_ns, duration_ns = start_us * 1000, elapsed_us * 1000
    spans = {"inference": inference, "layer": layer, "start_ns": start_ns, "duration_ns": duration_ns}
    spans["cost_ns"] = self_times(start_ns, duration_ns, parents)
    process = Process(
        file.name,
        "litert-events",
        software_version=f"LiteRT {saved.litert}",
        runtime="litert",
        threads=saved.threads,
        clock_resolution_ns=1000,
    )
    return Trace(
        (process,),
        networks=table("networks", {"name": [saved.model]}, process=0),
        layers=table_of_rows("layers", rows.layers, network=0),
        threads=table("threads", {"tid": [0]}, process=0),
        inferences=table("inferences", inferences, network=0, thread=0),
        spans=table("spans", spans, thread=0),
        problems=_problems(rows.strays, whole),
    )


def _are_whole(rows: _EventRows) -> list[bool]:
    """A graph has no branches outside its operators, so every inference runs the same ones."""
    runs = list(zip(rows.subgraphs, map(tuple, rows.outermost_layers), strict=True))
    counts = Counter(run for run in runs if run[1])
    # Where an Invoke is lost, each pass of a loop inside it looks like an inference of a later subgraph.
    usual = min(counts, key=lambda run: (run[0], -counts[run]))
    return [run == usual for run in runs]


def _problems(strays: list[int], whole: list[bool]) -> tuple[Problem, ...]:
    problems = []
    if strays:
        message = (
            f'An event with the tag "Invoke" is missing or damaged before event {strays[0]:,}. '
            f"The statistics leave out {counted(len(strays), 'event')} outside any inference."
        )
        problems.append(Problem(ProblemKind.LOSS, message))
    if not all(whole):
        message = (
            f"The statistics leave out {counted(whole.count(False), 'inference')} whose operators differ "
            "from those of the others, because some events are missing or damaged."
        )
        problems.append(Problem(ProblemKind.INCOMPLETE_INFERENCES, message))
    return tuple(problems)
