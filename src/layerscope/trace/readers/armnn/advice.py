"""What to tell the users of Arm NN. docs/armnn.md says how each option was checked."""

import polars as pl

from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.backends import GPU_BACKENDS
from layerscope.trace.runtime import Advice, Topic

# What a file that is no profile holds, by a text in it. The first that fits is the most exact.
HINTS = {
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


ADVICE: dict[Topic, Advice] = {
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
