"""Arm NN's entry in the registry."""

import re

from layerscope.side_files import SYSTEM_SUFFIX, find_side_files, suffix_of
from layerscope.trace.model import Trace
from layerscope.trace.model_facts import ModelFit
from layerscope.trace.readers.armnn.advice import ADVICE, HINTS
from layerscope.trace.readers.armnn.backends import BACKENDS
from layerscope.trace.readers.armnn.names import parse_name
from layerscope.trace.runtime import Reader, Runtime
from layerscope.trace.source import OpenFile
from layerscope.trace.text import BETWEEN_TOKENS, garbage_collector_paused
from layerscope.wire.resync import capture_order, is_incoming

_EVENT_LOG = re.compile(BETWEEN_TOKENS.join([b'"ArmNN"', b":", rb"\{"]))


def _read_capture(file: OpenFile) -> Trace:
    from layerscope.trace.readers.armnn.pipe.reader import read_pipe

    run = read_pipe(file.data, file.name, file.progress, file.options.keep_all_samples)
    if paths := find_side_files(file.name.removesuffix(".gz"), SYSTEM_SUFFIX):
        from layerscope.trace.readers.armnn.pipe.system import with_system_counters

        return with_system_counters(run, file.data, paths)
    return run


def _read_system_counters(file: OpenFile) -> Trace:
    from layerscope.trace.readers.armnn.pipe.system import read_system_file

    return read_system_file(file)


def _read_event_log(file: OpenFile) -> Trace:
    from layerscope.trace.readers.armnn.eventlog.reader import read_event_log

    with garbage_collector_paused():
        return read_event_log(file)


def join_event_log(capture: Trace, log: Trace) -> Trace | None:
    from layerscope.trace.readers.armnn.join import join_same_run

    return join_same_run(capture, log)


def _explain_unreadable(start: bytes) -> str | None:
    if is_incoming(start):
        return "it holds the host's commands, not a profile; layerscope dump prints them"
    return next((hint for sign, hint in HINTS.items() if sign in start), None)


def _place_in_model(run: Trace, network: int, model: Trace) -> ModelFit:
    from layerscope.trace.readers.armnn.model_join import place_in_model

    return place_in_model(run, network, model)


RUNTIME = Runtime(
    "armnn",
    readers=[
        Reader(
            "system-counters",
            "a capture's system counters",
            lambda data: suffix_of(data[:1024]) == SYSTEM_SUFFIX,
            _read_system_counters,
        ),
        Reader("pipe", "an Arm NN capture", lambda data: capture_order(data) is not None, _read_capture),
        Reader(
            "event-log", "an Arm NN event log", lambda data: bool(_EVENT_LOG.search(data)), _read_event_log
        ),
    ],
    backends=BACKENDS,
    profiler_memory=lambda spans: min(300 * spans, 70_000_000),  # the preloaded library's queue
    advice=ADVICE,
    parse_name=parse_name,
    name_suffix="Workload_Execute",
    explain_unreadable=_explain_unreadable,
    model_joins={"tflite": _place_in_model},
)
