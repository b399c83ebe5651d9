"""Arm NN's entry in the registry."""

import re

from layerscope.side_files import SYSTEM_SUFFIX, find_side_files, suffix_of
from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.advice import ADVICE, HINTS
from layerscope.trace.readers.armnn.backends import BACKENDS
from layerscope.trace.readers.armnn.names import parse_name
from layerscope.trace.runtime import Reader, Runtime, imported_on_call
from layerscope.trace.source import OpenFile
from layerscope.trace.text import BETWEEN_TOKENS
from layerscope.wire.resync import capture_order, is_incoming, text_conversion

_EVENT_LOG = re.compile(BETWEEN_TOKENS.join([b'"ArmNN"', b":", rb"\{"]))

_read_counters = imported_on_call("armnn.pipe.system", "read_system_file")
_read_event_log = imported_on_call("armnn.eventlog.reader", "read_event_log")
join_event_log = imported_on_call("armnn.join", "join_same_run")


def _read_capture(file: OpenFile) -> Trace:
    from layerscope.trace.readers.armnn.pipe.reader import read_pipe

    run = read_pipe(file.data, file.name, file.options.progress, file.options.keep_all_samples)
    if paths := find_side_files(file.name.removesuffix(".gz"), SYSTEM_SUFFIX):
        from layerscope.trace.readers.armnn.pipe.system import with_system_counters

        return with_system_counters(run, file.data, paths)
    return run


def _explain_unreadable(start: bytes) -> str | None:
    if is_incoming(start):
        return "it holds the host's commands, not a profile; layerscope dump prints them"
    return text_conversion(start) or next((hint for sign, hint in HINTS.items() if sign in start), None)


RUNTIME = Runtime(
    "armnn",
    readers=[
        Reader("system-counters", "", lambda data: suffix_of(data[:1024]) == SYSTEM_SUFFIX, _read_counters),
        Reader("pipe", "an Arm NN capture", lambda data: capture_order(data) is not None, _read_capture),
        Reader("event-log", "an Arm NN event log", _EVENT_LOG.search, _read_event_log),
    ],
    backends=BACKENDS,
    profiler_memory=lambda spans: min(300 * spans, 70_000_000),  # the preloaded library's queue
    advice=ADVICE,
    parse_name=parse_name,
    name_suffix="Workload_Execute",
    explain_unreadable=_explain_unreadable,
    model_joins={"tflite": imported_on_call("armnn.model_join", "place_in_model")},
)
