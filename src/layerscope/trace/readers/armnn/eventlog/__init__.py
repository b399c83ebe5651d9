"""Reads the JSON of Arm NN's event profiler (`ExecuteNetwork -e`, `IProfiler::Print`)."""

from layerscope.trace.readers.armnn.eventlog.documents import is_event_log
from layerscope.trace.readers.armnn.eventlog.reader import read_event_log

__all__ = ["is_event_log", "read_event_log"]
