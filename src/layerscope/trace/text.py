"""Recognises the text formats by their content."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap

from layerscope.errors import InputError
from layerscope.trace.model import Trace
from layerscope.trace.readers.armnn.eventlog import is_event_log, read_event_log
from layerscope.trace.readers.onnxruntime import is_onnxruntime_profile, read_onnxruntime_profile

_HINTS = {
    "Event Sequence - Name": "it holds the table of AnalyzeEventsAndWriteResults; save the JSON of "
    "IProfiler::Print or ExecuteNetwork -e",
    "Wall clock time": 'it holds part of an event log, without the "ArmNN" line that begins it; '
    "save the whole output",
    "ArmNN v": "it is Arm NN's console output without a profile; run ExecuteNetwork with -e, or the delegate "
    "with enable-internal-profiling",
}
_FOREIGN = "not an Arm NN capture, an Arm NN event log or an ONNX Runtime profile"
# A key that each log and each profile has, in any of JSON's encodings.
_KEY = re.compile(b"|".join(rb"\0{0,3}".join(map(str.encode, key)) for key in ('"ArmNN"', '"cat"')))
_SEARCHED_FOR_HINTS = 1 << 24


def read_text(data: bytes | mmap, source: str) -> Trace:
    """Reads an Arm NN event log or an ONNX Runtime profile, with or without console output around it."""
    if not _KEY.search(data):
        data = data[:_SEARCHED_FOR_HINTS]  # as text, a large foreign file could fill the memory
    text = str(data, json.detect_encoding(data[:4]), "replace")
    text = text.replace("\xa0", " ")  # from a log that was copied off a web page
    with _collector_paused():
        if is_event_log(text):
            return read_event_log(text, source)
        if is_onnxruntime_profile(text):
            return read_onnxruntime_profile(text, source)
    if not text or text.isspace():
        raise InputError(f"{source}: the file is empty")
    cause = next((hint for sign, hint in _HINTS.items() if sign in text), _FOREIGN)
    raise InputError(f"{source}: {cause}")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for them takes longer than parsing it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
