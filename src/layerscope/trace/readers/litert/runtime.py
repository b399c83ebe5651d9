"""LiteRT's entry in the registry."""

import re

from layerscope.trace.model import Trace
from layerscope.trace.runtime import Backend, BackendKind, Reader, Runtime
from layerscope.trace.source import Data, OpenFile

_EVENTS = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"litert"\s*:')


def _are_events(data: Data) -> bool:
    return bool(_EVENTS.match(data))


def _read_events(file: OpenFile) -> Trace:
    from layerscope.trace.readers.litert.events import read_litert_events

    return read_litert_events(file)


RUNTIME = Runtime(
    "litert",
    readers=[Reader("litert-events", "the events of LiteRT", _are_events, _read_events)],
    backends={
        "XNNPACK": Backend(BackendKind.CPU),
        "builtin": Backend(BackendKind.CPU, is_last_resort=True),
        "reference": Backend(BackendKind.REFERENCE),
    },
)
