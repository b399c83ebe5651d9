"""The work before the first inference: optimising and loading."""

from collections.abc import Iterator
from math import isnan
from typing import NamedTuple

from layerscope.trace.model import Problem, ProblemKind
from layerscope.trace.readers.armnn.eventlog.documents import Document
from layerscope.trace.readers.armnn.eventlog.events import TimedEvent, nanoseconds, read_event
from layerscope.trace.readers.armnn.eventlog.keys import split_key

_NAMES = {"optimize_measurements": "optimise", "loaded_network_measurements": "load"}


class Phase(NamedTuple):
    name: str
    depth: int
    start_ns: int
    duration_ns: int


def measured_phases(document: Document, problems: list[Problem]) -> list[Phase]:
    found: list[Phase | None] = []
    for key, node in document.root.items():
        if (name := _NAMES.get(split_key(key)[0])) and isinstance(node, dict):
            found += _walk(name, read_event(key, node), 0)
    if invalid := found.count(None):
        message = (
            f"{invalid:,} steps of optimising or loading after line {document.line:,} have no valid time"
        )
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    return sorted(filter(None, found), key=lambda phase: (phase.start_ns, phase.depth))


def with_logged_steps(
    phases: list[Phase], steps: list[tuple[str, int]], first_inference_ns: int
) -> list[Phase]:
    """Adds the steps that only the console gives. They have no start, so they go before the rest."""
    measured = {phase.name for phase in phases if phase.depth == 0}
    steps = [(name, duration_ns) for name, duration_ns in steps if name not in measured]
    start_ns = (phases[0].start_ns if phases else first_inference_ns) - sum(ns for _, ns in steps)
    logged = []
    for name, duration_ns in steps:
        logged.append(Phase(name, 0, start_ns, duration_ns))
        start_ns += duration_ns
    return logged + phases


def _walk(name: str, event: TimedEvent, depth: int) -> Iterator[Phase | None]:
    """Yields None for a step that has no valid time."""
    for start, wall in zip(nanoseconds(event.start), nanoseconds(event.wall), strict=False):
        yield Phase(name, depth, int(start), int(wall)) if wall >= 0 and not isnan(start) else None
    for child in event.children:
        yield from _walk(child.label, child, depth + 1)
