"""Reads the profile that ONNX Runtime writes when `SessionOptions.enable_profiling` is set."""
