"""The part of `run` that works on the device. It needs only Python 3.8 and the runtime that it drives."""
