"""Finds the files that workers of an earlier run have left beside a Python program's capture."""

import os
import re
from collections.abc import Sequence

from layerscope.text import listed
from layerscope.trace.model import Problem, ProblemKind, Process, Trace

_NAMED = 3
_RUN = re.compile(r"(?P<main>(?P<pid>[0-9]{1,20})-[0-9]+)-(?P<opened>[0-9]{1,20})")


def without_earlier_workers(traces: Sequence[Trace]) -> tuple[list[Trace], list[Problem]]:
    """`run*.pipe` names run.pipe, which the last run wrote, and also run.PID.pipe of any run."""
    by_name = {trace.metadata.source: trace.metadata for trace in traces}
    kept, earlier = [], []
    for trace in traces:
        worker = trace.metadata
        folder, name = os.path.split(worker.source)
        main = by_name.get(os.path.join(folder, re.sub(rf"\.{worker.pid}(-[0-9]+)?(?=\.|$)", "", name)))
        if main and main is not worker and _is_earlier(worker, main):
            earlier.append(worker.source)
        else:
            kept.append(trace)
    if not earlier:
        return kept, []
    message = f"Workers of an earlier run wrote these files, so they are left out: {listed(earlier, _NAMED)}."
    return kept, [Problem(ProblemKind.JOIN, message)]


def _is_earlier(worker: Process, main: Process) -> bool:
    ours, theirs = _RUN.fullmatch(main.run), _RUN.fullmatch(worker.run)
    if not ours or not theirs:
        return False
    # A process that lives on, such as a notebook, begins another run when it writes the name again.
    was_replaced = main.pid == int(ours["pid"]) and int(theirs["opened"]) < int(ours["opened"])
    return theirs["main"] != ours["main"] or was_replaced
