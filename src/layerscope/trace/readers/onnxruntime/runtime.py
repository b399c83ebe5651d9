"""ONNX Runtime's entry in the registry."""

import re

from layerscope.trace.model import Trace
from layerscope.trace.readers.onnxruntime.backends import BACKENDS
from layerscope.trace.runtime import Reader, Runtime, Topic
from layerscope.trace.source import OpenFile
from layerscope.trace.text import garbage_collector_paused, text_of

_EVENT = re.compile(rb'"cat"(?:\s|\xc2\xa0)*:(?:\s|\xc2\xa0)*"(?:Session|Node)"')


def _read(file: OpenFile) -> Trace:
    from layerscope.trace.readers.onnxruntime.reader import read_onnxruntime_profile

    with garbage_collector_paused():
        return read_onnxruntime_profile(text_of(file), file.name)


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
)
