"""Arm NN's entry in the registry."""

import re

import polars as pl

from layerscope.side_files import SYSTEM_SUFFIX, find_side_files, suffix_of
from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.names import parse_name
from layerscope.trace.runtime import Advice, Backend, BackendKind, Reader, Runtime, Topic, imported_on_call
from layerscope.trace.source import OpenFile
from layerscope.trace.text import BETWEEN_TOKENS
from layerscope.wire.resync import capture_order, is_incoming, text_conversion

_GPU = Backend(BackendKind.ACCELERATOR, queues=True)
# Each backend gives a prefix to the names of its workloads.
_BY_PREFIX = {
    "Ref": ("CpuRef", Backend(BackendKind.REFERENCE, is_last_resort=True)),
    "TosaRef": ("TosaRef", Backend(BackendKind.REFERENCE)),
    "Neon": ("CpuAcc", Backend(BackendKind.CPU)),
    "Cl": ("GpuAcc", _GPU),
    "GpuFsa": ("GpuFsa", _GPU),
    "EthosN": ("EthosNAcc", Backend(BackendKind.ACCELERATOR)),
}
BACKENDS = dict(_BY_PREFIX.values())
BACKEND_OF_PREFIX = {prefix: name for prefix, (name, _) in _BY_PREFIX.items()}
GPU_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.queues)

_EVENT_LOG = re.compile(BETWEEN_TOKENS.join([b'"ArmNN"', b":", rb"\{"]))
# What a file that is no profile holds, by a text in it. The first that fits is the most exact.
_HINTS = {
    b"Event Sequence - Name": "it holds the table of AnalyzeEventsAndWriteResults; save the JSON of "
    "IProfiler::Print or ExecuteNetwork -e",
    b"Wall clock time": 'it holds part of an event log, without the "ArmNN" line that begins it; '
    "save the whole output",
    b"Cannot connect to stream socket": "it is the console output of a program that found no collector to "
    "send its profile to; start the program with layerscope record -o run.pipe -- PROGRAM",
    b"Asynchronous Execution with Arm NN": "it is the console output of asynchronous inferences, for which "
    "Arm NN prints no event log; run ExecuteNetwork without -n and -P, or start it with layerscope record",
    b"ArmNN v": "it is Arm NN's console output without a profile; start the program with layerscope record, "
    "or run ExecuteNetwork with -e, or the delegate with enable-internal-profiling",
}

_read_pipe = imported_on_call("armnn.pipe.reader", "read_pipe")
_with_system_counters = imported_on_call("armnn.pipe.system", "with_system_counters")
_read_counters = imported_on_call("armnn.pipe.system", "read_system_file")
_read_event_log = imported_on_call("armnn.eventlog.reader", "read_event_log")
join_event_log = imported_on_call("armnn.join", "join_same_run")


def _read_capture(file: OpenFile) -> Trace:
    run: Trace = _read_pipe(file.data, file.name, file.options.progress, file.options.keep_all_samples)
    if paths := find_side_files((file.path or file.name).removesuffix(".gz"), SYSTEM_SUFFIX):
        run = _with_system_counters(run, file.data, paths)
    return run


def _explain_unreadable(start: bytes) -> str | None:
    if is_incoming(start):
        return "it holds the host's commands, not a profile; layerscope dump prints them"
    return text_conversion(start) or next((hint for sign, hint in _HINTS.items() if sign in start), None)


def _gpu_layers(trace: Trace, network: int) -> pl.DataFrame:
    return trace.layers.filter(pl.col("backend").is_in(GPU_BACKENDS), network=network)


def _for_a_busy_gpu(trace: Trace, network: int) -> str:
    advice = (
        "To tune the kernels, run ExecuteNetwork once with --tuning-path FILE --tuning-level 1, and from "
        "then on with only --tuning-path FILE."
    )
    if set(_gpu_layers(trace, network)["data_type"].drop_nulls().str.to_lowercase()) == {"float32"}:
        advice += " If less precision is enough, try --fp16-turbo-mode."
    return advice


def _for_a_slow_load(trace: Trace, network: int) -> str:
    steps = trace.phases.filter(process=trace.networks["process"][network], depth=0).sort("duration_ns")
    if steps["name"].last() != "load" or _gpu_layers(trace, network).is_empty():
        return ""
    return (
        "GpuAcc compiles its kernels at each load, and can cache them: make an empty FILE, run "
        "ExecuteNetwork once with --save-cached-network --cached-network-filepath FILE, and from then on "
        "with only the second option. The TFLite delegate has the same two options."
    )


# docs/armnn.md says how each option was checked.
_ADVICE: dict[Topic, Advice] = {
    Topic.ALL_ON_REFERENCE: "Put CpuAcc or GpuAcc first in the backend list, and check that your build "
    "has it.",
    Topic.FALLBACK_WITH_REASON: "Change the layer to avoid that.",
    Topic.FALLBACK_WITHOUT_REASON: "Arm NN logs the reason while it optimises: save the console output with "
    "the event log. Your own program must first call ConfigureLogging, and the TFLite delegate needs "
    "logging-severity.",
    Topic.COPIES: "Each change of backend copies a tensor: remove the fallbacks, or use one backend "
    "throughout.",
    Topic.INPUT_OUTPUT: "A C++ program can have its buffers used in place: optimise with SetImportEnabled "
    "and SetExportEnabled, and load the network with MemorySource::Malloc.",
    Topic.DEVICE_NOT_TIMED: "An event log has them if it comes from ExecuteNetwork -e, from a program that "
    "sets m_EnableGpuProfiling, or from the TFLite delegate with gpu-enable-profiling.",
    Topic.DEVICE_WAIT: _for_a_busy_gpu,
    Topic.SLOW_LOAD: _for_a_slow_load,
}

RUNTIME = Runtime(
    "armnn",
    readers=[
        Reader("system-counters", "", lambda data: suffix_of(data[:1024]) == SYSTEM_SUFFIX, _read_counters),
        Reader("pipe", "an Arm NN capture", lambda data: capture_order(data) is not None, _read_capture),
        Reader("event-log", "an Arm NN event log", _EVENT_LOG.search, _read_event_log),
    ],
    backends=BACKENDS,
    profiler_memory=lambda spans: min(300 * spans, 70_000_000),  # the preloaded library's queue
    advice=_ADVICE,
    parse_name=parse_name,
    name_suffix="Workload_Execute",
    explain_unreadable=_explain_unreadable,
    model_joins={"tflite": imported_on_call("armnn.model_join", "place_in_model")},
)
