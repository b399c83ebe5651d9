"""Reads the profile that ONNX Runtime writes when `SessionOptions.enable_profiling` is set."""

from layerscope.trace.readers.onnxruntime.events import is_onnxruntime_profile
from layerscope.trace.readers.onnxruntime.reader import read_onnxruntime_profile

__all__ = ["is_onnxruntime_profile", "read_onnxruntime_profile"]
