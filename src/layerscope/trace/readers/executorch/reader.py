"""Makes a Trace of an ETDump. A run of a method is an inference, and its innermost events are layers."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import DecodeError, InputError
from layerscope.text import counted
from layerscope.trace.model import (
    LONGEST_NS,
    Problem,
    ProblemKind,
    Process,
    Role,
    Timing,
    Trace,
    table,
    table_of_rows,
)
from layerscope.trace.operators import WHOLE_SUBGRAPH
from layerscope.trace.readers.executorch.events import DumpEvents, Ints, read_events
from layerscope.trace.self_time import NO_PARENT, enclosing_spans, self_times
from layerscope.trace.source import OpenFile

METHOD_LIMIT = 256
KERNEL_BACKEND = "kernel"
_RUN, _DELEGATE_CALL, _OPERATOR_CALL = "Method::execute", "DELEGATE_CALL", "OPERATOR_CALL"
_KERNEL = "native_call_"
# The instructions of branches and loops, which call no operator.
_JUMP = "JF_CALL"
_CONTROL_FLOW = (_JUMP, "MOVE_CALL", "FREE_CALL")
_STEP_NUMBER = re.compile(r" #\d+$")
# XNNPACK's steps are named like "Add (ND) #1".
_XNNPACK_STEP = re.compile(r".* \([A-Z][A-Z0-9, ]*\).* #\d+")


def read_etdump(file: OpenFile) -> Trace:
    try:
        events = read_events(file.data)
    except DecodeError as error:
        raise InputError(f"{file.name}: the ETDump is damaged or cut short: {error}") from None
    rate = file.options.ticks_per_second
    times, is_valid = _in_nanoseconds(events, rate)
    is_run = _named(events, [_RUN]) & is_valid
    is_set_up = _named(events, (each for each in events.labels if each.startswith(("Method::", "Program::"))))
    is_call = _named(events, [_DELEGATE_CALL, _OPERATOR_CALL])
    # A call is a layer only if nothing inside it was timed. What is inside comes just before it.
    has_inner = np.zeros_like(is_call)
    has_inner[1:] = (
        (~is_call & ~is_set_up)[:-1] & (np.diff(events.instruction) == 0) & (np.diff(events.block) == 0)
    )
    spans = np.flatnonzero(~is_set_up & ~(is_call & has_inner) & is_valid)
    if not len(spans):
        raise InputError(
            f"{file.name}: the ETDump shows no operator that ran: write it after the method has run, "
            "with a runtime that was built with the event tracer"
        )

    blocks, block_of_span = np.unique(events.block[spans], return_inverse=True)
    keys = np.stack([events.instruction[spans], events.label[spans]], axis=1)
    may_skip = np.isin(blocks, events.block[_named(events, [_JUMP]) | ~is_valid])
    may_skip |= ~np.isin(blocks, events.block[is_run])
    network_of_block = _methods(keys, block_of_span, may_skip, file.name)
    inferences = _inferences(events, times, is_run, blocks, network_of_block, ~is_valid)
    inference_of_block = np.argsort(inferences.pop("block"))
    layer_of_span, firsts = _numbered(network_of_block[block_of_span], *keys.T)
    start_ns, duration_ns = times[0][spans], times[1][spans]
    parents = _parents(block_of_span, start_ns, duration_ns)
    layers = [
        _layer(events.labels[keys[first, 1]], int(keys[first, 0]))
        | {"network": network_of_block[block_of_span[first]]}
        | {"parent": None if parents[first] == NO_PARENT else layer_of_span[parents[first]]}
        for first in firsts.tolist()
    ]
    for row, layer in enumerate(layers):
        if layer["parent"] is not None and layer["parent"] <= row:
            layer["parent"] = None  # an event ends after those inside it, so only damage gives this

    problems = []
    if invalid := int((~is_valid).sum()):
        message = f"{counted(invalid, 'event')} of the ETDump have no valid time, and are left out."
        problems.append(Problem(ProblemKind.UNREADABLE, message))
    if unfinished := int((~inferences["whole"]).sum()):
        message = (
            f"{unfinished:,} of {len(blocks):,} inferences are incomplete and left out of the statistics."
        )
        problems.append(Problem(ProblemKind.INCOMPLETE_INFERENCES, message))
    has_steps = any(layer["backend"] == "XnnpackBackend" for layer in layers)
    process = Process(
        file.name,
        "etdump",
        name="ExecuTorch",
        software_version=f"ticks of {1e9 / (rate or 1e9):.4g} ns",
        runtime="executorch",
        clock_resolution_ns=1000 if has_steps else None,
    )
    zeros = np.zeros(len(spans), np.uint32)
    return Trace(
        (process,),
        networks=table("networks", {"process": [0] * (network_of_block.max() + 1)}),
        layers=table_of_rows("layers", layers),
        threads=table("threads", {"process": [0], "tid": [0]}),
        inferences=table("inferences", inferences),
        spans=table(
            "spans",
            {
                "inference": inference_of_block[block_of_span],
                "layer": layer_of_span,
                "thread": zeros,
                "start_ns": start_ns,
                "duration_ns": duration_ns,
                "cost_ns": self_times(start_ns, duration_ns, parents),
            },
        ),
        phases=table("phases", _phases(events, times, np.flatnonzero(is_set_up & ~is_run & is_valid))),
        problems=tuple(problems),
    )


def _named(events: DumpEvents, labels: Iterable[str]) -> NDArray[np.bool_]:
    wanted = set(labels)
    return np.array([label in wanted for label in events.labels], np.bool_)[events.label]


def _in_nanoseconds(events: DumpEvents, rate: float | None) -> tuple[tuple[Ints, Ints], NDArray[np.bool_]]:
    """Returns each event's start and duration, and whether they can be true."""
    tick_ns = 1e9 / (rate or 1e9)
    is_valid = (events.start >= 0) & (events.end >= events.start) & (events.end * tick_ns < 2**62)
    start, end = np.where(is_valid, events.start, 0), np.where(is_valid, events.end, 0)
    if rate:
        start, end = (np.round(ticks * tick_ns).astype(np.int64) for ticks in (start, end))
    return (start, end - start), is_valid & (end - start <= LONGEST_NS)


