"""ONNX Runtime's entry in the registry."""

import re

from layerscope.trace.model import Trace
from layerscope.trace.model_facts import Placement
from layerscope.trace.readers.onnxruntime.backends import BACKENDS
from layerscope.trace.runtime import Reader, Runtime, Topic
from layerscope.trace.source import OpenFile
from layerscope.trace.text import BETWEEN_TOKENS, garbage_collector_paused

_EVENT = re.compile(BETWEEN_TOKENS.join([b'"cat"', b":", b'"(?:Session|Node)"']))


def _read(file: OpenFile) -> Trace:
    from layerscope.trace.readers.onnxruntime.reader import read_onnxruntime_profile

    with garbage_collector_paused():
        return read_onnxruntime_profile(file)


def _place_in_model(run: Trace, network: int, model: Trace) -> Placement:
    from layerscope.trace.readers.onnxruntime.model_join import place_in_model

    return place_in_model(run, network, model)


RUNTIME = Runtime(
    "onnxruntime",
    readers=[Reader("onnxruntime", "an ONNX Runtime profile", lambda data: bool(_EVENT.search(data)), _read)],
    backends=BACKENDS,
    advice={
        Topic.FALLBACK_WITHOUT_REASON: "ONNX Runtime's verbose log shows the placement. Use an operator that "
        "the provider supports.",
        Topic.COPIES: "Each change of provider copies a tensor: remove the fallbacks, or use one provider.",
        Topic.DEVICE_NOT_TIMED: "Profile with the provider's own tools.",
    },
    model_joins={"onnx": _place_in_model},
)
