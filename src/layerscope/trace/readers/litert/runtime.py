"""LiteRT's entry in the registry."""

import re

from layerscope.trace.runtime import Backend, BackendKind, NameParts, Reader, Runtime, imported_on_call
from layerscope.trace.source import Data

# These only run other subgraphs, so they have no backend and cannot fall back.
CONTROL_FLOW = ("WHILE", "IF", "CALL_ONCE")
STEP_BACKEND = "XNNPACK"
_RUN_ORDER = re.compile(rb"Run(?: |\xc2\xa0)Order(?: |\xc2\xa0)===")
_EVENTS = re.compile(rb'"litert"\s*:\s*"[0-9]')
_UNTITLED_TABLE = re.compile(rb"\[node type\].{1,200}\[Name\]")
# How `layerscope run` names a step of XNNPACK that does the work of one of the model's operators.
_PLACED_STEP = re.compile(r"([0-9]+) (\w+) as .*")

_read_events = imported_on_call("litert.events", "read_litert_events")
_read_benchmark = imported_on_call("litert.benchmark", "read_benchmark")


def _parse_name(name: str) -> NameParts | None:
    match = _PLACED_STEP.fullmatch(name)
    return NameParts(f"{match[2]}:{match[1]}", numbered=(match[2], match[1])) if match else None


def _is_benchmark(data: Data) -> bool:
    return bool(_RUN_ORDER.search(data) or _UNTITLED_TABLE.search(data))


def _explain_unreadable(start: bytes) -> str | None:
    if b"[node type]" in start or b"node type, " in start:
        return (
            "it holds part of benchmark_model's output, without the start of its table; save the whole output"
        )
    if b"nference timings in us:" in start:
        return "it is benchmark_model's output without a profile; run it with --enable_op_profiling=true"
    return None


RUNTIME = Runtime(
    "litert",
    readers=[
        Reader("litert-events", "", _EVENTS.search, _read_events),
        Reader("benchmark-model", "benchmark_model's output", _is_benchmark, _read_benchmark),
    ],
    parse_name=_parse_name,
    explain_unreadable=_explain_unreadable,
    backends={
        STEP_BACKEND: Backend(BackendKind.CPU),
        "builtin": Backend(BackendKind.CPU, is_last_resort=True),
        "reference": Backend(BackendKind.REFERENCE),
        # benchmark_model names a delegate that does not time its steps.
        "TfLiteXNNPackDelegate": Backend(BackendKind.CPU, short_name="XNNPACK"),
        "TfLiteGpuDelegateV2": Backend(BackendKind.ACCELERATOR, short_name="GPU"),
        "TfLiteHexagonDelegate": Backend(BackendKind.ACCELERATOR, short_name="Hexagon"),
        "Vx Delegate": Backend(BackendKind.ACCELERATOR),
    },
    model_joins={"tflite": imported_on_call("litert.model_join", "place_in_model")},
)