def _numbered(*columns: Ints) -> tuple[Ints, Ints]:
    """Numbers the different rows by their first column, then by their first place, which it also returns."""
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        _, firsts, combined = np.unique(
            combined * len(values) + codes, return_index=True, return_inverse=True
        )
    order = np.lexsort((firsts, columns[0][firsts]))
    return np.argsort(order)[combined], firsts[order]


class _Instructions(NamedTuple):
    labels: dict[int, set[int]]  # the events of each instruction
    may_skip: bool  # the method has branches, or the run is incomplete

    def can_be_same_method(self, other: "_Instructions") -> bool:
        if any(other.labels.get(at, own) != own for at, own in self.labels.items()):
            return False
        ours, theirs = self.labels.keys(), other.labels.keys()
        return (self.may_skip or theirs <= ours) and (other.may_skip or ours <= theirs)


def _methods(keys: Ints, block_of_span: Ints, may_skip: NDArray[np.bool_], source: str) -> Ints:
    """Returns the method of each block. The dump does not name it, so the instructions have to tell."""
    methods: list[_Instructions] = []
    method_of: dict[tuple[bytes, bool], int] = {}
    found = []
    blocks = np.split(keys, np.flatnonzero(np.diff(block_of_span)) + 1)
    for block, skips in zip(blocks, may_skip.tolist(), strict=True):
        if (content := (block.tobytes(), skips)) not in method_of:
            own = _Instructions({}, skips)
            for instruction, label in block.tolist():
                own.labels.setdefault(instruction, set()).add(label)
            alike = (index for index, known in enumerate(methods) if own.can_be_same_method(known))
            method_of[content] = method = next(alike, len(methods))
            if method == METHOD_LIMIT:
                raise InputError(f"{source}: the ETDump has runs of more than {METHOD_LIMIT} methods")
            if method == len(methods):
                methods.append(own)
            known = methods[method]
            methods[method] = _Instructions(known.labels | own.labels, known.may_skip and skips)
        found.append(method_of[content])
    return np.array(found, np.int64)


def _inferences(
    events: DumpEvents,
    times: tuple[Ints, Ints],
    is_run: NDArray[np.bool_],
    blocks: Ints,
    networks: Ints,
    is_lost: NDArray[np.bool_],
) -> dict[str, Any]:
    """A block without the event of its whole run ended with an error, or was run step by step."""
    run_of_block = np.full(events.block.max() + 1, -1)
    run_of_block[events.block[is_run]] = np.flatnonzero(is_run)
    runs = run_of_block[blocks]
    start_ns = times[0][np.where(runs >= 0, runs, np.searchsorted(events.block, blocks))]
    order = np.lexsort((start_ns, networks))
    runs = runs[order]
    return {
        "block": order,
        "network": networks[order],
        "thread": np.zeros(len(runs), np.uint32),
        "start_ns": start_ns[order],
        "duration_ns": [
            None if run < 0 else time for run, time in zip(runs, times[1][runs].tolist(), strict=True)
        ],
        "whole": (runs >= 0) & ~np.isin(blocks[order], events.block[is_lost]),
    }


def _parents(blocks: Ints, start_ns: Ints, duration_ns: Ints) -> Ints:
    """Some delegates nest their steps. One of no length only seems to lie in its neighbour."""
    # Of two events with the same times, the outer one is stored later.
    reverse = enclosing_spans(blocks[::-1].copy(), start_ns[::-1].copy(), duration_ns[::-1].copy())[::-1]
    return np.where((reverse == NO_PARENT) | (duration_ns == 0), NO_PARENT, len(blocks) - 1 - reverse)


def _layer(label: str, instruction: int) -> dict[str, Any]:
    operator: str | None
    backend: str | None
    if label == _OPERATOR_CALL:
        operator, backend = None, KERNEL_BACKEND
    elif label == _DELEGATE_CALL:
        operator, backend = WHOLE_SUBGRAPH, None
    elif label.startswith(_KERNEL):
        operator, backend = label.removeprefix(_KERNEL), KERNEL_BACKEND
    else:
        operator = _STEP_NUMBER.sub("", label)
        backend = "XnnpackBackend" if _XNNPACK_STEP.fullmatch(label) else None
    return {
        "name": f"{instruction}: {label}",
        "operator": operator,
        "backend": backend,
        "role": Role.COMPUTE,
        "timing": Timing.WALL,
        "model_index": instruction if instruction >= 0 and label not in _CONTROL_FLOW else None,
    }


def _phases(events: DumpEvents, times: tuple[Ints, Ints], rows: Ints) -> dict[str, Any]:
    rows = rows[np.argsort(times[0][rows], kind="stable")]
    start_ns, duration_ns = times[0][rows], times[1][rows]
    parents = enclosing_spans(np.zeros_like(rows), start_ns, duration_ns)
    names = [events.labels[label] for label in events.label[rows]]
    return {
        "process": [0] * len(rows),
        "name": ["load" if name == "Program::load_method" else name for name in names],
        "depth": (parents != NO_PARENT).astype(np.uint32),
        "start_ns": start_ns,
        "duration_ns": duration_ns,
    }
